"""Every change to some objects of a namespace, so that even a pod that lives for a second is seen."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpuyard.agent.api import path_of

if TYPE_CHECKING:
    from gpuyard.agent.api import Api, Object

PRESENT, DELETED, LISTED = "present", "deleted", "listed"
_SECONDS = 3
"""How long one poll waits for changes."""


class Changes:
    def __init__(self, api: Api, kind: str, namespace: str, selector: str, page: int) -> None:
        """`page` is how many of the objects may be in memory at once."""
        self._api, self._path, self._selector, self._page = api, path_of(kind, namespace), selector, page
        self._version = ""

    def poll(self) -> Iterator[tuple[str, Object]]:
        """Yields what has happened, with its object. What the caller fails on comes again at the next poll.

        At first, and after the cluster has forgotten some changes, it yields all objects and then LISTED with `uids`.
        """
        if not self._version:
            yield from self._list()
            return
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(_SECONDS)}
        try:
            lines = self._api.lines(self._path, labelSelector=self._selector, resourceVersion=self._version, **query)
            events = [json.loads(line) for line in lines]
        except Exception:
            self._version = ""
            raise
        for event in events:
            if event["type"] == "ERROR":
                yield from self._list()
                return
            if event["type"] != "BOOKMARK":
                yield DELETED if event["type"] == "DELETED" else PRESENT, event["object"]
            self._version = event["object"]["metadata"]["resourceVersion"]

    def _list(self) -> Iterator[tuple[str, Object]]:
        self._version, uids, more = "", set(), {"continue": ""}
        while True:
            page = self._api.call("GET", self._path, None, labelSelector=self._selector, limit=str(self._page), **more)
            for each in page["items"]:
                uids.add(each["metadata"]["uid"])
                yield PRESENT, each
            if not (token := page["metadata"].get("continue")):
                break
            more = {"continue": token}
        yield LISTED, {"uids": uids}
        self._version = page["metadata"]["resourceVersion"]
