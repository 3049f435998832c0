"""`gpuyard down`, `reap` and `repair`."""

from typing import Annotated

import typer

from gpuyard.cli.options import AnyStack, Json, Stack
from gpuyard.cli.printing import print_json, progress
from gpuyard.cli.terminal import Terminal, print_destroyed
from gpuyard.lifecycle import reap as reaping
from gpuyard.lifecycle.destroy import DestroyOptions, destroy
from gpuyard.lifecycle.repair import await_creations, open_for_update
from gpuyard.lifecycle.stack_file import read_stack_file
from gpuyard.stack.spec.project import Project

app = typer.Typer()


@app.command()
def down(
    stack: Stack = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask. A script needs this to end work or to delete data.")
    ] = False,
    cluster_gone: Annotated[
        bool,
        typer.Option(
            "--cluster-gone",
            help="Use this if the stack's existing cluster was deleted. Its objects are dropped from the state.",
        ),
    ] = False,
    as_deployed: Annotated[
        bool,
        typer.Option(
            "--as-deployed",
            help="Keep or delete data by the onDestroy values of the last pulumi up, not those in the stack file.",
        ),
    ] = False,
) -> None:
    """Destroy a stack and list the data that is kept. Works even after an interrupted update or a deleted cluster."""
    found = read_stack_file(Project.here(), stack)
    options = DestroyOptions(cluster_gone, as_deployed, agreed=yes)
    print_destroyed(found.config.stack, destroy(found, Terminal(), options))


@app.command()
def reap(
    stack: AnyStack = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Destroy the stacks. Without this option, they are only listed.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Find the stacks that are due by their teardown section (jobs ended, or time up). With --yes, destroy them."""
    project, results = Project.here(), []
    for name in [stack] if stack else reaping.candidates(project):
        results.append(result := reaping.reap(project, name, Terminal(), really=yes))
        if result.destroyed:
            print_destroyed(name, result.destroyed, progress if as_json else print)
    ok = all(each.outcome != "failed" for each in results)
    if as_json:
        entries = [{"stack": each.stack, "outcome": each.outcome, "reason": each.reason} for each in results]
        print_json({"ok": ok, "stacks": entries})
    else:
        lines = [f"{each.stack}: {each.outcome}: {each.reason}" for each in results]
        print("\n".join(lines) or "No stack has a teardown section.")
        if any(each.outcome == "due" for each in results):
            print("Nothing was destroyed. Pass --yes to destroy those that are due.")
    raise typer.Exit(0 if ok else 1)


@app.command()
def repair(stack: Stack = None) -> None:
    """Repair Pulumi's state after Pulumi was killed or the cluster was deleted, so that pulumi up works again."""
    engine, state = open_for_update(read_stack_file(Project.here(), stack), Terminal(), unlock=True)
    await_creations(engine, state, Terminal())
    print("The state records no unfinished operation, and the stack is not locked.")
