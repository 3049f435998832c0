"""`gpuyard submit`."""

import sys
import time
from typing import Annotated

import typer

from gpuyard.access.phases import FAILED, RUNNING, SUCCEEDED
from gpuyard.agent.record import MOST_RUNS
from gpuyard.agent.submission import Submission
from gpuyard.base.text import printable
from gpuyard.base.units import amount, duration
from gpuyard.cli.live_stack import load_deployed
from gpuyard.cli.options import Json, Stack, Yes, workload_names
from gpuyard.cli.printing import print_json, progress
from gpuyard.cli.ranks import print_line
from gpuyard.runs.deployed_stack import DeployedStack
from gpuyard.runs.listing import WAITING, RunStatus, statuses
from gpuyard.runs.logs import RunWatch
from gpuyard.runs.overrides import Overrides
from gpuyard.runs.proposal import DEFAULT_PARALLEL, Proposal, propose
from gpuyard.runs.submit import submit as submit_runs
from gpuyard.stack.model.money import total

app = typer.Typer()

_STALL_SECONDS = 20
_MOST_NAMED = 20


@app.command()
def submit(
    workload: Annotated[
        str, typer.Argument(help="The job in the stack to use as the template.", autocompletion=workload_names)
    ],
    args: Annotated[list[str] | None, typer.Argument(help="Extra arguments for the job's command, after --.")] = None,
    stack: Stack = None,
    keys: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override one of the job's keys, such as nodes=2."),
    ] = None,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Set an environment variable.")] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B",
            help="Start one run per value of an environment variable. Repeat it for all combinations, "
            f"up to {MOST_RUNS} runs.",
        ),
    ] = None,
    parallel: Annotated[
        int | None,
        typer.Option(
            min=1,
            help=f"How many runs of the sweep may run at once. Default: {DEFAULT_PARALLEL}, or fewer for a small pool.",
        ),
    ] = None,
    team: Annotated[
        str | None, typer.Option(help="The team to run as, if several of your teams have this job.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Stream the logs, and exit with 0 only if every run succeeds.")
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Start runs of one of the stack's jobs, with your local code. It changes nothing in the stack."""
    overrides = Overrides.parse(keys or [], env or [], args or [], sweep or [])
    deployed = load_deployed(stack)
    proposal = propose(deployed, workload, team, overrides, parallel)
    _describe(proposal)
    if not yes and sys.stdin.isatty() and not typer.confirm("Submit?", default=True, err=True):
        raise typer.Exit(1)
    submission = submit_runs(deployed.records.kube, proposal)
    _announce(submission, deployed.records.stack, follow, as_json)
    if follow:
        runs = _follow(deployed, submission, as_json)
        ok = all(each.phase == SUCCEEDED for each in runs)
    else:
        ended = len(submission.unfinished()) < len(submission.runs)
        runs = statuses(deployed.records.kube, [submission]) if as_json or ended else []
        ok = not any(each.phase == FAILED for each in runs)
        for each in (each for each in runs if each.phase == FAILED):
            progress(f"{each.name} failed: {each.detail}")
    if as_json:
        print_json({"ok": ok, "runs": [each.to_json() for each in runs]})
    raise typer.Exit(0 if ok else 1)


def _describe(proposal: Proposal) -> None:
    workload, count, team = proposal.workload, proposal.overrides.count, proposal.plan.cluster.team
    gpus = sum(pod.gpus * pod.replicas for pod in workload.pods)
    size = f"{gpus or 'no'} GPU{'s' * (gpus != 1)}"
    what = (
        f"{count} runs of {workload.key}, {proposal.parallel} at a time, each"
        if count > 1
        else f"1 run of {workload.key},"
    )
    for each in proposal.warnings:
        progress(str(each))
    progress(f"{what} with {size}{f', for the team {team}' if team else ''}.")
    if code := workload.code:
        progress(f"Code: {code.folder} ({len(code.sizes):,} files, {amount(code.total)}, hash {code.digest[:12]})")
    if proposal.per_hour.unknown and not proposal.per_hour.known:
        progress(f"Cost: unknown, since there is no price for {'; '.join(sorted(proposal.per_hour.unknown))}.")
    else:
        limit = (
            f"{proposal.at_most} in all if it takes the whole timeLimit"
            if proposal.at_most
            else "no limit without a timeLimit"
        )
        progress(f"Cost: {proposal.per_hour} an hour{' for each run' * (count > 1)}, and {limit}.")


def _announce(submission: Submission, stack: str, follow: bool, as_json: bool) -> None:
    """Prints the runs' names, alone on standard output unless something else goes there."""
    names = submission.runs
    if follow or as_json:
        progress(f"Submitted {', '.join(names) if len(names) <= _MOST_NAMED else f'{names[0]} to {names[-1]}'}.")
    else:
        print(*names, sep="\n", flush=True)
        progress(f"Submitted. Next: gpuyard runs -s {stack}, or gpuyard logs -s {stack} -f {submission.name}")


def _follow(deployed: DeployedStack, submission: Submission, as_json: bool) -> list[RunStatus]:
    indexes, stack = list(range(len(submission.runs))), deployed.records.stack
    watch = RunWatch(deployed.records.kube, submission, indexes, progress, _Reporter(deployed, submission))
    try:
        for line in watch.lines():
            if as_json:
                progress(f"[{line.member}] {line.text}")
            else:
                print_line(line)
    except KeyboardInterrupt:
        name = f"-s {stack} {submission.name}"
        progress(
            f"\nInterrupted. It goes on in the cluster. Follow it: gpuyard logs -f {name}. Stop it: gpuyard stop {name}"
        )
        raise typer.Exit(130) from None
    good, spent = sum(each.phase == SUCCEEDED for each in watch.runs), total(each.cost for each in watch.runs)
    seconds = duration(sum(each.seconds for each in watch.runs))
    progress(f"{good} of {len(watch.runs)} succeeded, in {seconds} of running. Estimated cost: {spent}")
    return watch.runs


class _Reporter:
    """Says each change of phase, and asks the doctor about a run that has failed or is stuck."""

    def __init__(self, deployed: DeployedStack, submission: Submission) -> None:
        self._deployed, self._submission = deployed, submission
        self._phases: dict[str, str] = {}
        self._said: set[tuple[str | None, str]] = set()
        self._examined = time.monotonic()

    def __call__(self, runs: list[RunStatus]) -> None:
        changed = [each for each in runs if self._phases.get(each.name) != each.phase]
        for each in changed:
            self._phases[each.name] = each.phase
            if each.phase != WAITING or each.index == 0:
                progress(f"{each.name}: {each.phase}" + f" ({printable(each.detail)})" * bool(each.detail))
        troubled = [each for each in changed if each.phase == FAILED]
        if time.monotonic() - self._examined > _STALL_SECONDS:
            self._examined = time.monotonic()
            troubled += [each for each in runs if not each.has_ended and each.phase not in (RUNNING, WAITING, "queued")]
        if troubled:
            self._examine(troubled)

    def _examine(self, runs: list[RunStatus]) -> None:
        from gpuyard.cli.terminal import print_problem  # the doctor is slow to load
        from gpuyard.runs.doctor import examine_runs

        for problem in examine_runs(self._deployed, self._submission, [each.index for each in runs]):
            if (problem.workload, problem.name) not in self._said:
                self._said.add((problem.workload, problem.name))
                print_problem(problem, progress)
