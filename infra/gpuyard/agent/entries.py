"""What a record holds of the entries in a job's `pool`, and of the one that each run is on.

A part that cannot be read counts as missing, so that the run is still listed, watched and stopped.
"""

# ruff: noqa: UP045
# Python 3.9 must be able to evaluate the fields' types.
from __future__ import annotations

import contextlib
import copy
import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Optional, TypeVar

from gpuyard.agent.record import Garbled, Made, read
from gpuyard.agent.remake import templates_of
from gpuyard.agent.submission import Submission, packed

if TYPE_CHECKING:
    from gpuyard.agent.api import Object

REPLACING = "replacing.0"
"""The part that says when an update set out to replace a job from `up`."""
_UPDATE_SECONDS = 3600
_PROGRAM = "agent.gpuyard.io/"

P = TypeVar("P")


@dataclass(frozen=True)
class Entry:
    id: str
    """The same for as long as the entry's own keys are, wherever it stands in the list."""
    pool: Optional[str]
    gpus: int
    whole_gpus: float
    per_hour: float
    unpriced: list[str] = field(default_factory=list)
    queued: bool = False
    """Google grants its nodes all at once, through a request."""


@dataclass(frozen=True)
class Entries:
    move_after: int
    each: list[Entry]

    def __post_init__(self) -> None:
        if not self.each:
            raise Garbled("it has no entry")


@dataclass(frozen=True)
class Place:
    """The entry that a run is on, and what it had used when it came there."""

    entry: Entry
    seconds: int = 0
    cost: float = 0
    gpu_hours: float = 0
    unpriced: list[str] = field(default_factory=list)

    def then(self, entry: Entry, seconds: int) -> Place:
        """Returns the place of a run that goes on to `entry`, having held nodes for `seconds` in all."""
        hours, last = max(seconds - self.seconds, 0) / 3600, self.entry
        cost, gpu_hours = self.cost + hours * last.per_hour, self.gpu_hours + hours * last.whole_gpus
        unpriced = sorted({*self.unpriced, *(last.unpriced if hours else ())})
        return Place(entry, max(seconds, self.seconds), cost, gpu_hours, unpriced)


def entries_of(submission: Submission, index: int) -> Entries | None:
    return _part(submission, Entries, _own(submission, index, "entries"))


def place_of(submission: Submission, index: int) -> Place:
    if moved := _part(submission, Place, f"place.{index}"):
        return moved
    about, entries = submission.about, entries_of(submission, index)
    pool, whole = entries.each[0].pool if entries else None, about.whole_gpus
    return Place(Entry("", pool, about.gpus, about.gpus if whole is None else whole, about.per_hour, about.unpriced))


def has_jobs(submission: Submission, index: int) -> bool:
    """Tells whether the record has each entry's job. That of a job that has only ever had one pool does not."""
    return _own(submission, index, "jobs") in submission.record.get("binaryData", {})


def packed_jobs(jobs: list[Object]) -> str:
    """Returns the entries' jobs as they are stored. Each program is there once, since zlib would not see the copies."""
    jobs, seen = copy.deepcopy(jobs), set[str]()
    for noted in _annotations(jobs):
        noted |= dict.fromkeys(seen & noted.keys(), "")
        seen |= {key for key in noted if key.startswith(_PROGRAM)}
    return packed(json.dumps(jobs).encode())


def job_of(submission: Submission, index: int, number: int) -> Object:
    """Returns a run's job on the entry of this number. Raises Garbled."""
    jobs, programs = submission.objects(index, "jobs"), dict[str, str]()
    try:
        for noted in _annotations(jobs):
            noted |= {key: text for key, text in programs.items() if key in noted}
            programs |= {key: text for key, text in noted.items() if key.startswith(_PROGRAM)}
        return jobs[number]
    except (LookupError, TypeError, AttributeError):
        raise Garbled("the jobs of its entries are damaged") from None


def is_being_replaced(submission: Submission, now: int) -> bool:
    """Tells whether an update is about to put another job in this one's place, and so needs the name to stay free."""
    begun = _part(submission, Made, REPLACING)
    return bool(begun and now - begun.at < _UPDATE_SECONDS)


def _annotations(jobs: list[Object]) -> list[dict[str, str]]:
    return [each.get("metadata", {}).get("annotations", {}) for job in jobs for each in templates_of(job)]


def _own(submission: Submission, index: int, name: str) -> str:
    return f"{name}.{index}" if index in submission.resumed else name


def _part(submission: Submission, kind: type[P], key: str) -> P | None:
    if text := submission.record["data"].get(key):
        with contextlib.suppress(Garbled):
            return read(kind, text)
    return None
