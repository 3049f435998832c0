"""Reads the data files, each only when it is first needed."""

import csv
import re
from pathlib import Path

DATA = Path(__file__).with_name("data")
DATE = "2026-12-25"
"""When the facts were collected."""


def rows(name: str, first: str | None = None) -> list[dict[str, str]]:
    """A table's rows: all, or those whose first column is `first`."""
    header, _, body = (DATA / f"{name}.csv").read_text().partition("\n")
    lines = body.splitlines() if first is None else re.findall(f"\n({re.escape(first)},.*)", f"\n{body}")
    return list(csv.DictReader([header, *lines]))
