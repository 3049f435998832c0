"""`gpuyard sandbox` and `gpuyard rehearse`."""

import dataclasses
import os
import signal
from typing import Annotated

import typer

from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.cli.options import AnyStack, Json, Stack
from gpuyard.cli.printing import paint, print_findings, print_json, print_table, print_verdict, progress
from gpuyard.plan import check_file
from gpuyard.runs.advice.wording import hourly
from gpuyard.sandbox import rehearsal
from gpuyard.sandbox.rehearsal import Rehearsal
from gpuyard.sandbox.session import Sandbox
from gpuyard.sandbox.stockout import Outcome, Stockout
from gpuyard.stack.spec.project import Project, stack_name

app = typer.Typer()

_SCOPE = "No container ran and nothing reached Google Cloud: this shows admission and placement only."


@app.command(context_settings={"allow_interspersed_args": False})
def sandbox(
    command: Annotated[list[str] | None, typer.Argument(help="The command to run, after --. Default: a shell.")] = None,
    stack: AnyStack = None,
) -> None:
    """Run a shell or one command in which pulumi, kubectl and gpuyard talk to a throwaway local cloud."""

    project = Project.here()
    files = project.chosen(stack)
    progress("Starting a sandbox...")
    with Sandbox(project, {stack_name(file): file for file in files}, idle_cluster=True) as box:
        if not command:
            progress("This shell works on a copy of the project. Try pulumi up; when you exit, everything is removed.")
            box.copy.env["PS1"] = "(sandbox) $ "
            for startup in (".bashrc", ".zshrc"):
                (box.scratch.folder("home") / startup).write_text("PS1='(sandbox) $ '\n")
        # Ctrl-C is for the command, which may want to finish cleanly; the sandbox ends after it.
        signal.signal(signal.SIGINT, lambda *_: None)
        argv = command or [os.environ.get("SHELL") or "sh"]
        try:
            code = box.run(argv).returncode
        except OSError as error:
            raise GpuyardError(
                f"Cannot run {argv[0]}: {error.strerror}. Give a program and its arguments after --."
            ) from None
    raise typer.Exit(code if code >= 0 else 128 - code)


@app.command()
def rehearse(
    stack: Stack = None,
    pools: Annotated[
        list[str] | None,
        typer.Option(
            "--stockout", metavar="POOL", help="Give this pool no node, and show where its runs go. Can be repeated."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Try a stack in a local sandbox, with no cloud account: preview it, create it, place every pod, and destroy it."""
    project = Project.here()
    file = project.stack_file(stack)
    checked = check_file(file, project)
    if not checked.ok:
        if as_json:
            print_verdict(False, checked.findings)
        else:
            print_findings(checked.findings)
        raise typer.Exit(1)

    plan = checked.plan()
    stockout = Stockout(plan, pools or [])
    with Sandbox(project, {stack_name(file): file}) as box:
        report = rehearsal.rehearse(plan, box, lambda step: progress(f"... {step}"), stockout)
    if as_json:
        outcomes = [each.to_json() for each in report.outcomes]
        print_json({"ok": report.ok, **dataclasses.asdict(report), "outcomes": outcomes, "containersRan": False})
    else:
        _print_report(report)
    raise typer.Exit(0 if report.ok else 1)


def _print_report(report: Rehearsal) -> None:
    verdict = paint("passed", "green") if report.ok else paint("failed", "red")
    print(f"\nThe rehearsal of {report.stack} {verdict} in {report.seconds:.0f} s.")
    if report.resources:
        names = {"gcp": "Google", "kubernetes": "Kubernetes", "pulumi-python": "code archive"}
        counts = (f"{count} {names.get(provider, provider)}" for provider, count in sorted(report.resources.items()))
        print(f"  Created {listing(counts, 'and')} resources.")
    for each in report.skipped:
        print(f"  Skipped {each}: the sandbox's Google provider is too old for it.")
    if any("Kueue" in event for event in report.events):
        print("\n".join(["  In order:", *(f"    {event}" for event in report.events)]))
    if report.placements:
        print(f"  Placed {len(report.placements)} pods:")
        rows = [
            (f"{each.workload}/{each.role}", each.pod, f"on {each.node}", each.machine) for each in report.placements
        ]
        print_table(sorted(rows)[:40], "    ")
        if len(rows) > 40:
            print(f"    and {len(rows) - 40} more")
    if report.changes == []:
        print("  A second preview found no change.")
    if report.kept is not None:
        print("  Destroy was clean" + (f", and kept the {listing(report.kept, 'and the')}." if report.kept else "."))
    if report.error:
        print(report.error)
    print(f"  {_SCOPE}")
    if report.outcomes or (report.stockout and report.ok):
        print(f"\nWith no node in {listing(report.stockout)}:")
        lines = [line for each in report.outcomes for line in _outcome_lines(each)]
        print("\n".join(f"  {line}" for line in lines or ["Nothing changes, since no workload needs a node there."]))


def _outcome_lines(outcome: Outcome) -> list[str]:
    name = outcome.workload + (f" (team {outcome.team})" if outcome.team else "")
    tried = f"gets no node on {', then '.join(outcome.tried)}"
    if outcome.waits_for:
        return [f"{name} waits for {listing(outcome.waits_for, 'and')}."]
    if not outcome.pool or not outcome.per_hour:
        fix = ["One of these edits would give it somewhere to go:", *outcome.advice] if outcome.advice else []
        return [f"{name} {tried}, and waits.", *(f"  {line}" for line in fix)]
    went = f"{tried}, and moves to" if outcome.tried else "stays on"
    return [f"{name} {went} {outcome.pool}: {outcome.nodes} x {outcome.gpus} GPUs, {hourly(outcome.per_hour)}."]
