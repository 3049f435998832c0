"""What a pod costs. Pods that share a node share its price."""

# ruff: noqa: UP045
# Python 3.9 must be able to evaluate the fields' types.
from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Optional

from gpuyard.agent.quantities import quantity, requested

if TYPE_CHECKING:
    from gpuyard.agent.api import Object

_GIB, _GPU = 2**30, "nvidia.com/gpu"


@dataclass(frozen=True)
class Price:
    per_hour: float
    unpriced: list[str]
    """What that leaves out."""


@dataclass(frozen=True)
class PoolRate:
    """One node of a pool. An amount that is zero is not known, and is read from the node."""

    selector: dict[str, str]
    resource: str
    gpus: int
    slots: int
    """The GPUs that it advertises: more than `gpus` when they are shared."""
    cores: float
    gib: float
    price: Price


@dataclass(frozen=True)
class Rates:
    pools: list[PoolRate]
    per_core: Optional[Price] = None
    per_gib: Optional[Price] = None
    """With `per_core`, set where a pod without GPUs is billed by itself."""


def share_of(asked: tuple[float, float, float], room: tuple[float, float, float]) -> float:
    """Returns a pod's part of its node. Both have GPUs, CPU and memory, with zero for what is not known.

    GPUs decide, since they are most of the price. A pod without any pays half by its CPU and half by its memory.
    """
    if asked[0] and room[0]:
        return min(asked[0] / room[0], 1)
    parts = [min(asked[index] / room[index], 1) for index in (1, 2) if room[index]]
    return sum(parts) / len(parts) if parts else 1


def asked_by(pod: Object, rates: Rates) -> tuple[float, float, float]:
    """Returns the GPUs, cores and GiB that the scheduler has set aside for a pod."""
    gpus = sum(requested(pod["spec"], name) for name in {_GPU, *(each.resource for each in rates.pools)})
    return gpus, requested(pod["spec"], "cpu"), requested(pod["spec"], "memory") / _GIB


def charge(pod: Object, node: Object, rates: Rates) -> tuple[float, Price]:
    """Returns the whole GPUs that a pod holds, and its price. `node` is empty if that has gone."""
    gpus, cores, gib = asked = asked_by(pod, rates)
    if not gpus and rates.per_core and rates.per_gib:
        return 0, Price(cores * rates.per_core.per_hour + gib * rates.per_gib.per_hour, rates.per_core.unpriced)
    labels = (pod["spec"].get("nodeSelector") or {}) | (node.get("metadata", {}).get("labels") or {})
    pools = [each for each in rates.pools if each.selector.items() <= labels.items()]
    pools = [each for each in pools if each.selector or bool(each.slots) == bool(gpus)]
    if not (pool := max(pools, key=lambda each: len(each.selector), default=None)):
        return gpus, Price(0, ["nodes that are in no pool"])
    has = node.get("status", {}).get("allocatable", {})
    room = pool.slots, pool.cores or quantity(has.get("cpu", "0")), pool.gib or quantity(has.get("memory", "0")) / _GIB
    price = Price(pool.price.per_hour * share_of(asked, room), pool.price.unpriced)
    return gpus * pool.gpus / pool.slots if pool.slots else gpus, price
