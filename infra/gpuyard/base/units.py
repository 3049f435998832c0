"""Sizes in bytes, CPU in millicores and durations in seconds, written as a stack file would."""

import time
from dataclasses import dataclass

MIB = 2**20
GIB = 2**30
TIB = 2**40
HOURS_PER_MONTH = 730


@dataclass(frozen=True, order=True)
class Resources:
    """Millicores, bytes of memory and bytes of ephemeral storage."""

    cpu: int = 0
    memory: int = 0
    disk: int = 0

    @property
    def amounts(self) -> tuple[int, int, int]:
        return self.cpu, self.memory, self.disk

    def plus(self, other: "Resources") -> "Resources":
        return Resources(self.cpu + other.cpu, self.memory + other.memory, self.disk + other.disk)

    def minus(self, other: "Resources") -> "Resources":
        return Resources(self.cpu - other.cpu, self.memory - other.memory, self.disk - other.disk)

    def within(self, other: "Resources") -> bool:
        return self.cpu <= other.cpu and self.memory <= other.memory and self.disk <= other.disk

    def quantities(self) -> dict[str, str]:
        """Returns the amounts as Kubernetes requests, leaving out a zero."""
        named = {"cpu": cores(self.cpu), "memory": size(self.memory), "ephemeral-storage": size(self.disk)}
        return {name: text for name, text in named.items() if text != "0"}


@dataclass(frozen=True)
class Limits:
    """Upper bounds on `Resources`. None means that the bound is not known."""

    cpu: int | None = None
    memory: int | None = None
    disk: int | None = None

    @property
    def amounts(self) -> tuple[int | None, int | None, int | None]:
        return self.cpu, self.memory, self.disk

    def allows(self, wanted: Resources) -> bool:
        return all(most is None or each <= most for each, most in zip(wanted.amounts, self.amounts, strict=True))

    def or_else(self, default: Resources) -> Resources:
        """Returns the bounds, taking each unknown one from `default`."""
        pairs = zip(self.amounts, default.amounts, strict=True)
        return Resources(*(other if most is None else most for most, other in pairs))


def size(count: int) -> str:
    """Writes bytes as a Kubernetes quantity, in the form that the API server stores and a refresh returns."""
    for suffix, unit in (
        ("Ti", TIB),
        ("Gi", GIB),
        ("Mi", MIB),
        ("T", 10**12),
        ("G", 10**9),
        ("M", 10**6),
        ("Ki", 1024),
    ):
        if count and count % unit == 0:
            return f"{count // unit}{suffix}"
    return str(count)


def round_down(count: int) -> int:
    """Rounds bytes down to whole GiB, or to whole MiB for small sizes."""
    return max(count - count % (GIB if count >= 4 * GIB else MIB), 0)


def cores(millicores: int) -> str:
    return f"{millicores}m" if millicores % 1000 else str(millicores // 1000)


def duration(seconds: float) -> str:
    parts, rest = [], round(seconds)
    for suffix, unit in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, rest = divmod(rest, unit)
        if count:
            parts.append(f"{count}{suffix}")
    return "".join(parts) or "0s"


def amount(count: int) -> str:
    """Returns a number of bytes as people read it, such as 17.4 MB."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def stamp(seconds: float | None) -> str | None:
    """Writes a moment as Kubernetes does. One that has not come, which is None or 0, stays None."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)) if seconds else None
