"""GKE's versions: when each channel offers them, and how to compare them."""

import re
from dataclasses import dataclass
from datetime import date
from functools import cache

from gpuyard.platforms.gke.catalog.tables import rows

SCHEDULE_DATE = date(2026, 10, 15)
"""When Google last updated the schedule that the table is from. Later dates in it are Google's estimates."""
CHANNELS = ("rapid", "regular", "stable", "extended")


@dataclass(frozen=True)
class Minor:
    name: str
    arrives: dict[str, date]
    """By channel."""
    standard_end: date
    extended_end: date

    def leaves(self, channel: str) -> date:
        return self.extended_end if channel == "extended" else self.standard_end

    def is_offered(self, channel: str, day: date) -> bool:
        return self.arrives[channel] <= day <= self.leaves(channel)


@cache
def minors() -> dict[int, Minor]:
    """Returns the schedule, oldest first, by the second number of each version."""
    return {
        numbers(row["minor"])[1]: Minor(
            row["minor"],
            {channel: date.fromisoformat(row[channel]) for channel in CHANNELS},
            date.fromisoformat(row["standard_end"]),
            date.fromisoformat(row["extended_end"]),
        )
        for row in rows("gke-versions")
    }


def numbers(version: str) -> tuple[int, ...]:
    """Returns (1, 35, 2, 1485000) for `1.35.2-gke.1485000`."""
    return tuple(int(digits[:12]) for digits in re.findall(r"\d+", version))


def floor_missed(version: str, floors: tuple[str, ...]) -> str | None:
    """Returns the floor that a version is below. `floors` has one for each minor version that needs its own.

    A short version stands for its newest patch, as it does to GKE.
    """
    have = numbers(version)
    floor = next((each for each in floors if numbers(each)[:2] >= have[:2]), None)
    return floor if floor and have < numbers(floor)[: len(have)] else None
