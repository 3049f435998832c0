"""Cloud Storage's buckets, with as much of their objects as deleting one needs."""

import shutil
from pathlib import Path
from typing import Protocol

from gpuyard.clients.kube import Object, now
from gpuyard.sandbox.google.store import Refusal, Request, Routes, Store, merged
from gpuyard.stack.model import google_types as types

_FILLED_IN = {
    "kind": "storage#bucket",
    "location": "US",
    "storageClass": "STANDARD",
    "metageneration": "1",
    "iamConfiguration": {"publicAccessPrevention": "inherited", "uniformBucketLevelAccess": {"enabled": False}},
    "softDeletePolicy": {"retentionDurationSeconds": "604800", "effectiveTime": "2026-01-01T00:00:00Z"},
}


class Objects(Protocol):
    """Where the buckets' contents are."""

    def add_bucket(self, bucket: str) -> None: ...

    def remove_bucket(self, bucket: str) -> None: ...

    def sizes(self, bucket: str) -> dict[str, int]:
        """Returns the size of each object, by name."""

    def remove(self, bucket: str, name: str) -> None: ...


class Folders:
    """Keeps each bucket's objects as the files of a folder."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def add_bucket(self, bucket: str) -> None:
        (self._root / bucket).mkdir()

    def remove_bucket(self, bucket: str) -> None:
        shutil.rmtree(self._root / bucket)

    def sizes(self, bucket: str) -> dict[str, int]:
        files = filter(Path.is_file, (folder := self._root / bucket).rglob("*"))
        return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}

    def remove(self, bucket: str, name: str) -> None:
        (self._root / bucket / name).unlink()


class Buckets:
    def __init__(self, store: Store, objects: Objects) -> None:
        self._store, self._objects = store, objects
        self.routes: Routes = {
            "storage.buckets.insert": self._insert,
            "storage.buckets.get": lambda request: store.get(request.step("b")),
            "storage.buckets.list": self._list,
            "storage.buckets.patch": self._patch,
            "storage.buckets.delete": self._delete,
            "storage.anywhereCaches.list": lambda _: {},
            "storage.objects.list": self._list_objects,
            "storage.objects.delete": self._delete_object,
        }

    def _insert(self, request: Request) -> Object:
        name, body = request.body["name"], merged(_FILLED_IN, request.body)
        if "/" in name or not name[:1].isalnum():
            raise Refusal(400, f"Invalid bucket name: '{name}'", "invalid")
        body |= {
            "id": name,
            "location": body["location"].upper(),
            "projectNumber": self._store.project_number(request.project),
            "selfLink": f"https://www.googleapis.com/storage/v1/b/{name}",
            "timeCreated": now(),
        }
        self._store.add(name, types.BUCKET, body)
        self._objects.add_bucket(name)
        return body

    def _list(self, request: Request) -> Object:
        number, prefix = self._store.project_number(request.project), request.query.get("prefix", "")
        buckets = (each.body for each in self._store.records.values() if each.token == types.BUCKET)
        return {
            "items": [each for each in buckets if each["projectNumber"] == number and each["name"].startswith(prefix)]
        }

    def _patch(self, request: Request) -> Object:
        name = request.step("b")
        self._store.records[name].body = merged(self._store.edit(name), request.body)
        return self._store.get(name)

    def _delete(self, request: Request) -> Object:
        if self._sizes(request):
            raise Refusal(409, "The bucket you tried to delete is not empty.", "conflict")
        self._store.remove(request.step("b"))
        self._objects.remove_bucket(request.step("b"))
        return {}

    def _list_objects(self, request: Request) -> Object:
        return {
            "items": [
                {"name": name, "size": str(size), "generation": "1"} for name, size in self._sizes(request).items()
            ]
        }

    def _delete_object(self, request: Request) -> Object:
        if (name := request.path.partition("/o/")[2]) not in self._sizes(request):
            raise Refusal(404, f"No such object: {request.step('b')}/{name}", "notFound")
        self._objects.remove(request.step("b"), name)
        return {}

    def _sizes(self, request: Request) -> dict[str, int]:
        self._store.get(request.step("b"))
        return self._objects.sizes(request.step("b"))
