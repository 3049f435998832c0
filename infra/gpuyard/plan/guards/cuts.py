"""Finds where an update lowers the most that one job can get: a quota, what a team can borrow, or a pool's size."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpuyard.agent.quantities import quantity
from gpuyard.base.units import amount
from gpuyard.stack.manifests import Manifest, queues, team_queues
from gpuyard.stack.model.plan import Draft, PoolPlan
from gpuyard.stack.model.state import StackState

_UNITS = {"cpu": "cores", "pods": "pods", "nvidia.com/gpu": "GPUs"}


@dataclass(frozen=True)
class Demand:
    """What must be free at once for a job to start."""

    queue: str | None
    """The name of its LocalQueue."""
    amounts: Mapping[str, float]
    selectors: Sequence[Mapping[str, str]]

    def is_on(self, pool: PoolPlan) -> bool:
        return any(pool.node_selector.items() <= each.items() for each in self.selectors)


@dataclass(frozen=True)
class Cut:
    thing: str
    """The queue or the pool, written as a key of `Provisions`."""
    place: tuple[str, str] | PoolPlan
    """For a queue: the namespace and the name of its LocalQueue."""
    resource: str
    before: float
    after: float

    def strands(self, namespace: str, demand: Demand) -> bool:
        """Tells whether a job could start before, and never would afterwards."""
        if isinstance(self.place, PoolPlan):
            is_there = demand.is_on(self.place)
        else:
            is_there = self.place == (namespace, demand.queue or team_queues.CPU_QUEUE)
        return is_there and self.after < demand.amounts.get(self.resource, 0) <= self.before

    def in_words(self, count: float) -> str:
        if self.resource in ("memory", "ephemeral-storage"):
            return f"{amount(int(count))} of {self.resource}"
        return f"{count:g} {_UNITS.get(self.resource, f'of {self.resource}')}"


def queue_cuts(state: StackState, plan: Draft) -> Iterator[Cut]:
    """Compares Kueue's objects in the state with those that the plan has."""
    api, prefix = f"kubernetes:{queues.API}", plan.cluster.names.prefix
    before = _ceilings([dict(each.inputs) for each in state.of_type(f"{api}:ClusterQueue")])
    after = _ceilings(list(_cluster_queues(plan))) if before else {}
    for local in state.of_type(f"{api}:LocalQueue"):
        name, place = local.inputs["spec"]["clusterQueue"], (local.metadata["namespace"], local.physical_name)
        for resource, most in before.get(name, {}).items():
            if (now := after.get(name, {}).get(resource, 0)) < most:
                yield Cut(f"queue {name.removeprefix(f'{prefix}.')}", place, resource, most, now)


def pool_cuts(old: Draft, new: Draft) -> Iterator[Cut]:
    for key, pool in old.pools.items() if old.cluster.makes_pools else ():
        if (now := new.pools.get(key)) and (left := now.max_nodes * now.slots) < pool.max_nodes * pool.slots:
            yield Cut(f"pool {key}", pool, pool.spec.gpu_resource, pool.max_nodes * pool.slots, left)


def _cluster_queues(plan: Draft) -> Iterator[Manifest]:
    yield from (team_queues.gpu_queue(plan, queue) for queue in plan.queues.values())
    for team in plan.teams.values():
        yield from (quota for quota, _ in team_queues.other_queues(plan, team).values())


def _ceilings(bodies: list[Manifest]) -> dict[str, dict[str, float]]:
    """Returns the most that each ClusterQueue can give of each resource, with all that it may borrow."""
    quotas = [
        (body["metadata"]["name"], body["spec"].get("cohortName"), each)
        for body in bodies
        for group in body["spec"]["resourceGroups"]
        for each in group["flavors"][0]["resources"]
    ]
    shared: dict[tuple[str, str], float] = {}
    for _, cohort, each in quotas:
        shared[cohort, each["name"]] = shared.get((cohort, each["name"]), 0) + quantity(each["nominalQuota"])
    found: dict[str, dict[str, float]] = {}
    for name, cohort, each in quotas:
        borrows = cohort and "borrowingLimit" not in each
        most = shared[cohort, each["name"]] if borrows else quantity(each["nominalQuota"])
        found.setdefault(name, {})[each["name"]] = most
    return found
