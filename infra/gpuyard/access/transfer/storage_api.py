"""Requests to one bucket through Cloud Storage's JSON API.

They go through libcurl, because Python's own HTTP client takes longer over a small file than the server does.
"""

import json
import logging
import os
import threading
import time
import urllib.parse
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import certifi
import pycurl

from gpuyard.access.transfer.store import FileProblem
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import decode
from gpuyard.clients.google_login import LOG_IN, GoogleLogin

EMULATOR_VARIABLE = "STORAGE_EMULATOR_HOST"
"""Google's libraries all honour it. With it, no credential is looked for or sent."""

_log = logging.getLogger(__name__)
_GOOGLE = "https://storage.googleapis.com"
_PASSING = (408, 429, 500, 502, 503, 504)
_PAUSES = (0.25, 0.5, 1, 2, 4, None)
"""Seconds after each attempt."""


@dataclass(frozen=True)
class Response:
    status: int
    data: bytes
    head: bytes

    def json(self) -> Any:
        try:
            return json.loads(self.data)
        except ValueError:
            raise FileProblem(f"the answer is not Cloud Storage's: {self.data[:100]!r}") from None

    def header(self, name: str) -> str:
        lines = (line.partition(":") for line in reversed(decode(self.head).splitlines()))
        return next((value.strip() for key, _, value in lines if key.lower() == name), "")


class StorageApi:
    def __init__(self, bucket: str) -> None:
        self.bucket, self.closed = bucket, False
        emulator = os.environ.get(EMULATOR_VARIABLE, "").rstrip("/")
        self._root = (emulator if "://" in emulator else f"http://{emulator}") if emulator else _GOOGLE
        self._login = None if emulator else GoogleLogin()
        self._own = threading.local()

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
    ) -> Response:
        """Sends a request.

        `expect` has the statuses other than 2xx that the caller deals with. A passing failure is tried again.
        """
        for pause in _PAUSES:
            try:
                response = self._send(method, url, body, headers or {})
                if response.status not in _PASSING:
                    break
            except pycurl.error as error:
                if not pause or self.closed:
                    raise GpuyardError(f"Cannot reach {self._root}: {error.args[-1]}") from None
            time.sleep(pause or 0)
        if response.status < 300 or response.status in expect:
            return response
        message = f"Cloud Storage answered {response.status}: {_complaint(response.data)}"
        if response.status in (401, 403):
            fix = LOG_IN if response.status == 401 else f"You need roles/storage.objectUser on gs://{self.bucket}."
            raise GpuyardError(message, fix)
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

    def _send(self, method: str, url: str, body: bytes | None, headers: Mapping[str, str]) -> Response:
        _log.debug("%s %s", method, url.partition("&upload_id=")[0])
        curl, data, head = self._connection(), list[bytes](), list[bytes]()
        lines = ["Expect:", *(f"{name}: {value}" for name, value in headers.items())]
        lines += [f"Authorization: Bearer {self._login.token()}"] if self._login else []
        curl.setopt(pycurl.URL, url)
        curl.setopt(*((pycurl.HTTPGET, True) if body is None else (pycurl.POSTFIELDS, body)))
        curl.setopt(pycurl.CUSTOMREQUEST, method)
        curl.setopt(pycurl.HTTPHEADER, lines)
        curl.setopt(pycurl.WRITEFUNCTION, data.append)
        # Each line would be a call into Python, and only the steps of an upload have headers that matter.
        if "uploadType=resumable" in url or method == "PUT":
            curl.setopt(pycurl.HEADERFUNCTION, head.append)
        else:
            curl.unsetopt(pycurl.HEADERFUNCTION)
        curl.perform()
        return Response(curl.getinfo(pycurl.RESPONSE_CODE), b"".join(data), b"".join(head))

    def _connection(self) -> Any:
        """Returns this thread's connection, which stays open."""
        if not hasattr(self._own, "curl"):
            curl = self._own.curl = pycurl.Curl()
            curl.setopt(pycurl.CAINFO, os.environ.get("SSL_CERT_FILE") or certifi.where())
            curl.setopt(pycurl.NOSIGNAL, True)
            curl.setopt(pycurl.BUFFERSIZE, 512 << 10)
            curl.setopt(pycurl.CONNECTTIMEOUT, 10)
            curl.setopt(pycurl.LOW_SPEED_LIMIT, 1)
            curl.setopt(pycurl.LOW_SPEED_TIME, 120)
        return self._own.curl


def _complaint(body: bytes) -> str:
    try:
        return str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return decode(body).strip()[:300]
