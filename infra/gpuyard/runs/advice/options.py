"""The pools and regions that a waiting job could be given, each as an edit that passes `check`."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from gpuyard.base.findings import Edit
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import listing
from gpuyard.plan.cost import workload_per_hour
from gpuyard.platforms.gke import stand_ins
from gpuyard.runs.advice.trial import Trial, keys_of
from gpuyard.stack.model.money import Money
from gpuyard.stack.model.plan import Draft, PodPlan, PoolPlan, WorkloadPlan
from gpuyard.stack.resolve.provisions import provided_by, used_by
from gpuyard.stack.resolve.queues import queue_key
from gpuyard.stack.resolve.teams import team_view
from gpuyard.stack.spec.config import StackConfig
from gpuyard.stack.spec.workloads import Run

Lack = Literal["stock", "quota", "room"]
"""Google has no machine; the project may have no more; or other work holds the pool or the queue."""
_MOST_POOLS = 2
_MOST_REGIONS = 3


@dataclass(frozen=True)
class Option:
    what: str
    edit: Edit
    per_hour: Money
    """For the job there."""
    notes: tuple[str, ...] = ()
    pools: list[Any] | None = None
    """The job's new `pool`, if that is all that changes and a submitted run can have it with no update."""


class Options:
    """Those of one job, or of a team's runs of it."""

    def __init__(self, config: StackConfig, key: str, team: str | None, lack: Lack, out: Sequence[str] = ()) -> None:
        """`out` names other pools that are known to get no node."""
        self._trial, self._key, self._team, self._lack, self._out = Trial(config), key, team, lack, out
        plan = self._trial.plan
        self._view = team_view(plan, team) if plan and (not team or team in plan.teams) else None
        job = self._view.workloads.get(key) if self._view else None
        self._job = job if job and isinstance(job.spec, Run) and not job.ray_cluster and _gpu_pods(job) else None

    def best(self, hinted_zones: Sequence[str] = ()) -> list[Option]:
        """Returns the stack's other pools that can hold the job, or else pools to add and regions to go to."""
        if not (self._job and (plan := self._trial.plan)):
            return []
        pod, taken = _gpu_pods(self._job)[0], self._taken()
        own, pool = self.in_the_stack(), pod.pool
        if self._lack == "room" or not plan.cluster.makes_nodes:
            return own
        hinted = self._lack == "stock" and (hinted_zones or not own)
        zones = self._first(stand_ins.in_other_zones(plan, pool, taken, hinted_zones)) if hinted else []
        if own:
            return [*zones, *own]
        gpus = self._first(stand_ins.with_other_gpu(plan, pool, taken, pod.gpus * pod.replicas))
        capacities = self._first(stand_ins.with_other_capacity(plan, pool, taken))
        return [*zones, *gpus, *capacities, *self._regions(plan, pool)]

    def in_the_stack(self, without_update: bool = False) -> list[Option]:
        """Returns the cheapest of the stack's other pools."""
        if not (self._job and self._view):
            return []
        taken = {each.key for each in self._taken()}
        others = [each for each in self._view.own_pools() if each.gpus and each.valid and each.key not in taken]
        found = filter(None, (self._on(each, f"the pool {each.key}", {}) for each in others))
        usable = (each for each in found if each.pools or not without_update)
        return sorted(usable, key=lambda each: (bool(each.per_hour.unpriced), each.per_hour.most))[:_MOST_POOLS]

    def _taken(self) -> list[PoolPlan]:
        assert self._job and self._view
        own = [pod.pool for entry in self._job.entries for pod in _gpu_pods(entry)]
        return [*own, *(self._view.pools[key] for key in self._out)]

    def _first(self, candidates: Iterable[stand_ins.StandIn]) -> list[Option]:
        return list(itertools.islice(filter(None, map(self._on_new, candidates)), 1))

    def _on_new(self, new: stand_ins.StandIn) -> Option | None:
        plan = self._trial.plan
        assert plan
        names = itertools.chain([new.name], (f"{new.name}-{number}" for number in itertools.count(2)))
        name = next(each for each in names if each not in plan.spec.declared("pools"))
        # A pod that names no pool gets the stack's only GPU pool, and there would now be two.
        edit: dict[KeyPath, Any] = {("pools", name): new.keys} | {
            pod.at("pool"): pod.pool.key for _, pod in plan.pods() if pod.pool.gpus and not pod.spec.pool
        }
        if not (tried := self._trial.passing(edit, lambda at: at[0] == "budget" or at[:2] == ("pools", name))):
            return None
        return self._on(tried[1].pools[name], f"a new pool {new.difference}", _folded(tried[0]))

    def _on(self, pool: PoolPlan, what: str, edit: Edit) -> Option | None:
        assert self._job and self._view and isinstance(self._job.spec, Run)
        pod, at = _gpu_pods(self._job)[0], ("workloads", self._key, "pool")
        if self._lack == "quota" and any(stand_ins.shares_quota(pool, each) for each in self._taken()):
            return None
        if not (shape := _shape(pod, pool)):
            return None
        nodes, gpus = shape
        keys = keys_of(self._trial.config, self._key)
        written = keys.get("pool") or pod.pool.key
        pools = list(written) if isinstance(written, list) else [written]
        entry: dict[str, Any] = {"pool": pool.key}
        entry |= {} if str(nodes) == str(keys.get("nodes", 1)) else {"nodes": nodes}
        entry |= {} if str(gpus) == str(keys.get("gpus", 1 if pool.spec.sharing else pool.slots)) else {"gpus": gpus}
        # A team may lack only the quota for an entry that the job already has.
        if pool.key not in (each.get("pool") if isinstance(each, dict) else each for each in pools):
            pools.append(entry if len(entry) > 1 else pool.key)
        changes = {**edit, at: pools} if pools != written else dict(edit)
        if pool.max_nodes < nodes:
            changes["pools", pool.key, "maxNodes"] = nodes
        if holder := self._team or self._job.spec.queue:
            quota = self._view.queues.get(queue_key(holder, pool.key))
            if not quota or quota.gpus < nodes * gpus:
                changes["teams" if self._team else "queues", holder, "gpus", pool.key] = nodes * gpus

        def may_mend(path: KeyPath) -> bool:
            return path[0] in ("budget", "queues") or path == ("pools", pool.key, "maxNodes")

        if not (tried := self._trial.passing(changes, may_mend)):
            return None
        view = team_view(tried[1], self._team)
        if not (job := next((each for each in view.workloads[self._key].entries if each.spec.pool == pool.key), None)):
            return None
        is_ready = tried[0].keys() == {at} and provided_by(self._view).keys() >= set(used_by(view, job))
        size = f"{_gpu_pods(job)[0].replicas} x {_gpu_pods(job)[0].gpus} {_gpu_name(pool)}"
        resized = [f"The command must not assume {pod.replicas} x {pod.gpus} GPUs."] * (
            shape != (pod.replicas, pod.gpus)
        )
        notes = (*resized, *_caveats(pod, pool), *self._restarts(tried[1]))
        return Option(
            f"{what}: {size}", _folded(tried[0]), workload_per_hour(view, job), notes, pools * is_ready or None
        )

    def _restarts(self, after: Draft) -> Iterator[str]:
        before = self._trial.plan
        assert before
        others = (each for each in before.workloads.values() if each.key != self._key and not each.spec.is_manual)
        if keys := [each.key for each in others if after.workloads[each.key].run != each.run]:
            yield f"This edit also starts {listing(keys, 'and')} again."

    def _regions(self, plan: Draft, pool: PoolPlan) -> list[Option]:
        def moved(region: str) -> tuple[Edit, Draft] | None:
            edit: Edit = {("cluster", "location"): region}
            return self._trial.passing(edit, lambda at: at[0] == "budget" or at[-1] in ("zones", "zone"))

        regions = stand_ins.other_regions(plan, pool) if plan.cluster.owned and not pool.spec.reservation else []
        if not (found := list(itertools.islice(filter(None, map(moved, regions)), _MOST_REGIONS))):
            return []
        (edit, there), others = found[0], [each.cluster.region for _, each in found[1:]]
        notes = ["A cluster cannot move: make this edit in a copy of the stack file, and copy the data there."]
        notes += [f"{listing(others, 'and')} would do too."] if others else []
        view = team_view(there, self._team)
        what = f"a second stack in {there.cluster.region}, which also has {pool.machine_type}"
        return [Option(what, edit, workload_per_hour(view, view.workloads[self._key]), tuple(notes))]


def _gpu_pods(job: WorkloadPlan) -> list[PodPlan]:
    return [pod for pod in job.working_pods if pod.gpus and pod.replicas]


def _gpu_name(pool: PoolPlan) -> str:
    return pool.gpu.short_names[0] if pool.gpu else pool.gpu_type or "GPU"


def _shape(pod: PodPlan, pool: PoolPlan) -> tuple[int, int] | None:
    """Returns the nodes, and the GPUs on each, that give at least the same GPU memory on another pool.

    If either GPU is unknown, that is the same number of them. A program for one GPU cannot use two smaller ones,
    and a GPU with less than half the memory is no stand-in.
    """
    before, after, count = stand_ins.gpu_memory(pod.pool), stand_ins.gpu_memory(pool), pod.gpus * pod.replicas
    needed = math.ceil(count * before / after) if before and after else count
    if (
        (count == 1 and needed > 1)
        or needed > 2 * count
        or (pool.spec.sharing and pool.spec.sharing != pod.pool.spec.sharing)
    ):
        return None
    if needed == count and pod.gpus == pool.slots:
        return pod.replicas, pod.gpus
    nodes = math.ceil(needed / pool.slots)
    return nodes, pool.slots if nodes > 1 else needed


def _caveats(pod: PodPlan, pool: PoolPlan) -> Iterator[str]:
    before, after = stand_ins.gpu_memory(pod.pool), stand_ins.gpu_memory(pool)
    if before and after and after < before:
        yield f"Each GPU has {after} GB instead of {before}, so the entry may need an env that makes the batch smaller."
    elif not (before and after) and not (pool.gpu_type and pool.gpu_type == pod.pool.gpu_type):
        yield "gpuyard does not know how the memory of these GPUs compares."
    if pod.on_fast_network and not pool.fast_network:
        yield "That pool has no fastNetwork."
    if "spot" in pool.capacities and "spot" not in pod.pool.capacities:
        yield "Google can take Spot nodes back, so the job needs checkpoints."


def _folded(edit: Edit) -> Edit:
    """Puts the edits of a new pool's keys into that pool."""
    result: dict[KeyPath, Any] = {}
    for path, value in edit.items():
        if len(path) == 3 and path[:2] in result:
            keys = result[path[:2]] | {path[2]: value}
            result[path[:2]] = {key: each for key, each in keys.items() if each is not None}
        else:
            result[path] = value
    return result
