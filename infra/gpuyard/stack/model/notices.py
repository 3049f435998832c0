"""What a guard has to say about an update."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Place = dict[str, str]
"""The keys that say which cluster a stack is on, each with its value."""
COPY_IT = "To move the data, add a second volume with the new keys, run pulumi up, and copy it there with gpuyard cp."


@dataclass(frozen=True)
class Notice:
    text: str
    stops: Literal["nothing", "update", "preview and update"] = "nothing"
    """What it refuses. Otherwise it is a warning."""


def refusal(text: str) -> Notice:
    return Notice(text, "preview and update")


@dataclass(frozen=True)
class Move:
    key: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.key} was {self.before}, and is now {self.after}"


def moves_between(wanted: Place, deployed: Iterable[Place]) -> list[Move]:
    """Returns the keys that differ in the first of `deployed` that has any."""
    for known in deployed:
        # A value that is encrypted in the state is empty here, and so is one that the other kind of cluster lacks.
        if found := [Move(key, was, wanted[key]) for key, was in known.items() if was and wanted.get(key, was) != was]:
            return found
    return []


def start_empty(path: str, stack: str) -> str:
    return f"To start with an empty one, give {path} another `name`; gpuyard kept -s {stack} then lists the old one."
