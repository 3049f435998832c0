"""A rehearsal in which some pools get no node: where the keeper takes each run, and which are left waiting."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gpuyard.access.connection import LiveStack
from gpuyard.access.snapshot import Snapshot
from gpuyard.agent.history import Try, by_workload
from gpuyard.agent.record import PART
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing, nearest
from gpuyard.clients.kube import Kube, Object, condition, label
from gpuyard.plan.cost import workload_per_hour
from gpuyard.runs.advice.options import Options
from gpuyard.runs.advice.wording import as_edit
from gpuyard.stack.manifests.pod import POOL_VARIABLE
from gpuyard.stack.model.money import Money
from gpuyard.stack.model.names import WORKLOAD_LABEL
from gpuyard.stack.model.plan import Plan, WorkloadPlan


@dataclass(frozen=True)
class Outcome:
    """What became of a workload that has to do with a pool that is out of stock."""

    workload: str
    team: str | None
    tried: list[str]
    """The pools on which it got no node, in order."""
    pool: str | None = None
    """Where it was placed. None if it waits."""
    nodes: int = 0
    gpus: int = 0
    """On each node."""
    per_hour: Money | None = None
    waits_for: Sequence[str] = ()
    """The waiting workloads that hold it back."""
    advice: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            **{key: getattr(self, key) for key in ("workload", "team", "tried", "pool", "nodes", "gpus", "advice")},
            "perHour": self.per_hour and self.per_hour.to_json(),
            "lowerBound": bool(self.per_hour and self.per_hour.unknown),
            "waitsFor": self.waits_for,
        }


class Stockout:
    """With no pools, it only follows each job to the entry of its `pool` that it is on."""

    def __init__(self, plan: Plan, pools: Sequence[str] = ()) -> None:
        known = [each.key for each in plan.own_pools()]
        for key in (each for each in pools if each not in known):
            meant = nearest(key, known)
            raise GpuyardError(
                f"{plan.config.stack} has no pool {key}.",
                f"Did you mean {meant}?" if meant else f"Its pools are: {listing(known, 'and')}.",
            )
        self.pools = list(dict.fromkeys(pools))
        self.outcomes: list[Outcome] = []
        self._waiting: set[str] = set()
        self._tries: dict[str, list[Try]] = {}

    def is_out(self, entry: WorkloadPlan) -> bool:
        return any(pod.pool.key in self.pools and pod.min_replicas for pod in entry.pods)

    def waits(self, key: str) -> bool:
        """Tells whether a workload has been seen to have nowhere to go."""
        return key in self._waiting

    def holds_back(self, plan: Plan, workload: WorkloadPlan) -> bool:
        """Notes a workload that cannot start because another one waits, and tells whether it is one."""
        if earlier := sorted(self._waiting & {*workload.needs, *workload.services, *workload.after}):
            self._waiting.add(workload.key)
            self.outcomes.append(Outcome(workload.key, plan.cluster.team, [], waits_for=earlier))
        return bool(earlier)

    def step(self, plan: Plan, kube: Kube, stop: Callable[[str], object], template: str | None) -> list[WorkloadPlan]:
        """Returns the entry that each workload is on now, leaving out those that are known to wait.

        A job that waits is stopped, since its place in a queue would hold up the others for all of their `moveAfter`.
        """
        workloads = [each for each in plan.workloads.values() if not each.spec.is_manual and not self.waits(each.key)]
        if any(each.alternatives for each in workloads):
            found = by_workload(kube.list("configmaps", plan.cluster.namespace, labelSelector=f"{PART}=attempts"))
            self._tries |= {key: each.tries for key, each in found.items()}
        snapshot = Snapshot(LiveStack(plan, kube))
        for each in workloads:
            if not self.holds_back(plan, each) and self._has_tried_all(each, snapshot):
                self._waiting.add(each.key)
                self._note_waiting(plan, each, template or each.key)
                if each.ends or template:
                    stop(each.key)
        return [self._entry_of(each) for each in workloads if not self.waits(each.key)]

    def is_leaving(self, plan: Plan, pod: Object) -> bool:
        """Tells whether a pod belongs to a try that cannot succeed, as the head of a Ray job with no workers does."""
        if not (workload := plan.workloads.get(key := label(pod, WORKLOAD_LABEL) or "")):
            return self.waits(key)
        variables = (each for container in pod["spec"]["containers"] for each in container.get("env", ()))
        pool = next((each.get("value") for each in variables if each["name"] == POOL_VARIABLE), None)
        return all(self.is_out(each) for each in workload.entries if pool in (None, each.spec.pool))

    def note_placed(self, plan: Plan, entries: list[WorkloadPlan], template: str | None) -> None:
        for entry in entries:
            if any(map(self.is_out, plan.workloads[entry.key].entries)):
                tried = [each.entry.pool or "" for each in self._tries.get(entry.key, [])[:-1]]
                pods = [pod for pod in entry.working_pods if pod.pool.key == entry.spec.pool]
                size = sum(pod.replicas for pod in pods), max((pod.gpus for pod in pods), default=0)
                price = workload_per_hour(plan, entry)
                self.outcomes.append(
                    Outcome(template or entry.key, plan.cluster.team, tried, entry.spec.pool, *size, price)
                )

    def _entry_of(self, workload: WorkloadPlan) -> WorkloadPlan:
        if not (tries := self._tries.get(workload.key)):
            return workload
        on = (tries[-1].entry.pool, tries[-1].entry.gpus)
        shapes = {
            (each.spec.pool, sum(pod.gpus * pod.replicas for pod in each.pods)): each for each in workload.entries
        }
        return shapes.get(on, workload)

    def _has_tried_all(self, workload: WorkloadPlan, snapshot: Snapshot) -> bool:
        if not all(map(self.is_out, workload.entries)):
            return False
        tried = {each.entry.pool for each in self._tries.get(workload.key, [])}
        if workload.alternatives and not tried >= {each.spec.pool for each in workload.entries}:
            return False
        current = snapshot.workloads[workload.key]
        if current.phase == "queued":
            answers = (condition(each, "Provisioned") for each in snapshot.all("provisioningrequests"))
            return bool(current.queue_position or workload.alternatives) or any(answers)
        return any(each["reason"] == "NotTriggerScaleUp" for pod in current.pods for each in snapshot.events_of(pod))

    def _note_waiting(self, plan: Plan, workload: WorkloadPlan, key: str) -> None:
        tried = (pod.pool.key for entry in workload.entries for pod in entry.pods if pod.pool.key in self.pools)
        options = Options(plan.config, key, plan.cluster.team, "stock", self.pools).best()
        advice = [line for each in options for line in as_edit(each)]
        self.outcomes.append(Outcome(key, plan.cluster.team, list(dict.fromkeys(tried)), advice=advice))
