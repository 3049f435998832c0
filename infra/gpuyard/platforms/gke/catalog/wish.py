"""A number of GPUs as the machines that Google would be asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.platforms.gke.catalog.browse import zones_in
from gpuyard.platforms.gke.catalog.hardware import find_machine
from gpuyard.platforms.gke.catalog.prices import node_per_hour
from gpuyard.platforms.gke.catalog.zones import item_of
from gpuyard.stack.model.hardware import Availability, Gpu, Machine, region_of
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.resolve.packing import nodes_needed


@dataclass(frozen=True)
class Wish:
    gpu: Gpu
    machine: Machine
    per_node: int
    nodes: int

    @property
    def gpus(self) -> int:
        return self.per_node * self.nodes

    def price(self, region: str, capacity: str) -> float | None:
        """Returns the catalog's hourly price of one node."""
        sold = capacity in self.machine.capacities
        return node_per_hour(self.machine, self.gpu.name, self.per_node, region, capacity) if sold else None

    def zones(self, known: Availability, places: Sequence[str], max_price: float | None) -> list[str]:
        """Returns the zones among these places that offer the machine. Raises GpuyardError if there is none."""
        offered = known.offered(item_of(self.machine, self.gpu.name))
        wanted = zones_in(places, known) if places else set(offered)
        if not (zones := [zone for zone in offered if zone in wanted]):
            raise GpuyardError(
                f"The catalog has no {self.machine.name} with {self.gpu.short_names[0]} in "
                f"{listing(places) if places else 'any zone'}.",
                f"Choose with --region among: {listing(sorted(set(map(region_of, offered))))}.",
            )
        if max_price is not None and not (zones := [zone for zone in zones if self._cheapest(zone) <= max_price]):
            raise GpuyardError(
                f"No {self.machine.name} there costs ${max_price:g} an hour or less.", "Raise --max-price."
            )
        return zones

    def _cheapest(self, zone: str) -> float:
        return min(self.price(region_of(zone), each) or math.inf for each in ("on-demand", "spot"))


def wish_for(gpu: Gpu, count: int | None, plan: Draft | None) -> Wish:
    """Chooses the machine of the stack's pool that has this GPU, or else the fewest nodes that hold the count.

    With no count, the wish is for the largest workload on such a pool, or else for one node.
    """
    wishes = []
    for pool in plan.own_pools() if plan else ():
        if plan and pool.gpu is gpu and pool.machine and pool.valid:
            pods = ([(pod, pod.replicas) for pod in each.pods if pod.pool.key == pool.key] for each in plan.entries())
            wishes.append(Wish(gpu, pool.machine, pool.gpus, max([1, *(nodes_needed(pool, each) for each in pods)])))
    if own := max(wishes, key=lambda each: each.gpus, default=None):
        return Wish(gpu, own.machine, own.per_node, math.ceil(count / own.per_node)) if count else own
    count, sizes = count or 1, sorted(gpu.default_machines)
    per_node = max((each for each in sizes if count % each == 0), default=sizes[0])
    machine = find_machine(gpu.default_machines[per_node])
    assert machine
    return Wish(gpu, machine, per_node, math.ceil(count / per_node))
