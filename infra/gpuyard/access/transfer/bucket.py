"""A bucket's objects as files, folders and links, in the form in which Cloud Storage FUSE shows them to a pod."""

import base64
import io
import json
import os
import posixpath
import re
import secrets
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any

from gpuyard.access.transfer.storage_api import StorageApi
from gpuyard.access.transfer.store import FOLDER, Algorithm, Content, Entry, FileProblem, Read, file_entry

_PART = 16 << 20
"""Larger files travel in parts of this size, which must be a multiple of 256 KiB."""
_LINK_TARGET, _IS_LINK = "gcsfuse_symlink_target", "goog-reserved-file-is-symlink"
_MODE = "goog-reserved-posix-mode"
_FIELDS = "nextPageToken,prefixes,items(name,size,crc32c,md5Hash,metadata)"
_JSON = {"Content-Type": "application/json"}


class BucketStore:
    """A bucket as a store.

    An object appears only once it is whole, and Google refuses one whose checksum is not the one sent with it.
    """

    algorithm: Algorithm | None = "crc32c"
    workers = 16
    implies_folders = True

    def __init__(self, bucket: str) -> None:
        self._api = StorageApi(bucket)

    def stat(self, path: str) -> Entry | None:
        page = next(self._api.pages("o", **self._inside(path), maxResults="1"))
        if path == "/" or page.get("items") or page.get("nextPageToken") or self._has_folder(path):
            return FOLDER
        return self._object(path)

    def hidden_file(self, folder: str) -> Entry | None:
        return self._object(folder) if folder != "/" else None

    def _object(self, path: str) -> Entry | None:
        response = self._api.call("GET", self._api.url("o", _name(path)), expect=(404,))
        entry = self._entry(response.json()) if response.status != 404 else None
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
            about = {"name": _name(path), "metadata": {} if is_usual else {_MODE: f"{entry.mode:03o}"}}
            if entry.size > _PART:
                stored = self._upload_in_parts(about, content)
            else:
                data = content.read(_PART)
                stored = self._upload(about | {"crc32c": _base64(content.checksum("crc32c"))}, data)
            if self._entry(stored).checksums.get("crc32c") != content.checksum("crc32c"):
                self.remove([path])
                raise FileProblem("the bucket's copy did not have the right checksum")

    def set_executable(self, files: Mapping[str, Entry]) -> bool:
        return False

    def make_folders(self, paths: Sequence[str]) -> None:
        def make(path: str) -> None:
            if self._hierarchical:
                body = json.dumps({"name": f"{_name(path)}/"}).encode()
                self._api.call("POST", self._api.url("folders", recursive="true"), body, _JSON, expect=(409,))
            else:
                self._upload({"name": f"{_name(path)}/"}, b"")

        with ThreadPoolExecutor(self.workers) as pool:
            list(pool.map(make, paths))

    def make_links(self, targets: Mapping[str, str]) -> None:
        for path, target in targets.items():
            about = {"name": _name(path), "metadata": {_LINK_TARGET: target, _IS_LINK: "true"}}
            self._upload(about, os.fsencode(target))

    def remove(self, paths: Sequence[str]) -> None:
        for path in paths:
            self._api.call("DELETE", self._api.url("o", _name(path)), expect=(404,))

    def close(self) -> None:
        self._api.closed = True

    @cached_property
    def _hierarchical(self) -> bool:
        """Whether the bucket has a hierarchical namespace.

        Such a bucket has real folders, and an empty one is not among its objects.
        """
        response = self._api.call("GET", self._api.url("storageLayout"), expect=(400, 404, 405, 501))
        return response.status == 200 and bool(response.json().get("hierarchicalNamespace", {}).get("enabled"))

    def _has_folder(self, path: str) -> bool:
        url = self._api.url("folders", f"{_name(path)}/")
        return self._hierarchical and self._api.call("GET", url, expect=(404,)).status == 200

    def _inside(self, folder: str) -> dict[str, str]:
        return {"prefix": f"{_name(folder)}/".lstrip("/")}

    def _entries(self, folder: str, recursive: bool) -> dict[str, Entry]:
        query = self._inside(folder) | ({} if recursive else {"delimiter": "/"})
        query |= {"includeFoldersAsPrefixes": "true"} if self._hierarchical and not recursive else {}
        found: dict[str, Entry] = {}
        folders: list[str] = []
        for page in self._api.pages("o", **query, fields=_FIELDS):
            folders += page.get("prefixes") or []
            for item in page.get("items") or []:
                if item["name"].endswith("/"):
                    folders.append(item["name"])
                else:
                    found[f"/{item['name']}"] = self._entry(item)
        if self._hierarchical and recursive:
            pages = self._api.pages("folders", **self._inside(folder))
            folders += [item["name"] for page in pages for item in page.get("items", [])]
        return {f"/{name[:-1]}": FOLDER for name in folders if f"/{name[:-1]}" != folder} | found

    def _entry(self, item: dict[str, Any]) -> Entry:
        metadata = item.get("metadata") or {}
        if _LINK_TARGET in metadata:
            return Entry("link", target=metadata[_LINK_TARGET])
        if metadata.get(_IS_LINK) == "true":
            return Entry("link", target=os.fsdecode(self._download(item["name"], {})))
        given = {"crc32c": item.get("crc32c"), "md5": item.get("md5Hash")}
        checksums = {name: base64.b64decode(value).hex() for name, value in given.items() if value}
        mode = metadata[_MODE] if re.fullmatch(r"[0-7]{3,6}", metadata.get(_MODE, "")) else "666"
        return replace(file_entry(int(item.get("size", 0)), int(mode, 8)), checksums=checksums)

    def _reader(self, name: str, size: int) -> Read:
        """Fetches part by part, so that a broken connection costs one part."""
        part, fetched = io.BytesIO(), 0

        def read(most: int) -> bytes:
            nonlocal part, fetched
            if piece := part.read(most):
                return piece
            wanted = {"Range": f"bytes={fetched}-{fetched + _PART - 1}"} if size > _PART else {}
            part = io.BytesIO(data := self._download(name, wanted))
            fetched += len(data)
            return part.read(most)

        return read

    def _download(self, name: str, headers: Mapping[str, str]) -> bytes:
        # Else Google would unpack an object that is stored with gzip, and its checksum would not match.
        headers = {"Accept-Encoding": "gzip", **headers}
        return self._api.call("GET", self._api.url("o", name, alt="media"), None, headers).data

    def _upload(self, about: dict[str, Any], data: bytes) -> Any:
        boundary = secrets.token_hex(16)
        head = f"--{boundary}\r\nContent-Type: application/json\r\n\r\n{json.dumps(about)}\r\n"
        head += f"--{boundary}\r\nContent-Type: application/octet-stream\r\n\r\n"
        body = b"".join((head.encode(), data, f"\r\n--{boundary}--".encode()))
        headers = {"Content-Type": f"multipart/related; boundary={boundary}"}
        return self._api.call("POST", self._api.url("o", uploadType="multipart"), body, headers).json()

    def _upload_in_parts(self, about: dict[str, Any], content: Content) -> Any:
        start = self._api.url("o", uploadType="resumable", name=about["name"])
        session = self._api.call("POST", start, json.dumps(about).encode(), _JSON).header("location")
        sent, size = 0, content.entry.size
        while True:
            part = content.read(_PART)
            headers = {"Content-Type": "application/octet-stream"}
            headers |= {"Content-Range": f"bytes {sent}-{sent + len(part) - 1}/{size}"}
            if (sent := sent + len(part)) == size:
                headers["X-Goog-Hash"] = f"crc32c={_base64(content.checksum('crc32c'))}"
                return self._api.call("PUT", session, part, headers).json()
            received = self._api.call("PUT", session, part, headers, expect=(308,)).header("range")
            if not received.endswith(f"-{sent - 1}"):
                raise FileProblem("Cloud Storage kept only some of a part")


def _name(path: str) -> str:
    name = path[1:]
    if "\r" in name or "\n" in name or name != name.encode(errors="replace").decode():
        raise FileProblem(f"{posixpath.basename(path)!r}: a name in a bucket must be UTF-8, with no line break")
    return name


def _base64(checksum: str) -> str:
    return base64.b64encode(bytes.fromhex(checksum)).decode()
