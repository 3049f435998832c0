"""Requests to one bucket through Cloud Storage's JSON API, as the user's application default credentials."""

import contextlib
import json
import os
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping
from typing import Any

import urllib3

from gpuyard.errors import GpuyardError
from gpuyard.transfer.google_login import LOG_IN, GoogleLogin
from gpuyard.transfer.store import FileProblem

EMULATOR_VARIABLE = "STORAGE_EMULATOR_HOST"
"""Google's libraries all honour it. With it, no credential is looked for or sent."""
CONNECTIONS = 16

_GOOGLE = "https://storage.googleapis.com"
_RETRY = urllib3.Retry(
    total=5,
    redirect=False,
    allowed_methods=None,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    backoff_factor=0.25,
    raise_on_status=False,
)


class StorageApi:
    def __init__(self, bucket: str) -> None:
        self.bucket = bucket
        emulator = os.environ.get(EMULATOR_VARIABLE, "").rstrip("/")
        self._root = (emulator if "://" in emulator else f"http://{emulator}") if emulator else _GOOGLE
        place = urllib.parse.urlsplit(self._root)
        proxy = None if urllib.request.proxy_bypass(place.netloc) else urllib.request.getproxies().get(place.scheme)
        options: dict[str, Any] = {"maxsize": CONNECTIONS, "timeout": urllib3.Timeout(connect=10, read=120)}
        self._http = urllib3.proxy_from_url(proxy, **options) if proxy else urllib3.PoolManager(**options)
        self._login = None if emulator else GoogleLogin()

    def url(self, *steps: str, **query: str) -> str:
        path = "/".join(urllib.parse.quote(step, safe="") for step in (self.bucket, *steps))
        return f"{self._root}{'/upload' * ('uploadType' in query)}/storage/v1/b/{path}?{urllib.parse.urlencode(query)}"

    def call(
        self,
        method: str,
        url: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        expect: tuple[int, ...] = (),
        stream: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        """`expect` has the statuses other than 2xx that the caller deals with."""
        headers = {**(headers or {}), **({"Authorization": f"Bearer {self._login.token()}"} if self._login else {})}
        options: dict[str, Any] = {"preload_content": not stream, "decode_content": not stream}
        with self.reaching():
            response = self._http.urlopen(method, url, False, body=body, headers=headers, retries=_RETRY, **options)
            if response.status < 300 or response.status in expect:
                return response
            message = f"Cloud Storage answered {response.status}: {_complaint(response.data)}"
        if response.status in (401, 403):
            fix = LOG_IN if response.status == 401 else f"You need roles/storage.objectUser on gs://{self.bucket}."
            raise GpuyardError(f"{message}\n{fix}")
        raise FileProblem(message)

    def pages(self, collection: str, **query: str) -> Iterator[dict[str, Any]]:
        while True:
            response = self.call("GET", self.url(collection, **query), expect=(404,))
            if response.status == 404:
                raise GpuyardError(
                    f"There is no bucket gs://{self.bucket}. If the stack makes it, run pulumi up first."
                )
            yield (page := response.json())
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    @contextlib.contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except urllib3.exceptions.MaxRetryError as error:
            raise GpuyardError(f"Cannot reach {self._root}: {error.reason}") from None
        except urllib3.exceptions.HTTPError as error:
            raise FileProblem(f"the connection to Cloud Storage broke: {error}") from None


def _complaint(body: bytes) -> str:
    try:
        return str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return body.decode(errors="replace").strip()[:300]
