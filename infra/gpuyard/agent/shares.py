"""How pods that share a node share its price."""

from __future__ import annotations


def share_of(asked: tuple[float, float, float], room: tuple[float, float, float]) -> float:
    """Returns a pod's part of its node. Both have GPUs, CPU and memory, with zero for what is not known.

    GPUs decide, since they are most of the price. A pod without any pays half by its CPU and half by its memory.
    """
    if asked[0] and room[0]:
        return min(asked[0] / room[0], 1)
    parts = [min(asked[index] / room[index], 1) for index in (1, 2) if room[index]]
    return sum(parts) / len(parts) if parts else 1
