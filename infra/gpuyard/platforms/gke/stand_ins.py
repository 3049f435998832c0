"""What Google offers in place of a pool that gets no node: other zones, GPUs, capacities and regions."""

import math
import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gpuyard.platforms.gke.catalog.hardware import find_gpu, find_machine, gpus
from gpuyard.platforms.gke.catalog.zones import default_zones, item_of
from gpuyard.stack.model.hardware import Gpu, Machine, region_of
from gpuyard.stack.model.plan import Draft, PoolPlan

_HINT = re.compile(r"(?:zonesAvailable|trying your request in the)\W{1,6}((?:[a-z]+-[a-z]+\d+-\w+[\s,]*)+)")
_CAPACITIES = ("queued", "on-demand", "spot")
"""Queued goes first, since Google then keeps the job's place in line."""
_OWN_KEYS = ("minNodes", "maxNodes", "reservation", "capacity", "fallback")
_NEXT_TO = {"northamerica": "us", "southamerica": "us", "me": "europe", "africa": "europe", "australia": "asia"}


@dataclass(frozen=True)
class StandIn:
    """A pool to add."""

    name: str
    keys: dict[str, Any]
    difference: str


def hinted_zones(text: str) -> list[str]:
    """Returns the zones in which Compute Engine's refusals say that it has the machine."""
    return sorted({zone for listed in _HINT.findall(text) for zone in listed.replace(",", " ").split()})


def gpu_memory(pool: PoolPlan) -> int | None:
    """Returns the gigabytes of one of a pool's GPUs, on any cluster, if the catalog knows that GPU."""
    gpu = pool.gpu or find_gpu(pool.gpu_type or "")
    return gpu.memory_gb if gpu else None


def shares_quota(one: PoolPlan, other: PoolPlan) -> bool:
    """Tells whether two pools surely draw on the same GPU quota."""
    kinds = [
        {each if each in ("on-demand", "reservation") else "" for each in pool.capacities} for pool in (one, other)
    ]
    return bool(one.gpu) and one.gpu is other.gpu and kinds[0] == kinds[1]


def in_other_zones(plan: Draft, pool: PoolPlan, taken: Sequence[PoolPlan], hinted: Sequence[str]) -> Iterator[StandIn]:
    """Yields the same pool in the region's other zones. A new pool, unlike an edit of `zones`, ends nobody's job."""
    if not (pool.machine and pool.gpu) or "reservation" in pool.capacities:
        return
    used = {zone for each in taken if each.machine_type == pool.machine_type for zone in each.zones}
    offered = plan.availability.offers.get(item_of(pool.machine, pool.gpu.name), [])
    for zones, note in ((hinted, ", where Google said that it has room"), (offered, "")):
        if zones := [zone for zone in zones if region_of(zone) == plan.cluster.region and zone not in used]:
            zones = zones[:1] if pool.compact or pool.fast_network else zones
            keys = _written(plan, pool, "minNodes", "maxNodes") | {"zones": zones}
            yield StandIn(f"{pool.key}-{zones[0].rpartition('-')[2]}", keys, f"in {', '.join(zones)}{note}")


def with_other_capacity(plan: Draft, pool: PoolPlan, taken: Sequence[PoolPlan]) -> Iterator[StandIn]:
    used = {capacity for each in taken if each.gpu is pool.gpu for capacity in each.capacities}
    for capacity in (each for each in _sold(pool.machine) if each not in used):
        keys = _written(plan, pool, *_OWN_KEYS, "compact") | {"capacity": capacity}
        yield StandIn(f"{pool.key}-{capacity}", keys, f"with {capacity} capacity")


def with_other_gpu(plan: Draft, pool: PoolPlan, taken: Sequence[PoolPlan], count: int) -> Iterator[StandIn]:
    """Yields pools with about the memory of `count` of this pool's GPUs, the most alike first.

    The GPUs that attach to N1 machines are too old to stand in for any other.
    """
    own = pool.gpu
    if not (own and pool.machine and (memory := own.memory_gb)):
        return

    def unlikeness(gpu: Gpu) -> float:
        ratio = math.log((gpu.memory_gb or 1) / memory)
        return ratio if ratio > 0 else -2 * ratio  # a smaller GPU may not hold the model

    for gpu in sorted(gpus().values(), key=unlikeness):
        sizes = sorted(gpu.counts(plan.cluster.kind == "autopilot"))
        is_older = bool(gpu.end_of_support or (gpu.n1_limits and not own.n1_limits))
        is_alike = memory / 2 <= (gpu.memory_gb or 0) <= memory * 2.5
        if is_older or not is_alike or not sizes or any(each.gpu is gpu for each in taken):
            continue
        needed = math.ceil(count * memory / (gpu.memory_gb or memory))
        per_node = next((each for each in sizes if each >= min(needed, 8)), sizes[-1])
        machine = find_machine(gpu.default_machines[per_node])
        if not machine or machine.arch != pool.machine.arch or per_node > 2 * needed:
            continue
        if (sold := _sold(machine)) and default_zones(item_of(machine, gpu.name), plan.cluster.region):
            capacity = next(each for each in (pool.spec.capacity, "on-demand", *sold) if each in sold)
            keys: dict[str, Any] = {"gpu": gpu.short_names[0], "gpusPerNode": per_node}
            keys |= {} if capacity == "on-demand" else {"capacity": capacity}
            yield StandIn(gpu.short_names[0], keys, f"with {gpu.short_names[0]} GPUs")


def other_regions(plan: Draft, pool: PoolPlan) -> list[str]:
    """Returns the regions that offer a pool's machine. Those whose names put them nearest come first."""
    if not (pool.machine and pool.gpu):
        return []
    home, zones = plan.cluster.region, plan.availability.offers.get(item_of(pool.machine, pool.gpu.name), [])

    def distance(region: str) -> tuple[bool, bool, int, str]:
        here, there = (_NEXT_TO.get(area := each.partition("-")[0], area) for each in (home, region))
        is_elsewhere = region.rstrip(string.digits) != home.rstrip(string.digits)
        return here != there, is_elsewhere, -sum(region_of(zone) == region for zone in zones), region

    return sorted({region_of(zone) for zone in zones} - {home}, key=distance)


def _sold(machine: Machine | None) -> list[str]:
    sold = machine.capacities if machine else ()
    return [each for each in _CAPACITIES if ("flex-start" if each == "queued" else each) in sold]


def _written(plan: Draft, pool: PoolPlan, *without: str) -> dict[str, Any]:
    return {key: value for key, value in plan.config.sections["pools"][pool.key].items() if key not in without}
