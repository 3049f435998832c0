"""`gpuyard diff`."""

from typing import Annotated

import typer

from gpuyard.cli.options import AnyStack, Json
from gpuyard.cli.printing import print_json
from gpuyard.lifecycle.review.compare import compare
from gpuyard.lifecycle.review.report import as_markdown, as_text
from gpuyard.stack.spec.project import Project

app = typer.Typer()


@app.command()
def diff(
    base: Annotated[
        str, typer.Option(metavar="REF", help="The git revision to compare the working tree with.")
    ] = "HEAD",
    stack: AnyStack = None,
    preview: Annotated[
        bool,
        typer.Option(
            "--preview", help="Run pulumi preview to list the changed resources, instead of working them out offline."
        ),
    ] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown for a pull-request comment.")] = False,
    as_json: Json = False,
) -> None:
    """Say what a change does to resources, running jobs, data and cost."""
    changes = compare(Project.here(), base, stack, preview)
    ok = all(change.ok for change in changes)
    if as_json:
        print_json({"ok": ok, "stacks": [change.to_json() for change in changes]})
    else:
        print(as_markdown(changes) if markdown else as_text(changes))
    raise typer.Exit(0 if ok else 1)
