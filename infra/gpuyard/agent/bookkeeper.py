"""Keeps the ledger of a stack with teams, and with a bucket the history of its runs.

It runs in the stack's own namespace, out of the members' reach, for as long as the stack is up. All that it knows is
on its shelf and in the cluster, so it can be killed at any time.
"""

# ruff: noqa: UP045
# Python 3.9 must be able to evaluate the fields' types.
from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Optional

from gpuyard.agent.api import InCluster
from gpuyard.agent.archive import Archivist
from gpuyard.agent.book import Book
from gpuyard.agent.ledger import index_name, load, store
from gpuyard.agent.record import read
from gpuyard.agent.shares import Rates
from gpuyard.agent.shelves import Bucket, ConfigMaps

if TYPE_CHECKING:
    from gpuyard.agent.shelves import Shelf

_PAUSE = 5


@dataclass(frozen=True)
class Orders:
    stack: str
    home: str
    """The stack's own namespace."""
    teams: dict[str, str]
    """By namespace."""
    bucket: Optional[str]
    rates: Rates


def main(text: str) -> None:
    orders, api = read(Orders, text), InCluster()
    shelf: Shelf = Bucket(orders.bucket) if orders.bucket else ConfigMaps(api, orders.home)
    books, index = {orders.home: "", **orders.teams}, index_name(orders.stack)
    while not _tried(index, lambda: store(shelf, index, (load(shelf, index) or {}) | books)):
        pass
    # Each has a thread, so that nothing in one team's namespace can hold up another's.
    for namespace, team in books.items():
        jobs: list[Callable[[], Book | Archivist]] = [
            partial(Book, api, shelf, orders.stack, namespace, bool(team), orders.rates)
        ]
        jobs += [partial(Archivist, api, shelf, orders.stack, namespace)] if orders.bucket else []
        for make in jobs:
            threading.Thread(target=_keep, args=(namespace, make), daemon=True).start()
    threading.Event().wait()


def _keep(namespace: str, make: Callable[[], Book | Archivist]) -> None:
    made: list[Book | Archivist] = []
    while True:
        _tried(namespace, made[0].step if made else lambda: made.append(make()))


def _tried(what: str, step: Callable[[], None]) -> bool:
    try:
        step()
    except Exception as error:  # the cluster or the bucket may be out for a while
        print(f"{what}: {error!r}")
        time.sleep(_PAUSE)
        return False
    return True
