"""Timing commands side by side, and the rows of the report."""

import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tests.support import ROOT

# A child starts with its parent's peak memory, so each command is started by a small process of its own.
_MEASURE = """
import os, sys, time
started = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - started, usage.ru_maxrss / 1024)
sys.exit(bool(status))
"""


class Sample(NamedTuple):
    seconds: float
    megabytes: float


class Row(NamedTuple):
    what: str
    most: float
    measured: float
    unit: str = ""
    """Empty for a ratio."""
    detail: str = ""

    @classmethod
    def ratio(cls, what: str, most: float, ours: float, theirs: float, unit: str = "s") -> "Row":
        return cls(what, most, ours / theirs, detail=f"{ours:.3g} against {theirs:.3g} {unit}".strip())

    @property
    def missed(self) -> bool:
        return self.measured > self.most

    def __str__(self) -> str:
        value = f"{self.measured:.3g} {self.unit}" if self.unit else f"{self.measured:.2f} ({self.detail})"
        return f"| {self.what} | {f'{self.most:g} {self.unit}'.strip()} | {value}{', **missed**' * self.missed} |"


def side_by_side(
    commands: Sequence[Sequence[object]], rounds: int, before: Callable[[], object] = object, **options: Any
) -> list[Sample]:
    """Medians of runs taken in turn, after one round to warm up. Memory is that of the largest process.

    `before` is called ahead of each run, and is not timed.
    """
    samples: list[list[Sample]] = [[] for _ in commands]
    for _ in range(rounds + 1):
        for argv, own in zip(commands, samples, strict=True):
            before()
            measured = [sys.executable, "-S", "-c", _MEASURE, *map(str, argv)]
            done = subprocess.run(measured, capture_output=True, text=True, **{"cwd": ROOT, **options})
            if done.returncode:
                sys.exit(f"{argv} failed:\n{done.stderr[-2000:]}")
            own.append(Sample(*map(float, done.stdout.split())))
    return [Sample(*map(statistics.median, zip(*own[1:], strict=True))) for own in samples]
