"""`gpuyard runs` and `stop`."""

import sys
import time
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from gpuyard.access.phases import stack_lines
from gpuyard.access.tries import outcome, price_of
from gpuyard.agent.history import Try
from gpuyard.agent.submission import Submission
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import printable
from gpuyard.base.units import duration, stamp
from gpuyard.cli.live_stack import is_run, load_deployed, load_records, name_garbled
from gpuyard.cli.options import Json, Stack, Yes
from gpuyard.cli.printing import print_json, print_table, progress
from gpuyard.runs.account import STATES, Account, account_of
from gpuyard.runs.connections import user_of
from gpuyard.runs.listing import RunStatus, statuses
from gpuyard.runs.stop import stop as stop_runs
from gpuyard.runs.unkept import unkept
from gpuyard.stack.model.money import Money

app = typer.Typer()

_MOST_ENDED, _MOST_TRIES = 50, 20


@app.command()
def runs(
    only: Annotated[
        str | None, typer.Argument(help="Show this run's attempts, or list the runs of this job or sweep.")
    ] = None,
    stack: Stack = None,
    mine: Annotated[bool, typer.Option("--mine", help="List only the runs that you started.")] = False,
    everything: Annotated[
        bool, typer.Option("--all", help=f"List all finished runs, not only the last {_MOST_ENDED}.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List runs, submitted or from pulumi up, with each one's phase, place in the queue, duration and cost."""
    records = load_records(stack)
    user = user_of(records.kube) if mine else None
    known = records.all()
    if lacking := unkept(records, known):
        _start_keepers(stack, lacking)
    chosen = [
        each
        for each in known
        if user in (None, each.about.user) and (only in (None, each.name, each.about.workload) or only in each.runs)
    ]
    found = [each for each in statuses(records.kube, chosen) if only not in each.submission.runs or only == each.name]
    name_garbled(records)
    account = account_of(records.kube, found[0]) if only and len(found) == 1 else None
    if as_json:
        return print_json({"runs": [each.to_json() for each in found], **(account.to_json() if account else {})})
    hidden = set() if everything else set([each.name for each in found if each.has_ended][:-_MOST_ENDED])
    header = ("run", "team", "user", "phase", "pool", "GPUs", "time", "cost", "an hour", "detail", "values")
    rows = [header, *(_row(each) for each in found if each.name not in hidden)]
    used = [index for index in range(len(header)) if any(row[index] for row in rows[1:])]
    print_table(
        [[row[index] for index in used] for row in rows] if found else [["No runs. Start one: gpuyard submit WORKLOAD"]]
    )
    if account and account.attempts:
        _print_account(account)
    return print(f"{len(hidden):,} older runs are left out. Pass --all to see them.") if hidden else None


@app.command()
def stop(
    names: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="The names of the runs, sweeps or jobs to stop.")
    ],
    stack: Stack = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Stop runs, and free their GPUs. Their logs and records stay."""
    records = load_records(stack)
    if not all(map(is_run, names)):
        from gpuyard.cli.targets import own_name  # needs a plan, which is slow to load

        names = [own_name(stack, None, name) for name in names]
    found, user = [records.find(name) for name in names], user_of(records.kube)
    owners = sorted({each.about.user for each, _ in found} - {user})
    if (
        owners
        and not yes
        and sys.stdin.isatty()
        and not typer.confirm(f"Stop the work of {printable(', '.join(owners))}?", err=True)
    ):
        raise typer.Exit(1)
    before = [run for each, indexes in found for run in stop_runs(records.kube, each, indexes, user)]
    if as_json:
        return print_json({"stopped": [each.name for each in before if not each.has_ended]})
    for each in before:
        print(f"{each.name} had already ended: {each.phase}." if each.has_ended else f"Stopped {each.name}.")
    return None


def _start_keepers(stack: str | None, lacking: list[Submission]) -> None:
    from gpuyard.runs.keeper import accounts_in, wake_keeper  # needs a plan, which is slow to load

    deployed = load_deployed(stack)
    for each in lacking:
        kube, plan = deployed.records.kube, deployed.plan(each.about.team or "")
        try:
            if workload := plan.workloads.get(each.about.workload) or next(iter(plan.workloads.values()), None):
                wake_keeper(kube, plan.cluster, workload, accounts_in(kube, each.namespace))
                progress(f"The keeper of runs in {each.namespace} had been deleted. It has been started again.")
        except GpuyardError as error:
            progress(f"The keeper of runs in {each.namespace} has been deleted, and cannot be started again. {error}")


def _print_account(account: Account) -> None:
    def times(of: Mapping[str, Any]) -> list[str]:
        return [duration(of[state]) if of[state] else "" for state in STATES]

    rows = [["attempt", "began", *STATES, "why it ended"]]
    for each in account.attempts:
        why = ": ".join(filter(None, (each["cause"], each["detail"])))
        rows.append([each["number"], each["began"], *times(each), printable(why, 400)])
    print()
    print_table([*rows, *([["all", "", *times(account.totals), ""]] if len(rows) > 2 else [])])
    history = account.history
    if history.tries:
        _print_tries(history.tries)
    if history.avoided:
        print(f"\nIt keeps off these nodes: {printable(', '.join(history.avoided), 1000)}.")
    if history.stall:
        print(f"\nIt is stalled: {printable(history.stall.summary, 500)}.", *stack_lines(history.stall), sep="\n")


def _print_tries(tries: list[Try]) -> None:
    rows = [["pool", "GPUs", "an hour", "asked", "waited", "what came of it"]]
    for each in tries[-_MOST_TRIES:]:
        waited = duration(max((each.placed or each.ended or time.time()) - each.at, 1))
        size = (printable(each.entry.pool or "", 80), str(each.entry.gpus), str(price_of(each.entry)))
        rows.append([*size, stamp(each.at) or "", waited, printable(outcome(each), 400)])
    print()
    print_table(rows)
    if leaves := tries[-1].leaves:
        print(f"\nUnless its nodes come, it tries another entry in {duration(max(leaves - time.time(), 1))}.")


def _row(run: RunStatus) -> tuple[str, ...]:
    about = run.submission.about
    values = " ".join(f"{name}={value}" for name, value in run.submission.values(run.index).items())
    used = (duration(run.seconds), str(run.cost)) if run.seconds else ("", "")
    pool, hourly = (run.pool or "", run.per_hour_now) if run.can_move else ("", Money())
    cells = (run.name, about.team or "", about.user, run.phase, pool, str(run.gpus), *used)
    return (
        *(printable(each, 80) for each in (*cells, str(hourly) if hourly.known else "")),
        printable(run.detail, 160 if run.can_move else 80),
        printable(values, 80),
    )
