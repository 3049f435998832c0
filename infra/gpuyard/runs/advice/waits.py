"""Finds the runs that keep waiting for GPUs, and says for each which pool or region to add."""

import contextlib
import time
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from gpuyard.access.doctor.diagnosis import Problem
from gpuyard.access.phases import ENDED, RUNNING, WorkloadStatus, age
from gpuyard.access.snapshot import Snapshot
from gpuyard.agent.history import NO_QUOTA, NO_STOCK, REFUSED
from gpuyard.agent.record import RUN_NAME
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing, printable
from gpuyard.base.units import duration
from gpuyard.platforms.gke.stand_ins import hinted_zones
from gpuyard.runs.advice.options import Lack, Options
from gpuyard.runs.advice.trial import edited, keys_of
from gpuyard.runs.advice.wording import as_edit, as_submit
from gpuyard.runs.overrides import Overrides
from gpuyard.runs.records import Records
from gpuyard.stack.model.plan import Draft, WorkloadPlan
from gpuyard.stack.spec.workloads import Run

_REFUSALS: dict[str, Lack] = {"quota": "quota", "stockout": "stock", "scale-up-backoff": "stock"}
"""By diagnosis. After one of these, the advice comes at once; after one of `_WAITS`, once `moveAfter` has passed."""
_WAITS: dict[str, Lack] = {
    **dict.fromkeys(("not-granted", "reservation-full", "scale-up-failed", "scaling-up"), "stock"),
    **dict.fromkeys(("in-queue", "pool-full", "gpus-taken"), "room"),
}
_CAUSES: dict[str, Lack] = {NO_QUOTA: "quota", NO_STOCK: "stock", REFUSED: "stock"}


@dataclass(frozen=True)
class Wait:
    lack: Lack
    seconds: float
    pools: list[str]
    zones: list[str]
    """Where Google has said that it has the machine."""


def pools_to_add(
    records: Records, snapshot: Snapshot, problems: Sequence[Problem], only: Container[str] | None = None
) -> list[Problem]:
    """Returns the advice for each job or sweep that keeps waiting, given the `problems` that were found."""
    plan, found, advised = snapshot.live.plan, list[Problem](), set[str]()
    for key, current in snapshot.workloads.items():
        if (only is not None and key not in only) or not current.ends or current.phase in (*ENDED, RUNNING):
            continue
        own = [each for each in problems if each.workload == key]
        if not (own or current.history):
            continue
        name, template, team, overrides = key, key, plan.cluster.team, None
        with contextlib.suppress(GpuyardError):  # its record may have gone since
            if RUN_NAME.fullmatch(key) and not keys_of(plan.config, key):
                submission, (index, *_) = records.find(key)
                name, template, team = submission.name, submission.about.workload, submission.about.team
                stored = Overrides.from_json(submission.overrides(index))
                overrides = replace(stored, env=stored.env | submission.values(index))
            job = plan.workloads.get(template)
            has_own_pool = bool(overrides and "pool" in overrides.keys)
            if job and name not in advised and (wait := _wait(snapshot, current, job, own, has_own_pool)):
                advised.add(name)
                found += _advice(records, plan, key, job, team, overrides, wait)
    return found


def _wait(
    snapshot: Snapshot, current: WorkloadStatus, job: WorkloadPlan, problems: list[Problem], has_own_pool: bool
) -> Wait | None:
    """Returns how a run waits, if it has nowhere left to go and has been refused or has waited long."""
    if not isinstance(job.spec, Run):
        return None
    every_try = current.history.tries if current.history else []
    tries = list(takewhile(lambda each: not each.placed, reversed(every_try)))[::-1]  # since it last had its nodes
    names = {each.name for each in problems}
    said = [each["message"] for pod in current.pods for each in snapshot.events_of(pod) if each.get("message")]
    zones = hinted_zones(" ".join([*said, *(each.detail for each in tries), *(each.evidence for each in problems)]))
    refusal = next((lack for name, lack in _REFUSALS.items() if name in names), None)
    if every_try if has_own_pool else job.alternatives:
        ids = [each.entry.id for each in tries]
        is_stuck = len(set(ids)) < len(ids) or (refusal and not has_own_pool and len(ids) >= len(job.entries))
        lacks = {_CAUSES.get(each.cause, "room") for each in tries if each.cause}
        lack: Lack = "stock" if "stock" in lacks else "quota" if "quota" in lacks else "room"
        pools = list(dict.fromkeys(printable(each.entry.pool or "") for each in tries))
        return Wait(lack, time.time() - tries[0].at, pools, zones) if is_stuck else None
    if not (waiter := current.pods[-1] if current.pods else current.kueue_workload or current.owner):
        return None
    slow = next((lack for name, lack in _WAITS.items() if name in names and age(waiter) > job.spec.move_after), None)
    pools = sorted({pod.pool.key for pod in job.pods if pod.gpus and not has_own_pool})
    return Wait(cause, age(waiter), pools, zones) if (cause := refusal or slow) else None


def _advice(
    records: Records, plan: Draft, run: str, job: WorkloadPlan, team: str | None, own: Overrides | None, wait: Wait
) -> Iterator[Problem]:
    stack, lines = records.stack, []
    if own:
        config = edited(plan.config, {("workloads", job.key): own.applied_to(keys_of(plan.config, job.key))})
        start = ["gpuyard", "submit", "-s", stack, job.key, *(["--team", team] if team else [])]
        ready = Options(config, job.key, team, wait.lack).in_the_stack(without_update=True)
        lines = [line for each in ready for line in as_submit(each, start, own)]
    if lines:
        lead = f"Stop it (gpuyard stop -s {stack} {run}), and submit it again so that it can also use:"
    elif lines := [
        line for each in Options(plan.config, job.key, team, wait.lack).best(wait.zones) for line in as_edit(each)
    ]:
        lead = "Make one of these edits, and run pulumi up:"
        if "" not in records.namespaces:
            lead = "Your team has no quota on another pool that fits. Ask your administrator for one of these edits:"
        lines += ["Then stop this run, and submit it again."] if own else []
    elif wait.lack == "room" or job.ray_cluster or not any(pod.gpus for pod in job.pods):
        return
    elif "" in records.namespaces:
        lead = "No other pool of the stack fits. Add one with other nodes, and list it in the job's pool."
    else:
        lead = "Your team has no other pool that fits. Ask your administrator to add one, with a quota for the team."
    gpu = next((pod.pool.gpu for pod in job.pods if pod.gpus and pod.pool.gpu), None)
    if gpu and wait.lack != "room" and "" in records.namespaces:
        lines.append(f"To see where Google has them now: gpuyard gpus {gpu.short_names[0]} --live")
    where = f" on {listing(wait.pools)}" if wait.pools else ""
    cause = f"It has not got its GPUs{where} in {duration(max(wait.seconds, 1))}, and has no further pool to try."
    fix = "\n    ".join(printable(each, 2000) for each in (lead, *lines))
    yield Problem("add-pool", "waiting", run, cause, "", f"workloads.{job.key}.pool", fix)
