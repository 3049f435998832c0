"""Options and ways of printing that the commands share."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuyard.findings import Finding
from gpuyard.plan import Plan, check_file
from gpuyard.spec.project import Project


def _stack_names() -> list[str]:
    project = Project.find(Path.cwd())
    return list(project.stack_files()) if project else []


Stack = Annotated[
    str | None,
    typer.Option("--stack", "-s", help="The stack. Default: the project's only one.", autocompletion=_stack_names),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def load_plan(stack: str | None) -> Plan:
    project = Project.here()
    return check_file(project.stack_file(stack), project).plan()


def load_draft(stack: str | None) -> Plan:
    """Errors or not: a stack that is up must stay within reach while its file is being edited."""
    project = Project.here()
    checked = check_file(project.stack_file(stack), project)
    lost = any(each.severity == "error" and each.rule in ("after", "file") for each in checked.findings)
    return checked.draft if checked.draft and not lost else checked.plan()


def paint(text: str, colour: str) -> str:
    return typer.style(text, fg=colour, bold=True) if sys.stdout.isatty() and not os.environ.get("NO_COLOR") else text


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        word = f"{finding.severity}:"
        print(str(finding).replace(word, paint(word, "red" if finding.severity == "error" else "yellow"), 1))


def print_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Plain columns that never wrap, so that they can be piped."""
    cells = [["-" if cell is None or cell == "" else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
