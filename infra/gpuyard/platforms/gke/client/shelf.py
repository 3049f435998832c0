"""Reads the bucket that has a stack's ledger and saved logs."""

from gpuyard.agent.shelves import GOOGLE_STORAGE, object_url, storage_root
from gpuyard.platforms.gke.client.login import GoogleLogin
from gpuyard.platforms.gke.client.rest import GoogleError, GoogleRest, complaint
from gpuyard.stack.model.google_sign_in import SignIn


class BucketShelf:
    room: int | None = None

    def __init__(self, bucket: str, sign_in: SignIn) -> None:
        self._bucket, is_emulated = bucket, storage_root() != GOOGLE_STORAGE
        self._rest = GoogleRest(None if is_emulated else GoogleLogin(sign_in))

    def get(self, name: str) -> bytes | None:
        address = f"gs://{self._bucket}"
        try:
            answer = self._rest.session.get(object_url(self._bucket, name), timeout=(10, 60))
        except OSError as error:
            raise GoogleError(f"Cannot reach {address}: {error}", "Check the network and any proxy.") from None
        if answer.ok or answer.status_code == 404:
            return answer.content if answer.ok else None
        fixes = {
            401: self._rest.login.fix if self._rest.login else "",
            403: "A team's members may read it while the stack is up. Anyone else needs roles/storage.objectViewer.",
        }
        cause = f"Cannot read the history in {address}: {complaint(answer)[0]}"
        raise GoogleError(cause, fixes.get(answer.status_code, "Try again later."), answer.status_code)
