"""Waits out a cluster that does not answer, as a zonal one does not while its control plane is upgraded."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from gpuyard.base.units import duration
from gpuyard.clients.kube import ClusterError

T = TypeVar("T")
LONG = 20 * 60
"""Seconds that a command waits if it has work to follow or to finish."""
BRIEF = 6
"""Seconds that a command waits if it can simply be run again."""
_LONGEST_PAUSE = 15


class Outage:
    """The time for which requests to a cluster have failed without a break. `say` hears of its start and its end."""

    def __init__(self, say: Callable[[str], None] | None = None, limit: float = LONG) -> None:
        self._say, self._limit = say or (lambda _: None), limit
        self._began: float | None = None

    @property
    def is_on(self) -> bool:
        return self._began is not None

    @contextlib.contextmanager
    def tolerated(self) -> Iterator[None]:
        """Swallows a failed request, until requests have failed for longer than the limit."""
        try:
            yield
        except ClusterError as error:
            if self._began is None:
                self._began = time.monotonic()
                self._say(f"{error}\nTrying again for up to {duration(self._limit)}.")
            if time.monotonic() - self._began >= self._limit:
                raise
        else:
            if self.is_on:
                self._say("The cluster answers again.")
            self._began = None


def patiently(ask: Callable[[], T], say: Callable[[str], None] | None = None, limit: float = LONG) -> T:
    """Returns what `ask` gets from a cluster, and asks again for up to `limit` seconds."""
    outage, pause = Outage(say, limit), 1
    while True:
        with outage.tolerated():
            return ask()
        time.sleep(pause := min(pause * 2, _LONGEST_PAUSE))
