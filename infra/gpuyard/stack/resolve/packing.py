"""How many nodes a set of pods takes."""

from collections.abc import Iterable

from gpuyard.base.units import Resources
from gpuyard.stack.model.plan import PodPlan, PoolPlan

_MAX_PODS = 100
"""Of GKE's 110 per node, some are the system's."""


def nodes_needed(pool: PoolPlan, pods: Iterable[tuple[PodPlan, int]]) -> int:
    """Counts the nodes that pods need, by first fit with the largest first.

    Each pod comes with its number of copies.
    """
    whole = (pool.slots, *pool.pod_limit.or_else(Resources()).amounts, _MAX_PODS)
    copies: dict[tuple[int, ...], int] = {}
    for pod, count in pods:
        # An unknown limit is zero and so binds nothing; a pod that is too large counts as a whole node.
        need = tuple(map(min, (pod.gpus, *pod.total.amounts, 1), whole))
        copies[need] = copies.get(need, 0) + count
    nodes: list[tuple[tuple[int, ...], int]] = []
    """What is free on a node, and how many nodes are alike."""
    for need, left in sorted(copies.items(), reverse=True):
        packed = []
        for free, alike in [*nodes, (whole, left)]:
            each = min(have // want for have, want in zip(free, need, strict=True) if want)
            full = min(alike, left // each) if each else 0
            rest = left - full * each if each and full < alike else 0
            left -= full * each + rest
            for taken, count in ((each, full), (rest, int(rest > 0)), (0, alike - full - (rest > 0))):
                remaining = tuple(have - taken * want for have, want in zip(free, need, strict=True))
                if count and remaining != whole:
                    packed.append((remaining, count))
        nodes = packed
    return sum(count for _, count in nodes)
