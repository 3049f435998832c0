"""What a vendor's tool printed on a member, and what is read from it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuyard.access.fanout.member import Result

NONE = "none"
UNKNOWN = "unknown"
NOT_INSTALLED = 127
"""The exit code of a tool that the member does not have, as a shell has it."""
TIMED_OUT = 124


@dataclass
class Reading:
    facts: dict[str, str] = field(default_factory=dict)
    """What should be the same on all members."""
    problems: list[str] = field(default_factory=list)


def tally(values: Iterable[str]) -> str:
    """Counts equal values: `7 x OK, 1 x Warning`. The order of the values makes no difference."""
    counts = sorted(Counter(values).items(), key=lambda each: (-each[1], each[0]))
    return ", ".join(f"{count} x {value}" for value, count in counts) or NONE


def failure(tool: str, result: Result) -> str:
    """Says why a tool's answer is of no use, in the tool's own last words."""
    if result.code == TIMED_OUT:
        return f"{tool} did not answer in time"
    said = " ".join(" ".join(result.output.strip().splitlines()[-2:]).split())[:300] or "no output"
    return f"{tool} failed: {said}" if result.code else f"{tool} printed what gpuyard cannot read: {said}"
