"""Reads the data files, each only when it is first needed."""

import csv
from functools import cache
from pathlib import Path

from gpuyard.base.text import decode

DATA = Path(__file__).with_name("data")
DATE = "2026-12-25"
"""The day on which the facts were collected."""


def rows(name: str, first: str | None = None) -> list[dict[str, str]]:
    """Returns a table's rows: all of them, or those whose first column is `first`."""
    header, *body = _table(name)
    return [dict(zip(header, row, strict=True)) for row in body if first in (None, row[0])]


@cache
def _table(name: str) -> list[list[str]]:
    return [row for row in csv.reader(decode((DATA / f"{name}.csv").read_bytes()).splitlines()) if row]
