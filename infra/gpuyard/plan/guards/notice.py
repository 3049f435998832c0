"""What a guard has to say about an update."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Notice:
    text: str
    stops: Literal["nothing", "update", "preview and update"] = "nothing"
    """What it refuses. Otherwise it is a warning."""


def refusal(text: str) -> Notice:
    return Notice(text, "preview and update")
