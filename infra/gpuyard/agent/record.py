"""The typed parts of a run's record, and how they are stored.

Any member of a team can write a record by hand. So each part is checked as it is read.
"""

# ruff: noqa: UP045
# Python 3.9 must be able to evaluate the fields' types.

from __future__ import annotations

import json
import math
import re
import typing
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Optional, TypeVar

from gpuyard.agent.api import API_ROOTS, JOB_KINDS

FORMAT = 2
"""Format 1 has no jobs from `up`, and names in words what a run uses."""
SUBMISSION, PART, STATE, JOB = "gpuyard.io/submission", "gpuyard.io/part", "gpuyard.io/state", "gpuyard.io/job"
"""The labels of a record. Only that of a job from `up` has the last, which holds the job's key."""
RUN_NAME = re.compile(r"([a-z][-a-z0-9]*-\d{4}-[a-z][a-z0-9]{4})(?:-\d{1,4})?")
"""A run's name: its workload, the month and day, five more characters, and in a sweep a number."""
MOST_RUNS = 1000
"""In one sweep."""
_LARGEST = 10**11

P = TypeVar("P")


class Garbled(ValueError):
    """A record that cannot be read."""


@dataclass(frozen=True)
class About:
    """What is known of a run, or of all runs of a sweep, from the start."""

    name: str
    kind: str
    """That of the Kubernetes object which runs it."""
    workload: str
    account: str
    user: str
    submitted: float
    gpus: int
    logs: int
    """How many of its pods have a log to save."""
    per_hour: float
    team: Optional[str] = None
    whole_gpus: Optional[float] = None
    """With each share of a GPU counted as its fraction."""
    unpriced: list[str] = field(default_factory=list)
    commit: Optional[str] = None
    uncommitted: int = False
    code_hash: Optional[str] = None
    overrides: dict[str, Any] = field(default_factory=dict)
    sweep: list[list[Any]] = field(default_factory=list)
    """Each variable, and its values."""
    parallel: int = 1
    after: list[list[str]] = field(default_factory=list)
    """The kind, namespace and name of each job or service that it waits for."""
    uses: list[str] = field(default_factory=list)
    """See `gpuyard.stack.resolve.provisions`."""
    mounts: dict[str, list[Optional[str]]] = field(default_factory=dict)
    """By path: the volume's key, and the folder in it."""
    job_name: Optional[str] = None
    job_uid: Optional[str] = None
    """With `job_name`, the object that Pulumi made, for a job from `up`."""

    def __post_init__(self) -> None:
        if not (
            RUN_NAME.fullmatch(self.name)
            and self.kind in JOB_KINDS
            and all(kind in API_ROOTS and "/" not in namespace + name for kind, namespace, name in self.after)
            and all(isinstance(name, str) and isinstance(values, list) for name, values in self.sweep)
            and all(len(each) == 2 for each in self.mounts.values())
            and "/" not in (self.job_name or "")
            and 0 < self.count <= MOST_RUNS
        ):
            raise Garbled("its description is not that of a run")

    @property
    def count(self) -> int:
        return math.prod(len(values) for _, values in self.sweep)


@dataclass(frozen=True)
class Made:
    """The run's objects exist."""

    at: int


@dataclass(frozen=True)
class Clock:
    """The time in which any of a run's pods held a node. `seconds` have been counted, up to `until`."""

    started: Optional[int] = None
    since: Optional[int] = None
    """Set while the clock runs."""
    until: int = 0
    seconds: int = 0


@dataclass(frozen=True)
class End:
    phase: str
    detail: str
    at: int
    started: Optional[int]
    seconds: int
    asked_for: bool = False
    """Someone stopped it with `gpuyard stop`."""


@dataclass(frozen=True)
class Closing:
    """Every run has ended, and its logs are saved."""

    at: float
    log_bytes: int


def stored(part: Any) -> str:
    return json.dumps({_key(name): value for name, value in vars(part).items()})


def read(kind: type[P], text: str) -> P:
    """Returns a stored part. Raises Garbled unless each field has its type. An unknown field is ignored."""
    try:
        given = json.loads(text)
        fields = {name: (given[key], hint) for name, key, hint in _fields(kind) if key in given}  # type: ignore[arg-type]
        if wrong := [name for name, (value, hint) in fields.items() if not _is(value, hint)]:
            raise Garbled(f"its {wrong[0]} has an impossible value")
        return kind(**{name: value for name, (value, _) in fields.items()})
    except (TypeError, ValueError, RecursionError) as error:
        raise Garbled(str(error) if isinstance(error, Garbled) else f"its {kind.__name__.lower()} is damaged") from None


@cache
def _fields(kind: type) -> list[tuple[str, str, Any]]:
    return [(name, _key(name), hint) for name, hint in typing.get_type_hints(kind).items()]


def _key(name: str) -> str:
    return re.sub(r"_(.)", lambda found: found[1].upper(), name)


def _is(value: object, hint: Any) -> bool:
    if hint is int or hint is float:  # one that is negative or NaN would spoil a whole sum
        return isinstance(value, (int, hint)) and 0 <= value < _LARGEST
    if not (inner := getattr(hint, "__args__", None)):
        return hint is Any or isinstance(value, hint)
    if (container := hint.__origin__) is typing.Union:
        return any(_is(value, each) for each in inner)
    items: Any = value.values() if isinstance(value, dict) else value
    return isinstance(value, container) and all(_is(each, inner[-1]) for each in items)
