"""What a GKE node can give to pods, by the formula that GKE's cluster autoscaler uses."""

from functools import cache
from itertools import pairwise

from gpuyard.base.units import GIB, MIB, Resources
from gpuyard.platforms.gke.catalog.tables import rows
from gpuyard.stack.model.hardware import Machine

SYSTEM_LOAD = Resources(500, 512 * MIB)
"""The least that GKE's DaemonSets request on a node. A pod that needs this much of allocatable is never placed."""
HEADROOM = Resources(1000, 2 * GIB)
"""Enough for the DaemonSets of any cluster that has been seen. Derived pod sizes leave this free."""

_CPU_BRACKETS = ((0, 0.06), (1000, 0.01), (2000, 0.005), (4000, 0.0025))
# Google's documentation gives these steps in GiB. The autoscaler, and real nodes, use thousands of MiB.
_MEMORY_BRACKETS = ((0, 0.25), (4000, 0.2), (8000, 0.1), (16000, 0.06), (128000, 0.02))
_MAX_PODS = 110


@cache
def allocatable(
    machine: Machine, disk_gib: int = 100, ssds: int = 0, streaming: bool = False, from_1_37: bool = False
) -> Resources:
    """Returns what a node can give to pods. `from_1_37`: pools created on GKE 1.37 or later reserve less."""
    cpu_reserved = 1060 if machine.shared_core else _marginal(machine.cpus * 1000, _CPU_BRACKETS)
    mib = machine.memory // MIB
    reserved_mib = _marginal(mib, _MEMORY_BRACKETS) if mib > 1000 else 255
    streaming_mib = int(reserved_mib * 0.04) if streaming else 0
    if from_1_37:
        cpu_reserved = cpu_reserved if machine.shared_core else min(cpu_reserved, 1000)
        reserved_mib = min(reserved_mib, 15 * _MAX_PODS + 500)
    memory = machine.memory - _os_share("memory", machine.arch, machine.memory)
    memory -= (reserved_mib + streaming_mib + 100) * MIB
    if ssds:
        capacity, reserved_gib = ssds * machine.ssd_gib * GIB, min(25 + 25 * ssds, 100)
    else:
        capacity = disk_gib * GIB - _os_share("disk", machine.arch, disk_gib * GIB)
        reserved_gib = min(disk_gib // 2, 6 + int(0.35 * disk_gib), 100)
    return Resources(machine.cpus * 1000 - cpu_reserved, memory, max(int(0.9 * capacity) - reserved_gib * GIB, 0))


def _marginal(amount: int, brackets: tuple[tuple[int, float], ...]) -> int:
    steps = pairwise((*brackets, (amount, 0.0)))
    return sum(int(rate * (min(amount, end) - start)) for (start, rate), (end, _) in steps if amount > start)


@cache
def _measured(resource: str, arch: str) -> list[tuple[int, int]]:
    table = rows("os-reserved", resource)
    return [(int(row["physical_bytes"]), int(row["reserved_bytes"])) for row in table if row["arch"] == arch]


def _os_share(resource: str, arch: str, physical: int) -> int:
    """Returns what the operating system takes, by interpolating between the two nearest measurements."""
    segments = list(pairwise(_measured(resource, arch)))
    (x0, y0), (x1, y1) = next((segment for segment in segments if physical <= segment[1][0]), segments[-1])
    return y0 + (y1 - y0) * (physical - x0) // (x1 - x0)
