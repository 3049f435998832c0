"""The kinds of disk behind GKE's storage classes, and which machines can attach each."""

from gpuyard.stack.model.hardware import Machine

BALANCED, HYPERDISK = "pd-balanced", "hyperdisk-balanced"
DISK_CLASSES = {"standard-rwo": BALANCED, "premium-rwo": "pd-ssd", "standard": "pd-standard"}
"""GKE's classes with one kind of disk. The first is the default."""
DYNAMIC_CLASS = "dynamic-rwo"
"""GKE's class that makes a Hyperdisk if the first node to mount it can attach one, and else a balanced disk."""
DYNAMIC = "dynamic"
"""The driver's type for such a disk."""
FILESTORE_CLASSES = ("standard-rwx", "premium-rwx", "zonal-rwx", "enterprise-rwx", "enterprise-multishare-rwx")
SMALLEST_HYPERDISK_GIB, LARGEST_DISK_GIB = 4, 65536

DOUBTFUL_HYPERDISK = ("a2", "n2d")
"""That these attach a Hyperdisk rests on one source, the table in GKE's autoscaler."""

_BOTH_GENERATIONS = (*DOUBTFUL_HYPERDISK, "a3", "c3", "c3d", "h3", "m1", "m2", "m3", "z3")
_CANNOT_ATTACH = {"pd-standard": ("a3", "c3", "c3d", "h3", "z3"), "pd-ssd": ("h3",)}
FREE_IOPS, FREE_MIBPS = 3000, 140
"""What the price of a Hyperdisk's capacity includes."""


def attaches(machine: Machine | None, disk: str) -> bool:
    """Tells whether a machine can attach this kind of disk. One that the catalog does not know is taken to."""
    if not machine or disk == DYNAMIC:
        return True
    family = machine.family
    if machine.boot_disk == HYPERDISK:
        return disk == HYPERDISK
    return family in _BOTH_GENERATIONS if disk == HYPERDISK else family not in _CANNOT_ATTACH.get(disk, ())


def hyperdisk_performance(gib: int) -> tuple[int, int]:
    """Returns the IOPS and the MiB/s that Google provisions, and bills, for a Hyperdisk of more than 6 GiB."""
    return min(FREE_IOPS + 6 * gib, 160_000), min(FREE_MIBPS + 3 * gib // 2, 2400)
