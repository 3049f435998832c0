"""Where the ledger and the history of runs are stored: a bucket at Google, or else ConfigMaps."""

from __future__ import annotations

import base64
import json
import os
import time
import urllib.error
import urllib.request
from typing import TYPE_CHECKING
from urllib.parse import quote

from gpuyard.agent.api import Refused, path_of, unless

if TYPE_CHECKING:
    from typing import Protocol

    from gpuyard.agent.api import Api

    class Readable(Protocol):
        room: int | None
        """How many pages a book may have, if there is a limit."""

        def get(self, name: str) -> bytes | None: ...

    class Shelf(Readable, Protocol):
        def put(self, name: str, data: bytes) -> None: ...


ROOM_IN_CLUSTER = 100
GOOGLE_STORAGE = "https://storage.googleapis.com"
_TOKEN = "http://metadata.google.internal/computeMetadata/v1/instance/service-accounts/default/token"


def map_name(name: str) -> str:
    return f"gpuyard-ledger.{name.replace('/', '.')}"


def storage_root() -> str:
    """Returns Cloud Storage's address, or that of the emulator which Google's libraries would use."""
    emulator = os.environ.get("STORAGE_EMULATOR_HOST", "").rstrip("/")
    return (emulator if "://" in emulator else f"http://{emulator}") if emulator else GOOGLE_STORAGE


def object_url(bucket: str, name: str) -> str:
    return f"{storage_root()}/storage/v1/b/{quote(bucket, safe='')}/o/{quote(name, safe='')}?alt=media"


class ConfigMaps:
    """A few megabytes of the cluster's database, in the stack's own namespace. Nothing owns them."""

    room: int | None = ROOM_IN_CLUSTER

    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._path = api, path_of("ConfigMap", namespace)

    def get(self, name: str) -> bytes | None:
        found = unless(404, self._api, "GET", f"{self._path}/{map_name(name)}")
        return base64.b64decode(found["binaryData"]["data"]) if found else None

    def put(self, name: str, data: bytes) -> None:
        body = {"metadata": {"name": map_name(name)}, "binaryData": {"data": base64.b64encode(data).decode()}}
        if not unless(404, self._api, "PATCH", f"{self._path}/{map_name(name)}", body):
            self._api.call("POST", self._path, body)


class Bucket:
    """A bucket, as a pod reaches it through Workload Identity."""

    room: int | None = None

    def __init__(self, name: str) -> None:
        self._name, self._token, self._until = name, "", 0.0

    def get(self, name: str) -> bytes | None:
        try:
            return _send(object_url(self._name, name), None, self._signed())
        except Refused as error:
            if error.status != 404:
                raise
            return None

    def put(self, name: str, data: bytes) -> None:
        url = f"{storage_root()}/upload/storage/v1/b/{self._name}/o?uploadType=media&name={quote(name, safe='')}"
        _send(url, data, self._signed() | {"Content-Type": "application/octet-stream"})

    def _signed(self) -> dict[str, str]:
        if os.environ.get("STORAGE_EMULATOR_HOST"):
            return {}
        if time.time() > self._until:
            given = json.loads(_send(_TOKEN, None, {"Metadata-Flavor": "Google"}))
            self._token, self._until = given["access_token"], time.time() + given["expires_in"] - 60
        return {"Authorization": f"Bearer {self._token}"}


def _send(url: str, data: bytes | None, headers: dict[str, str]) -> bytes:
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers), timeout=60) as answer:
            return bytes(answer.read())
    except urllib.error.HTTPError as error:
        raise Refused(error.code, error.read().decode("utf-8", "replace"), "Google") from None
