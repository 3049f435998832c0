"""Which GPU is where, in which shapes, at what price."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing, nearest
from gpuyard.platforms.gke.catalog.hardware import find_gpu, find_machine, gpu_machines, gpus
from gpuyard.platforms.gke.catalog.prices import node_per_hour
from gpuyard.platforms.gke.catalog.zones import item_of
from gpuyard.stack.model.hardware import Availability, Gpu, Machine, region_of


@dataclass(frozen=True)
class Offer:
    gpu: Gpu
    gpus: int
    machine: Machine
    region: str
    zones: list[str]
    per_hour: float | None
    spot_per_hour: float | None


def offers(gpu: Gpu, known: Availability) -> Iterator[Offer]:
    """Yields an offer for each shape in each region. A GPU that attaches to N1 is shown on its default machines."""
    shapes = [(machine.gpus, machine) for machine in gpu_machines().values() if machine.gpu == gpu.name]
    defaults = [(count, machine) for count, name in gpu.default_machines.items() if (machine := find_machine(name))]
    for count, machine in shapes or defaults:
        item = item_of(machine, gpu.name)
        for region in sorted({region_of(zone) for zone in known.offered(item)}):
            on_demand, spot = (
                node_per_hour(machine, gpu.name, count, region, way) if way in machine.capacities else None
                for way in ("on-demand", "spot")
            )
            yield Offer(gpu, count, machine, region, known.offered(item, region), on_demand, spot)


def search(known: Availability, gpu: str | None, places: Sequence[str], max_price: float | None) -> list[Offer]:
    """Returns the offers that match, cheapest first. Each place is a region or zone, or the start of one."""
    found = [offer for each in _chosen(gpu) for offer in offers(each, known)]
    if places:
        wanted = zones_in(places, known)
        found = [replace(each, zones=zones) for each in found if (zones := [z for z in each.zones if z in wanted])]
    return sorted((offer for offer in found if max_price is None or _cheapest(offer) <= max_price), key=_cheapest)


def _chosen(name: str | None) -> list[Gpu]:
    if name is None:
        return list(gpus().values())
    return [gpu_named(name)]


def gpu_named(name: str) -> Gpu:
    if gpu := find_gpu(name):
        return gpu
    raise GpuyardError(
        f"The catalog has no GPU {name}. It has {listing((g.short_names[0] for g in _chosen(None)), 'and')}."
    )


def zones_in(places: Sequence[str], known: Availability) -> set[str]:
    every = {zone for table in (known.regions, known.offers, known.disputed) for own in table.values() for zone in own}
    found: set[str] = set()
    for place in (each.strip().lower() for each in places):
        inside = {z for z in every if (region_of(z) == place if place in known.regions else z.startswith(place))}
        if not inside:
            meant = nearest(place, known.regions)
            raise GpuyardError(f"The catalog has no region {place}." + (f" Did you mean {meant}?" if meant else ""))
        found |= inside
    return found


def _cheapest(offer: Offer) -> float:
    return min(offer.per_hour or math.inf, offer.spot_per_hour or math.inf)
