"""A bucket's objects as files, folders and links, in the form in which Cloud Storage FUSE shows them to a pod."""

import base64
import contextlib
import io
import os
import posixpath
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import quote

import requests
import urllib3
from google.api_core.exceptions import GoogleAPICallError, NotFound, RetryError
from google.auth.credentials import AnonymousCredentials
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption
from google.cloud.storage.retry import DEFAULT_RETRY

from gpuyard.access.transfer.store import FOLDER, Algorithm, Content, Entry, FileProblem, Read, file_entry
from gpuyard.agent.shelves import GOOGLE_STORAGE, storage_root
from gpuyard.base.errors import GpuyardError
from gpuyard.platforms.gke.client.login import GoogleLogin
from gpuyard.platforms.gke.client.rest import CONNECTIONS, GoogleError, GoogleRest, Object, complaint
from gpuyard.stack.model.google_sign_in import SignIn

_PART = 16 << 20
"""Larger files travel in parts of this size, which must be a multiple of 256 KiB."""
_LINK_TARGET, _IS_LINK = "gcsfuse_symlink_target", "goog-reserved-file-is-symlink"
_MODE = "goog-reserved-posix-mode"
_FIELDS = "nextPageToken,prefixes,items(name,size,crc32c,md5Hash,metadata,updated)"
_BROKEN_OFF = (requests.exceptions.ChunkedEncodingError, urllib3.exceptions.HTTPError)
"""How an answer ends too soon. The session itself tries again whatever fails before that."""


class BucketStore:
    """A bucket as a store.

    An object appears only once it is whole, and Google refuses one whose checksum is not the one sent with it.
    """

    algorithm: Algorithm | None = "crc32c"
    workers = CONNECTIONS
    implies_folders = True

    def __init__(self, bucket: str, sign_in: SignIn | None = None) -> None:
        """With $STORAGE_EMULATOR_HOST, which all of Google's libraries honour, no credential is looked for or sent."""
        if not re.fullmatch(r"[^\W_]([-.\w]*[^\W_])?", bucket):
            raise GpuyardError(f"{bucket!r} is not a bucket's name.", "Write gs://BUCKET/PATH.")
        self._root = storage_root()
        self._rest = GoogleRest(GoogleLogin(sign_in) if self._root == GOOGLE_STORAGE else None, root=self._root)
        # Reading the proxy's variables anew for each request would take longer than sending a small file.
        session = self._rest.session
        settings = session.merge_environment_settings(self._root, {}, None, None, None)
        session.proxies, session.verify, session.trust_env = settings["proxies"], settings["verify"], False
        # Else the library asks about the bucket for its traces, which roles/storage.objectUser does not allow.
        os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
        options = {"api_endpoint": self._root}
        self._bucket = Client(None, AnonymousCredentials(), session, client_options=options).bucket(bucket)
        self._closed = False
        retry = DEFAULT_RETRY.with_predicate(lambda error: isinstance(error, _BROKEN_OFF) and not self._closed)
        self._patience = {"timeout": (10, 120), "retry": retry}

    def stat(self, path: str) -> Entry | None:
        with self._asking(of_bucket=True):
            inside = list(self._bucket.list_blobs(1, prefix=_prefix(path), **self._patience))
        return FOLDER if path == "/" or inside or self._has_folder(path) else self._object(path)

    def hidden_file(self, folder: str) -> Entry | None:
        return self._object(folder) if folder != "/" else None

    def _object(self, path: str) -> Entry | None:
        with self._asking():
            blob = self._bucket.get_blob(_name(path), **self._patience)
        entry = self._entry(blob) if blob else None
        if entry and entry.kind == "link":
            raise FileProblem(f"{path[1:]} is a link to {entry.target}. Name that instead, or the folder around it.")
        return entry

    def entries(self, folders: Sequence[str], recursive: bool) -> dict[str, Entry]:
        with ThreadPoolExecutor(self.workers) as pool:
            listings = pool.map(lambda folder: self._entries(folder, recursive), folders)
            return {path: entry for listing in listings for path, entry in listing.items()}

    def checksums(self, files: Mapping[str, Entry], algorithm: Algorithm) -> list[str | None]:
        return [entry.checksums.get(algorithm) for entry in files.values()]

    def read(self, files: Mapping[str, Entry]) -> Generator[Read, None, None]:
        for path, entry in files.items():
            yield self._reader(_name(path), entry.size)

    def write(self, files: Mapping[str, Entry], contents: Iterable[Content]) -> None:
        for (path, entry), content in zip(files.items(), contents, strict=True):
            is_usual = not entry.executable and entry.permissions & 0o044 == 0o044
            metadata = {} if is_usual else {_MODE: f"{entry.mode:03o}"}
            stored = self._upload(_name(path), _Stream(content), entry.size, metadata)
            if self._entry(stored).checksums.get("crc32c") != content.checksum("crc32c"):
                self.remove([path])
                raise FileProblem("the bucket's copy did not have the right checksum")

    def set_executable(self, files: Mapping[str, Entry]) -> bool:
        return False

    def make_folders(self, paths: Sequence[str]) -> None:
        def make(path: str) -> None:
            if self._hierarchical:
                self._ask("POST", "folders", (409,), {"name": _prefix(path)}, recursive="true")
            else:
                self._upload(_prefix(path), io.BytesIO(), 0, {})

        with ThreadPoolExecutor(self.workers) as pool:
            list(pool.map(make, paths))

    def make_links(self, targets: Mapping[str, str]) -> None:
        for path, target in targets.items():
            data = os.fsencode(target)
            self._upload(_name(path), io.BytesIO(data), len(data), {_LINK_TARGET: target, _IS_LINK: "true"})

    def remove(self, paths: Sequence[str]) -> None:
        for path in paths:
            with self._asking(), contextlib.suppress(NotFound):
                self._bucket.delete_blob(_name(path), **self._patience)

    def close(self) -> None:
        self._closed = True

    @cached_property
    def _hierarchical(self) -> bool:
        """Whether the bucket has a hierarchical namespace.

        Such a bucket has real folders, and an empty one is not among its objects.
        """
        layout = self._ask("GET", "storageLayout", (400, 404, 405, 501)) or {}
        return bool(layout.get("hierarchicalNamespace", {}).get("enabled"))

    def _has_folder(self, path: str) -> bool:
        return self._hierarchical and self._ask("GET", f"folders/{quote(_prefix(path), safe='')}", (404,)) is not None

    def _entries(self, folder: str, recursive: bool) -> dict[str, Entry]:
        query = {"prefix": _prefix(folder), "fields": _FIELDS, "delimiter": None if recursive else "/"}
        with_folders = (self._hierarchical and not recursive) or None
        found: dict[str, Entry] = {}
        folders: list[str] = []
        with self._asking(of_bucket=True):
            for blob in (
                listed := self._bucket.list_blobs(**query, include_folders_as_prefixes=with_folders, **self._patience)
            ):
                if blob.name.endswith("/"):
                    folders.append(blob.name)
                else:
                    found[f"/{blob.name}"] = self._entry(blob)
            folders += sorted(listed.prefixes)
            if self._hierarchical and recursive:
                real = self._rest.items("storage", f"b/{self._bucket.name}/folders", "items", prefix=_prefix(folder))
                folders += [each["name"] for each in real]
        return {f"/{name[:-1]}": FOLDER for name in folders if f"/{name[:-1]}" != folder} | found

    def _entry(self, blob: Any) -> Entry:
        metadata = blob.metadata or {}
        if _LINK_TARGET in metadata:
            return Entry("link", target=metadata[_LINK_TARGET])
        if metadata.get(_IS_LINK) == "true":
            return Entry("link", target=os.fsdecode(self._download(blob.name)))
        given = {"crc32c": blob.crc32c, "md5": blob.md5_hash}
        checksums = {name: base64.b64decode(value).hex() for name, value in given.items() if value}
        mode = metadata[_MODE] if re.fullmatch(r"[0-7]{3,6}", metadata.get(_MODE, "")) else "666"
        modified = int(blob.updated.timestamp()) if blob.updated else None
        return replace(file_entry(blob.size or 0, int(mode, 8), modified), checksums=checksums)

    def _reader(self, name: str, size: int) -> Read:
        """Fetches part by part, so that a broken connection costs one part."""
        part, fetched = io.BytesIO(), 0

        def read(most: int) -> bytes:
            nonlocal part, fetched
            if piece := part.read(most):
                return piece
            wanted = {"start": fetched, "end": fetched + _PART - 1} if size > _PART else {}
            part = io.BytesIO(data := self._download(name, **wanted))
            fetched += len(data)
            return part.read(most)

        return read

    def _download(self, name: str, **part: int) -> bytes:
        """Returns bytes as they are stored, even with gzip. `Content` checks them, which no part alone allows."""
        options = {"raw_download": True, "single_shot_download": True, "checksum": None, **self._patience}
        with self._asking():
            return bytes(self._bucket.blob(name).download_as_bytes(**part, **options))

    def _upload(self, name: str, stream: object, size: int, metadata: dict[str, str]) -> Any:
        blob = self._bucket.blob(name, chunk_size=_PART)
        blob.metadata = metadata or None
        with self._asking():
            blob.upload_from_file(stream, size=size, checksum="crc32c", **self._patience)
        return blob

    def _ask(
        self, method: str, path: str, absent: tuple[int, ...], body: Object | None = None, **query: str
    ) -> Object | None:
        """Sends a request about real folders, which the library does not know. A status in `absent` gives None."""
        with self._asking():
            try:
                return self._rest.call(method, "storage", f"b/{self._bucket.name}/{path}", body, **query)
            except GoogleError as error:
                if error.status not in absent:
                    raise
                return None

    @contextlib.contextmanager
    def _asking(self, of_bucket: bool = False) -> Iterator[None]:
        """Turns a failure into a FileProblem, or if no other file would fare better, into a GpuyardError."""
        address = f"gs://{self._bucket.name}"
        try:
            yield
        except (GoogleAPICallError, GoogleError) as error:
            if isinstance(error, GoogleError):
                status, message = error.status, error.cause
            else:
                status = error.response.status_code
                message = f"Cloud Storage answered {status}: {complaint(error.response)[0]}"
            if status == 404 and of_bucket:
                raise GpuyardError(
                    f"There is no bucket {address}. If the stack makes it, run pulumi up first."
                ) from None
            if status in (401, 403):
                signed_out = self._rest.login if status == 401 else None
                fix = signed_out.fix if signed_out else f"You need roles/storage.objectUser on {address}."
                raise GpuyardError(message, fix) from None
            raise FileProblem(message) if status else error from None
        except (DataCorruption, ValueError) as error:
            raise FileProblem(f"Cloud Storage's answer does not fit what was sent: {error}") from None
        except (requests.RequestException, RetryError, *_BROKEN_OFF) as error:
            said = re.sub(r"upload_id=\S+", "", str(error))  # whoever has that can write the object
            raise GpuyardError(f"Cannot reach {self._root}: {said}") from None


class _Stream:
    """A file's content as the library reads it: once, from the start."""

    def __init__(self, content: Content) -> None:
        self._content, self._position = content, 0

    def read(self, most: int) -> bytes:
        self._position += len(data := self._content.read(most))
        return data

    def tell(self) -> int:
        return self._position


def _prefix(folder: str) -> str:
    return f"{_name(folder)}/".lstrip("/")


def _name(path: str) -> str:
    name = path[1:]
    if "\r" in name or "\n" in name or name != name.encode(errors="replace").decode():
        raise FileProblem(f"{posixpath.basename(path)!r}: a name in a bucket must be UTF-8, with no line break")
    return name
