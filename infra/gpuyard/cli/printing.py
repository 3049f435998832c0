"""The ways of printing that the commands share."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import typer

from gpuyard.base.findings import Finding
from gpuyard.base.text import harmless, one_line
from gpuyard.cli.screen import meant


def paint(text: str, colour: str) -> str:
    wanted = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return meant(typer.style(harmless(text), fg=colour, bold=True)) if wanted else text


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    pieces = json.JSONEncoder(indent=2).iterencode(value)
    while text := "".join(islice(pieces, 10_000)):  # all at once, a long report would take twice the memory
        print(text, end="")
    print()


def print_verdict(ok: bool, findings: Iterable[Finding]) -> None:
    """Prints the result of a check as JSON."""
    print_json({"ok": ok, "findings": [finding.to_json() for finding in findings]})


def print_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        word = f"{finding.severity}:"
        print(str(finding).replace(word, paint(word, "red" if finding.severity == "error" else "yellow"), 1))


def print_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Prints plain columns. They never wrap, so that they can be piped."""
    for line in table_lines(rows):
        print(indent + line)


def table_lines(rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [["-" if cell is None or cell == "" else one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def without_empty_columns(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Returns a table without the columns that have only a heading."""
    used = [index for index in range(len(rows[0])) if any(row[index] for row in rows[1:])]
    return [[row[index] for index in used] for row in rows]
