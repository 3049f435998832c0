"""Brings a stack up, follows its jobs to their end, and destroys it."""

import contextlib
import datetime
import time
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuyard.access.connection import LiveStack, connect, kube_of, provider_of
from gpuyard.access.fanout.logs import merged, saved
from gpuyard.access.follow import JobWatch, logging_members
from gpuyard.access.outage import LONG, patiently
from gpuyard.access.phases import ABSENT, BLOCKED, ENDED, SUCCEEDED, WorkloadStatus
from gpuyard.access.snapshot import Snapshot
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.clients.engine import Engine, PulumiFailed
from gpuyard.lifecycle.console import Console
from gpuyard.lifecycle.destroy import DestroyOptions, DestroyUnfinished, destroy
from gpuyard.lifecycle.destroy_plan import DestroyPlan, plan_destroy
from gpuyard.lifecycle.locks import unlocking
from gpuyard.lifecycle.operations import diagnosing, through_outage
from gpuyard.lifecycle.ownership import Ownership, Unreported, logs_folder
from gpuyard.lifecycle.repair import await_creations, open_for_update
from gpuyard.lifecycle.running_work import is_workspace
from gpuyard.lifecycle.stack_file import StackFile, read_stack_file
from gpuyard.lifecycle.work_guard import WorkGuard
from gpuyard.plan.cost import estimate
from gpuyard.stack.model.money import Money, total
from gpuyard.stack.model.plan import Plan
from gpuyard.stack.model.state import StackState
from gpuyard.stack.spec.project import shown


@dataclass(frozen=True)
class RunOptions:
    keep: bool
    """Leave the stack up afterwards."""
    unasked: bool
    """Take every question as answered with yes."""
    logs: Path | None
    patience: int
    """Seconds that a job may stay broken before it counts as failed."""


@dataclass(frozen=True)
class RunResult:
    succeeded: bool
    destroyed: DestroyPlan | None
    """None if the stack was left up."""
    seconds: float
    cost: Money


class LeftRunning(GpuyardError):
    """The run stopped watching before its jobs ended. The stack is still up."""

    def __init__(self, cause: str, fix: str, interrupted: bool) -> None:
        super().__init__(cause, fix)
        self.interrupted = interrupted


def run_stack(plan: Plan, options: RunOptions, console: Console) -> RunResult:
    name, started, cost = plan.config.address, time.monotonic(), estimate(plan)
    if not any(each.ends and not each.spec.is_manual for each in plan.workloads.values()):
        later = " Then start its templates with gpuyard submit." * plan.spec.takes_runs
        raise GpuyardError(f"{name} has no job to follow. Bring it up with pulumi up -s {name}.{later}")
    folder = options.logs or shown(logs_folder(plan.config) / datetime.datetime.now().strftime("%Y%m%d-%H%M%S"))
    with diagnosing(name, plan, console):
        engine, state = open_for_update(StackFile(plan.config, plan), console, create=True)
        state = await_creations(engine, state, console)
        guard, before = WorkGuard(engine, console, options.unasked), _look_before(plan, engine, state, console)
        guard.before_update(spared={each.uid for each in before if each.phase == BLOCKED})
    ownership, unreported = Ownership(plan.config), Unreported(plan.config)
    earlier = {each.uid or each.key for each in before if each.phase in ENDED} - unreported.read()
    destroying = not options.keep and (options.unasked or ownership.covers(state) or _may_destroy(name, state, console))
    is_own = not state.is_up or ownership.covers(state)
    if not destroying:
        ownership.release()
    watch, is_up = None, False
    try:
        try:
            _up(plan, engine, console)
        finally:
            with contextlib.suppress(GpuyardError):  # a run that reattaches then asks first
                unreported.write(state := engine.state(), earlier)
                if destroying:
                    ownership.take(state)
        is_up, setting_up = True, cost.idle.times((time.monotonic() - started) / 3600)
        watch = JobWatch(live := connect(plan), options.patience, console.progress, console.problem, earlier)
        for line in saved(watch.lines(), folder):
            console.log_line(line)
        if destroying:
            _save_quietly(live, watch.earlier_jobs.values(), folder)
    except (KeyboardInterrupt, SystemExit, GpuyardError, RuntimeError) as caught:
        # An interrupt that lands inside one of the threading module's locks comes out as a RuntimeError.
        error = caught.__context__ if isinstance(caught, RuntimeError) else caught
        if not isinstance(error, KeyboardInterrupt | SystemExit) and not (isinstance(caught, GpuyardError) and is_up):
            raise
        rate = f"{watch.rate} an hour" if watch else f"from {cost.idle} to {cost.peak} an hour"
        raise LeftRunning(
            str(error) if isinstance(error, GpuyardError) else "Interrupted.",
            f"{name} is still up and its jobs go on. Its cost: {rate}. The cluster itself enforces timeLimit.\n"
            f"Reattach with gpuyard run -s {name}, or end it with gpuyard down -s {name}.",
            interrupted=isinstance(error, KeyboardInterrupt),
        ) from None
    succeeded = _report(watch, folder, console)
    unreported.clear()
    spared = {each.uid for each in (watch.jobs | watch.earlier_jobs).values()}
    if is_own:  # nobody expects the workspaces of a stack that this run brought up to outlast it
        spared |= {each.outputs.get("metadata", {}).get("uid") for each in filter(is_workspace, state.resources)}
    ended = time.monotonic()
    destroyed = _destroy(plan, guard, spared, console) if destroying else None
    spent = total([setting_up, watch.spent, watch.rate.times((time.monotonic() - ended) / 3600)])
    unseen = ["the time for which the stack was up before"] if before else []
    return RunResult(succeeded, destroyed, time.monotonic() - started, spent.without(*unseen))


def _look_before(plan: Plan, engine: Engine, state: StackState, console: Console) -> list[WorkloadStatus]:
    """Returns the workloads as they are before the update. If one was deleted by hand, it lets Pulumi find that out."""
    if not state.is_up or not (provider := provider_of(plan, state)):
        return []
    live = LiveStack(plan, kube_of(provider))
    found = list(patiently(lambda: Snapshot(live).workloads, console.progress).values())
    objects = [each for each in state.resources if each.provider == provider.urn]
    absent = {f"{live.namespace}/{plan.workloads[each.key].name}" for each in found if each.phase == ABSENT}
    if any(each.id in absent for each in objects):
        console.progress("A workload was deleted from the cluster. Refreshing the state, so that it is made again.")
        unlocking(engine, console, lambda: engine.refresh([each.urn for each in objects]))
    return found


def _may_destroy(name: str, state: StackState, console: Console) -> bool:
    """Decides at the start, while someone is at the keyboard, whether a stack that is already up goes afterwards."""
    deleted = plan_destroy(state).deleted
    losing = f" That DELETES {listing(deleted, 'and')}." if deleted else ""
    if not state.is_up or console.confirm(f"{name} is already up. Destroy it when its jobs have ended?{losing}"):
        return True
    console.progress(f"{name} was up before, so it will be left up. Pass --yes to destroy it afterwards.")
    return False


def _up(plan: Plan, engine: Engine, console: Console) -> None:
    try:
        with diagnosing(engine.stack, plan, console):
            through_outage(engine, console, lambda: engine.up(console.progress), LONG)
    except PulumiFailed:
        fix = f"run this again, or gpuyard down -s {engine.stack}"
        raise GpuyardError(f"pulumi up failed. What it made still bills: {fix}.") from None


def _save_quietly(live: LiveStack, jobs: Collection[WorkloadStatus], folder: Path) -> None:
    """Saves the logs of earlier jobs, which would otherwise go with the stack."""
    for job in jobs:
        deque(saved(merged(logging_members(live, job)), folder), maxlen=0)


def _report(watch: JobWatch, folder: Path, console: Console) -> bool:
    """Says how the jobs ended, and tells whether the run succeeded. Earlier jobs count only if no other ran."""

    def phases(jobs: Mapping[str, WorkloadStatus]) -> str:
        return ", ".join(f"{key}: {job.phase}" for key, job in jobs.items())

    if not watch.jobs:
        console.result(f"\nNo job was started: all had ended before. {phases(watch.earlier_jobs)}.")
        console.result("To run one again, edit it or change its runId.")
    else:
        if watch.earlier_jobs:
            console.progress(f"Ended before this run, and not counted: {phases(watch.earlier_jobs)}.")
        console.result(f"\n{phases(watch.jobs)}. Logs are in {folder}")
    return all(job.phase == SUCCEEDED for job in (watch.jobs or watch.earlier_jobs).values())


def _destroy(plan: Plan, guard: WorkGuard, spared: Collection[str | None], console: Console) -> DestroyPlan | None:
    """Destroys the stack, unless the user would rather let other work go on."""
    name = plan.config.address
    still_up = f"{name} is still up, and still bills. End it with gpuyard down -s {name}."
    try:
        try:
            if not guard.before_destroy(spared):
                return None
            # The file is read again, since onDestroy may have been edited meanwhile.
            file = read_stack_file(plan.config.project, name)
        except (KeyboardInterrupt, SystemExit) as error:
            raise LeftRunning("Interrupted.", still_up, isinstance(error, KeyboardInterrupt)) from None
        return destroy(file, console, DestroyOptions(outage_seconds=LONG, agreed=True))
    except (LeftRunning, DestroyUnfinished):
        raise
    except GpuyardError as error:
        raise GpuyardError(str(error), still_up) from None
