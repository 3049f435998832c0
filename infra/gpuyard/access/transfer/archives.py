"""Puts the archive of large code where pods read it, and takes it away again."""

import base64
import contextlib
import json
import os
import posixpath
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from gpuyard.access.transfer import registry
from gpuyard.access.transfer.copy import CopyProgress, copy
from gpuyard.access.transfer.copy_plan import Place
from gpuyard.access.transfer.helper import volume_store
from gpuyard.access.transfer.local import LocalStore
from gpuyard.access.transfer.logins import Logins
from gpuyard.access.transfer.store import Store
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import decode
from gpuyard.clients.kube import Kube, Object
from gpuyard.plan.helper_job import MOUNT, helper_job
from gpuyard.stack.manifests.code import ARCHIVE
from gpuyard.stack.model.google_sign_in import SignIn, sign_in_of
from gpuyard.stack.model.names import SIMULATED_VARIABLE
from gpuyard.stack.model.plan import CodeStore, Draft
from gpuyard.stack.source.code import Code


@dataclass(frozen=True)
class Archive:
    """All that it takes to find an archive with no stack file at hand. It is kept in Pulumi's state, as JSON."""

    address: str
    kubeconfig: str | None = None
    context: str | None = None
    helper_job: Object | None = None
    """If it is on a volume."""
    pull_secret: tuple[str, str] | None = None
    """If it is in a registry: the name and namespace of the Secret that has the password."""
    sign_in: SignIn | None = None
    """If it is in a bucket, and the stack's config says how to sign in to Google."""

    @classmethod
    def of(cls, plan: Draft, store: CodeStore, code: Code, sign_in: SignIn | None = None) -> "Archive":
        """`sign_in` is that of a running program, which knows more than the stack file."""
        if store.bucket:
            return cls(store.address(code), sign_in=(sign_in_of(plan.config) if sign_in is None else sign_in) or None)
        file, context = plan.reach or plan.cluster.access(plan.config.project.root)
        job = helper_job(plan, store.volume) if store.volume else None
        secret = (store.registry.name, plan.cluster.namespace) if store.registry else None
        return cls(store.address(code), str(file) if file else None, context, job, secret)

    def to_json(self) -> str:
        return json.dumps({key: value for key, value in asdict(self).items() if value or key != "sign_in"})

    def cluster(self) -> Kube:
        return Kube(self.kubeconfig, self.context)

    def logins(self) -> Logins:
        """Returns the password with which the cluster pulls it, if it is in a registry."""
        secret = self.cluster().get("secrets", *self.pull_secret) if self.pull_secret else None
        auths = json.loads(base64.b64decode(secret["data"][".dockerconfigjson"]))["auths"] if secret else {}
        return {url.partition("/")[0]: decode(base64.b64decode(each["auth"])) for url, each in auths.items()}


def put(archive: Archive, code: Code, base_image: str, logins: Logins, oldest: str = "") -> bool:
    """Stores an archive, and returns False if it was there already.

    In a registry it becomes the top layer of `base_image`. On a volume, archives whose names sort before `oldest` go.
    """
    if archive.pull_secret:
        if registry.has(archive.address, logins):
            return False
        with _packed(code) as file:
            with tarfile.open(layer := file.with_name("layer.tar"), "w") as tar:
                tar.add(file, ARCHIVE)
            registry.append(base_image, layer, archive.address, logins)
        return True
    with _opened(archive, patience=600) as (store, path):
        if store.stat(path):
            return False
        if oldest and archive.helper_job and store.stat(folder := posixpath.dirname(path)):
            names = store.entries([folder], recursive=False)
            store.remove([each for each in names if each.endswith(".tar.gz") and posixpath.basename(each) < oldest])
        with _packed(code) as file:
            copy(
                Place(LocalStore(), str(file), str(file)), Place(store, path, archive.address), counts := CopyProgress()
            )
    if counts.problems:
        raise GpuyardError(f"Cannot store the code as {archive.address}: {next(iter(counts.problems.values()))}")
    return True


def remove(archive: Archive) -> None:
    if os.environ.get(SIMULATED_VARIABLE) and (archive.pull_secret or archive.helper_job):
        return  # it was never stored
    if archive.pull_secret:
        registry.delete(archive.address, archive.logins())
    elif archive.helper_job:
        with volume_store(archive.cluster(), archive.helper_job, patience=120) as volume:
            volume.remove([f"{MOUNT}/{archive.address}"])
            steps = archive.address.split("/")
            volume.remove_if_empty([posixpath.join(MOUNT, *steps[:end]) for end in range(len(steps) - 1, 0, -1)])
    else:
        with _opened(archive, patience=0) as (bucket, path):
            bucket.remove([path])


@contextlib.contextmanager
def _opened(archive: Archive, patience: int) -> Iterator[tuple[Store, str]]:
    if archive.helper_job:
        with volume_store(archive.cluster(), archive.helper_job, patience) as store:
            yield store, f"{MOUNT}/{archive.address}"
    else:
        from gpuyard.access.transfer.bucket import BucketStore  # slow to load, and a preview does without

        bucket, _, name = archive.address.removeprefix("gs://").partition("/")
        yield BucketStore(bucket, archive.sign_in), f"/{name}"


@contextlib.contextmanager
def _packed(code: Code) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="gpuyard-code-") as folder:
        file = Path(folder, ARCHIVE)
        try:
            with file.open("wb") as sink:
                code.pack(sink)
            code.confirm()
        except OSError as error:
            raise GpuyardError(f"Cannot pack {code.folder}: {error}") from None
        file.chmod(0o644)
        yield file
