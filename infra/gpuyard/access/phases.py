"""The phase that a job or a server is in, from a namespace's objects at one moment. It needs no plan."""

import datetime
import textwrap
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from gpuyard.access.tries import whereabouts
from gpuyard.agent.api import SERVER_KINDS, ending_of, first_uid, is_active
from gpuyard.agent.crashes import verdict_on
from gpuyard.agent.history import History, by_workload
from gpuyard.agent.pod_states import container_states
from gpuyard.agent.record import PART, STATE
from gpuyard.agent.report import Stall
from gpuyard.base.text import printable
from gpuyard.base.units import duration
from gpuyard.clients.kube import Kube, KubeError, Object, holds, label, name_of
from gpuyard.kinds.controllers import CONTROLLERS
from gpuyard.stack.model.names import ROLE_LABEL

SUCCEEDED, FAILED, BLOCKED, RUNNING, ABSENT = "succeeded", "failed", "blocked", "running", "not created"
STOPPED, TEMPLATE, ASLEEP = "stopped", "template", "asleep"
STALLED, RESTARTING, ENDING = "stalled", "restarting", "ending"
CRASHED, EDIT_CRASHED = "crashed", "edit crashed"
ENDED = (SUCCEEDED, FAILED, BLOCKED, STOPPED)
_VERDICT_SECONDS = 15
"""How long the keeper is given to say whether a job that has ended starts again."""


@dataclass(frozen=True)
class WorkloadStatus:
    key: str
    ends: bool
    phase: str
    detail: str = ""
    owner: Object | None = None
    """The object that runs its pods: one of `CONTROLLERS`."""
    pods: list[Object] = field(default_factory=list)
    """Of the current run, oldest first; failed attempts too."""
    kueue_workload: Object | None = None
    """Kueue's Workload for it."""
    queue_position: int | None = None
    history: History | None = None
    """Its attempts, while the keeper watches it."""
    earlier: list[Object] = field(default_factory=list)
    """The pods of a service's earlier version, which answer while an edit is under way."""

    @property
    def healthy(self) -> bool:
        return self.phase in (RUNNING, SUCCEEDED, ASLEEP)

    @property
    def uid(self) -> str | None:
        """What tells this run of it from any other."""
        return first_uid(self.owner) if self.owner else None


def age(item: Object, field: str = "creationTimestamp") -> float:
    """Returns an object's age in seconds."""
    return seconds_since(item["metadata"][field])


def seconds_since(stamp: str) -> float:
    return (datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(stamp)).total_seconds()


def stack_lines(stall: Stall) -> list[str]:
    """Returns each rank's stack, fit for a terminal."""
    lines = (
        line
        for ranks, stack in stall.stacks.items()
        for line in (f"rank {ranks}:", *textwrap.indent(stack, "  ").splitlines())
    )
    return [printable(line, 300) for line in lines]


def _since_end(job: Object) -> float:
    status = job["status"]
    stamps = [status.get("endTime"), *(each.get("lastTransitionTime") for each in status.get("conditions") or [])]
    return min(map(seconds_since, filter(None, stamps)), default=float("inf"))


class Namespace:
    """Each kind is fetched when first needed. What the user may not list counts as empty, unless it is `needed`."""

    def __init__(self, kube: Kube, name: str) -> None:
        self._kube, self._name = kube, name
        self._fetched: dict[str, list[Object]] = {}

    def all(self, plural: str) -> list[Object]:
        if plural not in self._fetched:
            try:
                namespace = None if plural in ("nodes", "clusterqueues") else self._name
                self._fetched[plural] = self._kube.list(plural, namespace)
            except KubeError as error:
                if error.status != 403 or self.needed(plural):
                    raise
                self._fetched[plural] = []
        return self._fetched[plural]

    def needed(self, plural: str) -> bool:
        return plural in ("pods", "jobs")

    def status(self, key: str, owner: Object, pods: list[Object]) -> WorkloadStatus:
        current = self._status(key, owner, pods)
        if not current.history or current.phase in (*ENDED, ENDING, RESTARTING):
            return current
        return replace(current, detail="; ".join(filter(None, (current.detail, whereabouts(current.history)))))

    def _status(self, key: str, owner: Object, pods: list[Object]) -> WorkloadStatus:
        queued = pods[-1] if owner["kind"] == "Deployment" and pods else owner
        kueue_workload = self._kueue_workloads.get(queued["metadata"]["uid"])
        current = WorkloadStatus(key, owner["kind"].endswith("Job"), "starting", "", owner, pods, kueue_workload)
        history = self._histories.get(key) if current.ends else None
        current = replace(current, history=history)
        if history and history.again and history.again.uid == owner["metadata"]["uid"]:
            return replace(current, phase=RESTARTING, detail=history.again.why)
        if ending := ending_of(owner):
            is_open = history and _since_end(owner) < _VERDICT_SECONDS
            return replace(current, phase=ENDING) if is_open else replace(current, phase=ending[0], detail=ending[1])
        if owner["kind"] in SERVER_KINDS and (verdict := verdict_on(owner)):
            said = f"{verdict.why}{''.join(f': {line}' for line in verdict.lines[-1:])}"
            phase = EDIT_CRASHED if owner["spec"]["replicas"] else CRASHED
            return replace(current, phase=phase, detail=printable(said, 400))
        if owner["kind"] == "Deployment" and not owner["spec"]["replicas"]:
            return replace(current, phase=ASLEEP, detail="gpuyard ssh or open wakes it")
        if kueue_workload and not holds(kueue_workload, "QuotaReserved"):
            position = self._queue_positions.get(name_of(kueue_workload), 1)
            return replace(current, phase="queued", detail=f"number {position} in line", queue_position=position)
        if kueue_workload and not holds(kueue_workload, "Admitted"):
            return replace(current, phase="queued", detail="for Google to grant the nodes")
        active = [pod for pod in pods if is_active(pod) and label(pod, ROLE_LABEL) != "after"]
        ready = [pod for pod in active if holds(pod, "Ready")]
        wanted = owner["spec"]["replicas"] if owner["kind"] in SERVER_KINDS else len(active)
        reasons = {each["state"].get("waiting", {}).get("reason") for pod in active for each in container_states(pod)}
        if unplaced := [pod for pod in active if not pod["spec"].get("nodeName")]:
            if not (ready and CONTROLLERS[owner["kind"]].grows(owner)):
                return replace(current, phase="waiting for nodes", detail=f"{len(unplaced)} of {len(active)} pods")
        elif len(ready) < max(wanted, len(active)) or not active:
            pulling = reasons & {"ErrImagePull", "ImagePullBackOff"} or any(map(self._is_pulling, active))
            return replace(
                current, phase="pulling" if pulling else "starting", detail=f"{len(ready)} of {wanted} pods ready"
            )
        if history and (stall := history.stall):
            return replace(current, phase=STALLED, detail=f"for {duration(time.time() - stall.since)}: {stall.summary}")
        return replace(current, phase=RUNNING if CONTROLLERS[owner["kind"]].has_begun(owner) else "starting")

    def between_jobs(self, key: str) -> WorkloadStatus | None:
        """Returns the status of a run whose job the keeper has deleted in order to make it again."""
        history, now = self._histories.get(key), time.time()
        if not history or not (history.again or now - history.made_again < _VERDICT_SECONDS):
            return None
        detail = history.again.why if history.again else ""
        if history.again and history.again.at > now:
            detail += f"; it holds no node, and tries again in {duration(history.again.at - now)}"
        return WorkloadStatus(key, True, RESTARTING, detail, history=history)

    @cached_property
    def _histories(self) -> dict[str, History]:
        try:
            return by_workload(self._kube.list("configmaps", self._name, labelSelector=f"{PART}=attempts,{STATE}=open"))
        except KubeError as error:
            if error.status != 403:
                raise
            return {}

    def _is_pulling(self, pod: Object) -> bool:
        reasons = [each["reason"] for each in self.events_of(pod)] if pod["status"]["phase"] == "Pending" else []
        return reasons.count("Pulling") > reasons.count("Pulled")

    def events_of(self, item: Object) -> list[Object]:
        return self._events[item["metadata"]["uid"]]

    @cached_property
    def _events(self) -> dict[str, list[Object]]:
        by_object = defaultdict(list)
        for event in self.all("events"):
            by_object[event["involvedObject"].get("uid")].append(event)
        return by_object

    @cached_property
    def _kueue_workloads(self) -> dict[str | None, Object]:
        return {label(each, "kueue.x-k8s.io/job-uid"): each for each in self.all("workloads")}

    @cached_property
    def _queue_positions(self) -> dict[str, int]:
        waiting = (
            each for each in self.all("workloads") if not (holds(each, "QuotaReserved") or holds(each, "Finished"))
        )
        positions, lengths = {}, Counter[str]()
        for each in sorted(
            waiting, key=lambda each: (-each["spec"].get("priority", 0), each["metadata"]["creationTimestamp"])
        ):
            lengths[each["spec"]["queueName"]] += 1
            positions[name_of(each)] = lengths[each["spec"]["queueName"]]
        return positions
