"""`gpuyard run`, `down`, `reap` and `repair`."""

import datetime
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from gpuyard.cli.common import Json, Stack, Yes, load_draft, load_plan, print_json, progress
from gpuyard.cli.doctor import print_report
from gpuyard.cli.group import print_line
from gpuyard.engine import is_real
from gpuyard.errors import GpuyardError
from gpuyard.group.logs import saved
from gpuyard.kube import Unreachable
from gpuyard.ops import down as destroying
from gpuyard.ops import reap as reaping
from gpuyard.ops import recovery
from gpuyard.ops.doctor import diagnose_output
from gpuyard.ops.follow import JobWatch
from gpuyard.ops.live import connect, engine_of
from gpuyard.ops.snapshot import SUCCEEDED
from gpuyard.plan import Plan, check_file
from gpuyard.plan.cost import estimate, total
from gpuyard.spec.project import Project, shown
from gpuyard.units import duration

app = typer.Typer()


@app.command()
def run(
    stack: Stack = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the stack up afterwards.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Destroy it afterwards even if it was up before.")] = False,
    logs: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: gpuyard-logs/STACK/TIME.")] = None,
    patience: Annotated[
        int, typer.Option(min=0, help="Seconds that a job may stay broken before it has failed.")
    ] = 300,
) -> None:
    """Bring the stack up, follow its jobs, save their logs, destroy it, and exit with the jobs' result."""
    plan, started = load_plan(stack), time.monotonic()
    name, engine = plan.config.stack, engine_of(plan)
    if not any(workload.ends for workload in plan.workloads.values()):
        raise GpuyardError(f"{name} has no job to follow. Bring it up with pulumi up -s {name}.")
    home = plan.config.project.root / "gpuyard-logs" / name
    folder = logs or shown(home / datetime.datetime.now().strftime("%Y%m%d-%H%M%S"))
    engine.output("stack", "select", "--create")
    recovery.repair(engine, progress)
    destroy = not keep and _may_destroy(plan, home / "started-by-run", yes)
    watch = None
    try:
        code, output = engine.stream(sys.stderr, "up", "--yes", "--skip-preview")
        if code:
            _explain(plan, output)
            raise GpuyardError(
                f"pulumi up failed. What it made still bills: run this again, or gpuyard down -s {name}."
            )
        setting_up = estimate(plan).idle.times((time.monotonic() - started) / 3600)
        watch = JobWatch(connect(plan), patience, progress, lambda report: print_report(report, progress))
        for line in saved(watch.lines(), folder):
            print_line(line)
    except (KeyboardInterrupt, SystemExit, Unreachable) as error:
        rate = f"{watch.rate} an hour" if watch else f"from {estimate(plan).idle} to {estimate(plan).peak} an hour"
        progress(f"\n{error if isinstance(error, Unreachable) else 'Interrupted.'}")
        progress(f"{name} is still up and its jobs go on. Its cost: {rate}. The cluster itself enforces timeLimit.")
        progress(f"Reattach with gpuyard run -s {name}, or end it with gpuyard down -s {name}.")
        raise typer.Exit(130 if isinstance(error, KeyboardInterrupt) else 1) from None
    ok = all(job.phase == SUCCEEDED for job in watch.jobs.values())
    print(f"\n{', '.join(f'{key}: {job.phase}' for key, job in watch.jobs.items())}. Logs are in {folder}")
    if destroy:
        _down(load_draft(name))  # read again, since onDestroy may have been edited meanwhile
    else:
        print(f"{name} is still up. End it with gpuyard down -s {name}.")
    (home / "started-by-run").unlink(missing_ok=True)
    written = {
        m.volume.key: m
        for _, pod in plan.pods()
        for m in pod.mounts
        if not m.read_only and (m.volume.keep or not destroy)
    }
    for mount in written.values():
        volume = mount.volume
        place = f"gs://{volume.name}" if volume.spec.kind == "bucket" else f"the {volume.spec.kind} {volume.name}"
        print(f"What was written to {mount.path} is in {place}{f'/{mount.sub_path}' if mount.sub_path else ''}")
    print(f"It took {duration(time.monotonic() - started)}. Estimated cost: {total([setting_up, watch.spent])}")
    raise typer.Exit(0 if ok else 1)


@app.command()
def down(
    stack: Stack = None,
    yes: Yes = False,
    cluster_gone: Annotated[bool, typer.Option("--cluster-gone", help="The existing cluster is no more.")] = False,
) -> None:
    """Destroy a stack, also after an interrupted update or with its cluster gone, and list what is kept."""
    plan = load_draft(stack)
    if not yes:
        resources = engine_of(plan).resources()
        destroying.refuse_disagreement(plan, resources)
        doomed = [f"the {each.kind} {each.name}" for each in destroying.stored(plan, resources) if not each.kept]
        question = f"Destroy {plan.config.stack}" + (
            f", deleting {', '.join(doomed)}?" if doomed else "? No data is deleted."
        )
        # A script cannot be asked, and has said what it wants by running this.
        if sys.stdin.isatty() and not typer.confirm(question):
            raise typer.Exit(1)
    _down(plan, cluster_gone)


@app.command()
def reap(
    stack: Annotated[str | None, typer.Option("--stack", "-s", help="Only this stack. Default: all.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Destroy them. Without it, they are only listed.")] = False,
    as_json: Json = False,
) -> None:
    """Destroy the stacks with a teardown section whose jobs have ended or whose time is up."""
    project, entries = Project.here(), []
    for file in [project.stack_file(stack)] if stack else project.stack_files().values():
        plan = check_file(file, project).draft
        if not plan or not (plan.spec.teardown or stack):
            continue
        name = plan.config.stack
        try:
            due, reason = reaping.judge(plan)
            if due and yes:
                _down(plan, quiet=as_json)
            outcome = "destroyed" if due and yes else "due" if due else "left"
        except GpuyardError as error:
            outcome, reason = "failed", str(error)
        entries.append({"stack": name, "outcome": outcome, "reason": reason})
    ok = all(each["outcome"] != "failed" for each in entries)
    if as_json:
        print_json({"ok": ok, "stacks": entries})
    else:
        print(
            "\n".join("{stack}: {outcome}: {reason}".format(**each) for each in entries)
            or "No stack has a teardown section."
        )
        if any(each["outcome"] == "due" for each in entries):
            print("Nothing was destroyed. Pass --yes to destroy those that are due.")
    raise typer.Exit(0 if ok else 1)


@app.command()
def repair(stack: Stack = None) -> None:
    """Mend the state after Pulumi was killed in mid-update, so that pulumi up can go on."""
    recovery.repair(engine_of(load_draft(stack)), progress)
    print("The state records no unfinished operation.")


def _may_destroy(plan: Plan, marker: Path, yes: bool) -> bool:
    """Asked now, while someone is at the keyboard. The marker lets a run that reattaches know the stack as its own."""
    was_up = any(is_real(each["urn"]) for each in engine_of(plan).resources())
    question = f"{plan.config.stack} is already up. Destroy it when its jobs have ended?"
    if was_up and not (marker.exists() or yes or (sys.stdin.isatty() and typer.confirm(question, err=True))):
        progress(f"{plan.config.stack} was up before, so it will be left up. Pass --yes to destroy it afterwards.")
        return False
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()
    return True


def _down(plan: Plan, cluster_gone: bool = False, quiet: bool = False) -> None:
    try:
        kept = destroying.down(plan, progress, cluster_gone)
    except destroying.DestroyFailed as failure:
        _explain(plan, failure.output)
        raise
    (plan.config.project.root / "gpuyard-logs" / plan.config.stack / "started-by-run").unlink(missing_ok=True)
    write = progress if quiet else print
    write(f"{plan.config.stack} is down." + (" Kept, and taken back by the next up:" if kept else ""))
    for each in kept:
        price = str(each.per_month) if each.per_month.known else "the price of " + ", ".join(each.per_month.unknown)
        write(f"  the {each.kind} {each.name}; per month, {price}")


def _explain(plan: Plan, output: str) -> None:
    for report in diagnose_output(plan, output):
        print_report(report, progress)
