"""Reads the data files, each only when it is first needed."""

import csv
from pathlib import Path

DATA = Path(__file__).with_name("data")
DATE = "2026-12-25"
"""When the facts were collected."""


def rows(name: str, first: str | None = None) -> list[dict[str, str]]:
    """A table's rows: all, or those whose first column is `first`. Rows are sorted by that column."""
    header, _, body = (DATA / f"{name}.csv").read_text().partition("\n")
    if first is not None:
        body = f"\n{body}"
        start, last = body.find(f"\n{first},"), body.rfind(f"\n{first},")
        body = body[start : body.index("\n", last + 1)] if start >= 0 else ""
    return list(csv.DictReader([header, *body.splitlines()]))
