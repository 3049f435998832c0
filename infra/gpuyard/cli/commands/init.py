"""`gpuyard init`."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from gpuyard.cli.scaffold.project import create_project
from gpuyard.platforms.gke.rules.cluster import PROJECT_ID

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to create the project in.")],
    project: Annotated[str, typer.Option(help="Your Google project's id.")] = "my-project",
) -> None:
    """Make a new Pulumi project with a stack, a small training program and GitHub workflows."""
    if not re.fullmatch(PROJECT_ID, project):
        raise typer.BadParameter(f"{project!r} is not a project id; see gcloud projects list", param_hint="--project")
    for name in create_project(folder, project):
        print(f"  {folder / name}")
    print(f"Next: cd {shlex.quote(str(folder))} && gpuyard show && gpuyard rehearse")
