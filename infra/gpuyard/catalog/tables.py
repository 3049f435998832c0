"""Reads the data files, each only when it is first needed."""

import csv
from pathlib import Path

DATA = Path(__file__).with_name("data")
DATE = "2026-12-25"
"""When the facts were collected."""


def rows(name: str, first: str | None = None) -> list[dict[str, str]]:
    """A table's rows: all, or those whose first column is `first`."""
    header, _, body = (DATA / f"{name}.csv").read_text().partition("\n")
    if first is None:
        return list(csv.DictReader([header, *body.splitlines()]))
    # Such rows mostly stand together, so only the stretch from the first to the last is split into lines.
    body, prefix = f"\n{body}\n", f"{first},"
    start, last = body.find(f"\n{prefix}"), body.rfind(f"\n{prefix}")
    stretch = body[start : body.index("\n", last + 1)] if start >= 0 else ""
    return list(csv.DictReader([header, *(line for line in stretch.splitlines() if line.startswith(prefix))]))
