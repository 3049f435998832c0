"""The ledger: one entry for each pod that has held a node, in one book for each namespace.

A book is a head, which is rewritten, and full pages, which never are. The head lists the pages, so a reader needs no
right to list, and reads only those that reach into its window.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from gpuyard.agent.shelves import Readable, Shelf

FORMAT = 1
PAGE = 2000
"""The entries on a page."""


class Entry(NamedTuple):
    run: str
    workload: str
    user: str | None
    start: int
    end: int
    gpus: float
    """With a share of a GPU counted as its fraction."""
    per_hour: float
    unpriced: list[str]


class LaterFormat(ValueError):
    """A later release has written the book."""


@dataclass
class Head:
    at: int = 0
    """When it was written."""
    pages: list[int] = field(default_factory=list)
    """The latest end on each page."""
    dropped: int = 0
    """How many of the first pages have been written over."""
    closed: list[Entry] = field(default_factory=list)
    """What is on no page yet."""
    open: dict[str, Entry] = field(default_factory=dict)
    """The pods that still hold a node, by uid. Each ends when it was last seen."""
    done: set[str] = field(default_factory=set)
    """The pods that have been entered and still exist, so that none is entered twice."""

    @property
    def heartbeat(self) -> int:
        """The most seconds until it is written again, by which a reader knows that the book is kept."""
        return 60 if self.open else 600


def index_name(stack: str) -> str:
    """Returns the name of the list of books. It has the team of each namespace that the stack has ever had."""
    return f"{stack}/books"


def head_name(namespace: str) -> str:
    return f"{namespace}/ledger/head"


def page_name(namespace: str, number: int, room: int | None) -> str:
    return f"{namespace}/ledger/{number % room if room else number}"


def load(shelf: Readable, name: str) -> Any:
    data = shelf.get(name)
    return None if data is None else json.loads(zlib.decompress(data))


def store(shelf: Shelf, name: str, value: Any) -> None:
    shelf.put(name, zlib.compress(json.dumps(value, default=sorted).encode()))


def read_head(shelf: Readable, namespace: str) -> Head | None:
    if not (found := load(shelf, head_name(namespace))):
        return None
    if found["format"] > FORMAT:
        raise LaterFormat(namespace)
    closed, held = (
        [Entry(*each) for each in found["closed"]],
        {uid: Entry(*each) for uid, each in found["open"].items()},
    )
    return Head(found["at"], found["pages"], found["dropped"], closed, held, set(found["done"]))


def write_head(shelf: Shelf, namespace: str, head: Head) -> None:
    """Stores the full pages, and then the head. A page that no stored head lists yet is simply written again."""
    while len(head.closed) >= PAGE:
        page = head.closed[:PAGE]
        store(shelf, page_name(namespace, len(head.pages), shelf.room), page)
        head.pages, head.closed = [*head.pages, max(each.end for each in page)], head.closed[PAGE:]
        # One place stays free, so that the next page never takes that of a listed one.
        head.dropped = max(len(head.pages) + 1 - shelf.room, 0) if shelf.room else 0
        store(shelf, head_name(namespace), {"format": FORMAT, **vars(head)})
    store(shelf, head_name(namespace), {"format": FORMAT, **vars(head)})


def ended_since(shelf: Readable, namespace: str, head: Head, since: int) -> Iterator[Entry]:
    """Yields the entries of the pods that have ended, leaving out the pages from before a moment."""
    wanted = [number for number in range(head.dropped, len(head.pages)) if head.pages[number] > since]
    with ThreadPoolExecutor(8) as pool:
        for data in pool.map(lambda number: shelf.get(page_name(namespace, number, shelf.room)), wanted):
            if data is None:
                raise FileNotFoundError(f"a page of the ledger of {namespace}")
            yield from map(Entry._make, json.loads(zlib.decompress(data)))
    yield from head.closed
