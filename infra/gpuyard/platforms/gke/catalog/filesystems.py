"""The sizes that Filestore and Managed Lustre come in, in GiB."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SizeRange:
    smallest: int
    largest: int
    step: int


TIERS: dict[str, dict[str, tuple[SizeRange, ...]]] = {
    "filestore": {
        "basic-hdd": (SizeRange(1024, 65433, 1),),
        "basic-ssd": (SizeRange(2560, 65433, 1),),
        "zonal": (SizeRange(1024, 9984, 256), SizeRange(10240, 102400, 2560)),
        "regional": (SizeRange(1024, 10239, 1), SizeRange(10240, 102400, 2560)),
    },
    "lustre": {
        f"mbps-{speed}": (SizeRange(step, 7_632_000, step),)
        for speed, step in ((1000, 9000), (500, 18000), (250, 36000), (125, 72000))
    },
}
"""By kind and tier. The first tier of each kind is its default."""
SMALL_REGIONAL = SizeRange(100, 1023, 1)
"""Filestore's CSI driver allows these sizes too, and Cluster Toolkit does not."""


def next_valid(ranges: tuple[SizeRange, ...], gib: int) -> int:
    """Returns the smallest valid size that holds `gib`, or else the largest that there is."""
    for each in ranges:
        rounded = each.smallest + max(-((each.smallest - gib) // each.step), 0) * each.step
        if rounded <= each.largest:
            return rounded
    return ranges[-1].largest
