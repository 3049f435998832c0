"""What a plan costs at list prices: idle, at peak, per run and after a destroy.

Whatever bills by the hour is either counted or named as unknown. What bills by use is named in `Cost.by_use`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from gpuyard.agent.shares import share_of
from gpuyard.base.units import HOURS_PER_MONTH
from gpuyard.platforms.choice import platform_of
from gpuyard.stack.model.money import CostLine, Money, dearest, total
from gpuyard.stack.model.names import SYSTEM_POOL
from gpuyard.stack.model.plan import ClusterPlan, Draft, PodPlan, PoolPlan, WorkloadPlan
from gpuyard.stack.model.retention import keeps_registry
from gpuyard.stack.platform import Copies
from gpuyard.stack.resolve.packing import nodes_needed
from gpuyard.stack.resolve.pool_demand import all_pods_on, can_exceed
from gpuyard.stack.resolve.unpriced import patch_effects, patched, pod_patch_effects


@dataclass(frozen=True)
class RunCost:
    """One run on one pool. With no `timeLimit` it has only a cost per hour."""

    hourly: Money
    plain: Money | None = None
    slow: Money | None = None
    longest: Money | None = None

    def __str__(self) -> str:
        if not self.plain:
            return f"no limit, at {self.hourly} an hour" if self.hourly.known else "no limit"
        plain, slow = str(self.plain), str(self.longest)
        return plain if plain == slow else f"{plain} ({slow} with the slowest start and save)"

    def to_json(self) -> dict[str, Any]:
        return {
            "perHour": self.hourly.to_json(),
            "limited": bool(self.plain),
            "withSlowestStart": self.slow and self.slow.to_json(),
            "withSlowestSave": self.longest and self.longest.to_json(),
            "unknown": sorted((self.plain or self.hourly).unknown),
        }


@dataclass(frozen=True)
class Cost:
    lines: list[CostLine]
    """Per hour."""
    per_run: dict[str, Money]
    """For each job that has a `timeLimit`, and uses all of it on every attempt."""
    kept: dict[str, Money]
    """Per month, for what outlives a destroy."""
    per_slow_run: dict[str, Money] = field(default_factory=dict)
    """As `per_run`, if every attempt also holds its nodes for all of `startTimeout`. A budget admits a run by this."""
    per_run_hour: dict[str, Money] = field(default_factory=dict)
    """For every job, with or without a `timeLimit`."""
    by_use: list[str] = field(default_factory=list)
    """What bills by use, and so is in no figure."""
    per_longest_run: dict[str, Money] = field(default_factory=dict)
    """As `per_slow_run`, if every attempt then takes all of `gracePeriod` to save."""
    entries: dict[str, dict[str, RunCost]] = field(default_factory=dict)
    """For a job with several entries in `pool`: each, by its pool and size. The job's own figures are the dearest."""

    @property
    def idle(self) -> Money:
        return total(line.idle for line in self.lines)

    @property
    def peak(self) -> Money:
        return total(line.peak for line in self.lines)

    @property
    def unknown(self) -> list[str]:
        """All that an hour or a run leaves out."""
        return sorted(total([self.idle, self.peak, *self.per_run.values(), *self.per_run_hour.values()]).unknown)

    def run(self, key: str) -> str:
        """Words what one run of a job costs."""
        return str(self._run(key))

    def _run(self, key: str) -> RunCost:
        limited = (each.get(key) for each in (self.per_run, self.per_slow_run, self.per_longest_run))
        return RunCost(self.per_run_hour[key], *limited)

    def _entries_json(self, key: str) -> dict[str, Any]:
        entries = [
            {"on": place, "perRun": each.plain and each.plain.to_json(), **each.to_json()}
            for place, each in self.entries.get(key, {}).items()
        ]
        return {"entries": entries} if entries else {}

    def to_json(self) -> dict[str, Any]:
        kept = total(self.kept.values())
        return {
            "idlePerHour": self.idle.to_json(),
            "peakPerHour": self.peak.to_json(),
            "perRun": {name: amount.to_json() for name, amount in self.per_run.items()},
            "keptPerMonth": kept.to_json(),
            "lowerBound": bool(self.unknown),
            "unknown": self.unknown,
            "keptUnknown": sorted(kept.unknown),
            "notCounted": self.by_use,
            "lines": [
                {
                    "item": line.item,
                    "idlePerHour": line.idle.to_json(),
                    "peakPerHour": line.peak.to_json(),
                    "unknown": sorted(line.idle.unknown | line.peak.unknown),
                }
                for line in self.lines
            ],
            "runs": {key: self._run(key).to_json() | self._entries_json(key) for key in self.per_run_hour},
        }


def estimate(plan: Draft) -> Cost:
    platform = platform_of(plan.cluster)
    runs = {
        key: {_place(entry): _run_cost(plan, entry) for entry in workload.entries}
        for key, workload in plan.workloads.items()
        if workload.spec.as_run
    }

    def dearest_of(figure: Callable[[RunCost], Money | None]) -> dict[str, Money]:
        found = {key: list(filter(None, map(figure, entries.values()))) for key, entries in runs.items()}
        return {key: dearest(amounts) if amounts[1:] else amounts[0] for key, amounts in found.items() if amounts}

    own = [volume for volume in plan.volumes.values() if not volume.spec.existing]
    kept = {f"volume {volume.key}": platform.volume_per_month(plan, volume) for volume in own if volume.keep}
    for key, registry in plan.registries.items():
        if registry.spec.kind == "artifact-registry" and keeps_registry(registry.spec):
            kept[f"registry {key}"] = Money.of(None, f"the images in {key}")
    charts = [
        CostLine.steady(f"chart {key}", Money().without(f"what the chart {key} runs"))
        for key in plan.spec.declared("charts")
    ]
    lines = [*platform.own_costs(plan), *charts, *_pool_lines(plan), *_volume_lines(plan)]
    return Cost(
        lines,
        per_run=dearest_of(lambda each: each.plain),
        kept=kept,
        per_slow_run=dearest_of(lambda each: each.slow),
        per_run_hour=dearest_of(lambda each: each.hourly),
        by_use=platform.by_use(plan),
        per_longest_run=dearest_of(lambda each: each.longest),
        entries={key: entries for key, entries in runs.items() if len(entries) > 1},
    )


def _run_cost(plan: Draft, workload: WorkloadPlan) -> RunCost:
    hourly, spec = workload_per_hour(plan, workload), workload.spec.as_run
    if not spec or not (limit := spec.time_limit):
        return RunCost(hourly)
    attempts = _with_overruns(hourly, plan, workload).times((spec.retries + 1) / 3600)
    return RunCost(hourly, *(attempts.times(limit + more) for more in accumulate((0, spec.start_timeout, spec.grace))))


def _place(entry: WorkloadPlan) -> str:
    """Names an entry by its pool and its size there, since one pool can be listed with several sizes."""
    pods = [pod for pod in entry.pods if pod.pool.key == entry.spec.pool]
    sizes = (f"{pod.replicas} x {pod.gpus} GPU{'s' * (pod.gpus != 1)}" for pod in pods)
    return f"{entry.spec.pool} ({' + '.join(sizes)})"


def pods_per_hour(cluster: ClusterPlan, pool: PoolPlan, pods: Copies, min_nodes: int = 0) -> Money:
    """Returns the hourly cost of the nodes that hold these pods, or of `min_nodes` if that is more."""
    return platform_of(cluster).pods_per_hour(cluster, pool, [(pod, count) for pod, count in pods if count], min_nodes)


def share_per_hour(cluster: ClusterPlan, pool: PoolPlan, pods: Copies) -> Money:
    """Returns the hourly cost of the part of their nodes that these pods ask for."""
    whole, nodes = pods_per_hour(cluster, pool, pods), nodes_needed(pool, pods)
    if not nodes or (cluster.sizes_nodes and not pool.gpus):  # there each pod is billed by itself
        return whole
    room = pool.slots, pool.pod_limit.cpu or 0, pool.pod_limit.memory or 0
    asked = sum(share_of((pod.gpus, pod.total.cpu, pod.total.memory), room) * count for pod, count in pods)
    return whole.times(min(asked / nodes, 1))


def workload_per_hour(plan: Draft, workload: WorkloadPlan, shared: bool = False) -> Money:
    """Returns the hourly cost of the nodes that a workload takes when it has them to itself, which a budget counts.

    With `shared` it is the cost of its part of them, which a run is charged.
    A job on a standing Ray cluster can take that whole cluster, at its largest.
    """
    home = plan.workloads.get(workload.ray_cluster or "") if workload.ends else None
    by_pool = _by_pool([*workload.pods, *(home.pods if home else ())])
    priced = share_per_hour if shared else pods_per_hour
    nodes = total(priced(plan.cluster, pool, [(p, p.replicas) for p in pods]) for pool, pods in by_pool)
    return patched(nodes, ("cluster",), plan.cluster.spec.patch)  # such as confidential nodes


def restarts_of(plan: Draft, key: str) -> str:
    """Names the attempts that preemptions add to a job. Each gets the whole `timeLimit`, and uses no retry."""
    bounded = plan.spec.budget and plan.spec.budget.max_per_run
    return f"the restarts of {key} after a preemption" + (" (until budget.maxPerRun is spent)" if bounded else "")


def _with_overruns(amount: Money, plan: Draft, workload: WorkloadPlan) -> Money:
    """Names in an amount what can make a job run for longer than its `timeLimit` and `retries` say."""
    for pod in workload.pods:
        amount = amount.unbounded(*pod_patch_effects(pod, timed=True))
        if "spot" in pod.pool.capacities:
            amount = amount.without(restarts_of(plan, workload.key))
    return amount


def _by_pool(pods: Iterable[PodPlan]) -> list[tuple[PoolPlan, list[PodPlan]]]:
    groups: dict[str, tuple[PoolPlan, list[PodPlan]]] = {}
    for pod in pods:
        groups.setdefault(pod.pool.key, (pod.pool, []))[1].append(pod)
    return list(groups.values())


def _pool_lines(plan: Draft) -> Iterator[CostLine]:
    cluster = plan.cluster
    used = {pool.key: pool for pool, _ in _by_pool(pod for _, pod in plan.pods())}
    standing = {id(pod) for workload, pod in plan.pods() if not workload.ends and not workload.spec.stops_when_idle}
    for key in dict.fromkeys([*plan.pools, *used]):
        pool = plan.pools.get(key) or used[key]
        pods = [pod for _, pod in all_pods_on(plan, pool)]
        always = [(pod, pod.min_replicas) for pod in pods if id(pod) in standing]
        idle = pods_per_hour(cluster, pool, always, pool.spec.min_nodes)
        if pool.spec.reservation and (pool.spec.fallback or pool.spec.min_nodes < pool.max_nodes):
            idle = idle.without(f"the unused part of the reservation {pool.spec.reservation.name}")
        effects = patch_effects(pool.path, pool.spec.patch)  # it can keep nodes in a pool that would be empty
        yield CostLine(f"pool {key}", idle.without(*effects), _peak(plan, pool, pods))


def _peak(plan: Draft, pool: PoolPlan, pods: list[PodPlan]) -> Money:
    cluster, everything = plan.cluster, [(pod, pod.replicas) for pod in pods]
    if not cluster.makes_pools:
        return pods_per_hour(cluster, pool, everything, pool.max_nodes)
    # Only submitted runs and charts can fill a CPU pool with pods that the plan does not list.
    if pool.built_in and pool.key != SYSTEM_POOL and not (plan.spec.takes_runs or plan.spec.declared("charts")):
        return pods_per_hour(cluster, pool, everything)
    if can_exceed(plan, pool):  # the rule against that is ignored, so each capacity's node pool can fill up
        return total(pods_per_hour(cluster, _only(pool, each), [], pool.max_nodes) for each in pool.capacities)
    return pods_per_hour(cluster, pool, [], pool.max_nodes)


def _only(pool: PoolPlan, capacity: str) -> PoolPlan:
    return replace(pool, spec=pool.spec.model_copy(update={"capacity": capacity, "fallback": []}))


def _volume_lines(plan: Draft) -> Iterator[CostLine]:
    for volume in (each for each in plan.volumes.values() if not each.spec.existing):
        if not volume.traits.object_store:
            yield CostLine.steady(
                f"volume {volume.key}",
                platform_of(plan.cluster).volume_per_month(plan, volume).times(1 / HOURS_PER_MONTH),
            )
        elif effects := patch_effects(("volumes", volume.key), volume.spec.patch):
            yield CostLine.steady(f"volume {volume.key}", Money().without(*effects))
