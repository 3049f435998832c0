"""`gpuyard check`."""

from pathlib import Path
from typing import Annotated

import typer

from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import StackRefused
from gpuyard.cli.options import AnyStack, Json
from gpuyard.cli.printing import paint, print_findings, print_verdict
from gpuyard.plan import Checked, check_file
from gpuyard.stack.spec.project import Project

app = typer.Typer()


@app.command()
def check(
    files: Annotated[
        list[Path] | None, typer.Argument(help="The stack files to check. Default: all of the project's.")
    ] = None,
    stack: AnyStack = None,
    live: Annotated[
        bool,
        typer.Option(
            "--live",
            help="Also check against your project's policies and quotas, and Google's current versions and zones.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Check stack files for mistakes. It works offline, unless you pass --live."""
    try:
        chosen = _chosen(files or [], stack)
        results = [check_file(file, project) for file, project in chosen]
    except StackRefused as refusal:
        chosen, results = [], [Checked(None, refusal.findings)]
    if live:
        from gpuyard.lifecycle.stack_file import check_live  # `check` alone needs none of the upper layers

        results = [check_live(result) for result in results]
    findings, ok = [finding for result in results for finding in result.findings], all(result.ok for result in results)
    if as_json:
        print_verdict(ok, findings)
    else:
        print_findings(findings)
        for (file, _), result in zip(chosen, results, strict=False):
            errors = sum(finding.severity == "error" for finding in result.findings)
            print(f"{file}: {paint('ok', 'green') if result.ok else f'{errors} error' + 's' * (errors > 1)}")
    raise typer.Exit(0 if ok else 1)


def _chosen(files: list[Path], stack: str | None) -> list[tuple[Path, Project | None]]:
    if files and not stack:
        return [(file, None) for file in files]
    project = Project.here()
    own = project.chosen(stack)
    if not own:
        raise GpuyardError(f"There is no Pulumi.STACK.yaml in {project.stack_dir}. Make one: pulumi stack init STACK")
    return [*((file, project) for file in own), *((file, None) for file in files)]
