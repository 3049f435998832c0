"""Writes the entries of a job's `pool` into its record, so that the keeper can move a run without the stack file."""

import json
from collections.abc import Callable
from typing import Any

from gpuyard.agent.entries import REPLACING, Entries, Entry, packed_jobs, place_of
from gpuyard.agent.moved_job import EXPIRES, ZONES
from gpuyard.agent.record import stored
from gpuyard.agent.submission import Submission
from gpuyard.base.keys import walk
from gpuyard.clients.kube import Kube, Object
from gpuyard.plan.cost import workload_per_hour
from gpuyard.runs.describing import whole_gpus
from gpuyard.stack.model.names import digest
from gpuyard.stack.model.plan import Draft, WorkloadPlan


class Choices:
    """A job's entries. `job_on` returns the Job or RayJob of one. A lone entry's is kept only `with_jobs`."""

    def __init__(
        self, plan: Draft, workload: WorkloadPlan, job_on: Callable[[WorkloadPlan], Object], with_jobs: bool = False
    ) -> None:
        run = workload.spec.as_run
        assert run
        distinct: dict[str, tuple[Entry, WorkloadPlan]] = {}
        for each in workload.entries:
            distinct.setdefault((entry := _entry(plan, each)).id, (entry, each))
        self.entries = Entries(run.move_after, [entry for entry, _ in distinct.values()])
        can_move = len(distinct) > 1
        self.jobs = [job_on(each) for _, each in distinct.values()] if can_move or with_jobs else []
        for job, (entry, each) in zip(self.jobs, distinct.values(), strict=True) if can_move else ():
            if entry.queued:
                job["metadata"]["annotations"] |= _request(each, self.entries.move_after)

    def binary(self, suffix: str = "") -> dict[str, str]:
        return {f"jobs{suffix}": packed_jobs(self.jobs)} if self.jobs else {}

    def bring_up_to_date(self, submission: Submission) -> None:
        """Puts them into the record of a job from `up` that an update has left in place."""
        record, binary = submission.record, self.binary()
        is_same = record["data"].get("entries") == stored(self.entries) and REPLACING not in record["data"]
        if not is_same or record.get("binaryData", {}) != binary:
            submission.note({"entries": self.entries, REPLACING: None}, binaryData=binary)

    def add_to(self, record: Object) -> None:
        """Puts them into a new record."""
        record["data"]["entries"] = stored(self.entries)
        record["binaryData"] = record.get("binaryData", {}) | self.binary()

    def for_resuming(self, submission: Submission, index: int) -> dict[str, Any]:
        """Returns the parts with which a run that has ended starts again from the top."""
        place = place_of(submission, index).then(self.entries.each[0], submission.ends[index].seconds)
        return {f"entries.{index}": self.entries, f"place.{index}": place}


def use_current_claims(kube: Kube, plan: Draft, workload: WorkloadPlan, bodies: list[Object]) -> None:
    """Points a workload's objects at the claims that have taken the place of planned ones."""
    if any(not mount.volume.traits.in_cluster for pod in workload.pods for mount in pod.mounts):
        from gpuyard.access.transfer.helper import replacement_claims  # slow to load

        in_use = replacement_claims(kube, plan.cluster.namespace)
        for source in (value for path, value in walk(bodies) if path[-1:] == ("persistentVolumeClaim",)):
            source["claimName"] = in_use.get(source["claimName"], source["claimName"])


def _entry(plan: Draft, entry: WorkloadPlan) -> Entry:
    charged, with_gpus = workload_per_hour(plan, entry, shared=True), [pod for pod in entry.pods if pod.gpus]
    pool = entry.spec.pool or next((pod.pool.key for pod in with_gpus), None)
    sizes = [(pod.replicas, pod.gpus) for pod in entry.pods]
    return Entry(
        digest(pool, sizes, json.dumps(entry.spec.env, sort_keys=True), length=8),
        pool,
        sum(pod.gpus * pod.replicas for pod in with_gpus),
        sum(whole_gpus(pod) * pod.replicas for pod in with_gpus),
        charged.known,
        sorted(charged.unknown),
        queued=bool(entry.queue and entry.queue.pool.spec.capacity == "queued"),
    )


def _request(entry: WorkloadPlan, move_after: int) -> dict[str, str]:
    """Returns the annotations by which Google looks in all of a pool's zones, and stops when the run's time is up."""
    has_zones = entry.queue and len(entry.queue.pool.zones) > 1
    return {EXPIRES: str(move_after), **({ZONES: "OBTAINABILITY"} if has_zones else {})}
