"""Reads what `nvidia-smi` prints."""

import re

from gpuyard.access.fanout.member import Result
from gpuyard.access.fanout.reading import NONE, NOT_INSTALLED, UNKNOWN, Reading, failure, tally

# A value that the driver does not give is in brackets: [N/A], [Not Supported], [Insufficient Permissions].
_ROW = re.compile(r"([^,]+), (\d[\d.]*|\[[^]]*\]|N/A)(,.*)?")


def count_gpus(listing: str) -> int:
    """Counts the GPUs in the output of `nvidia-smi -L`. One that is split with MIG counts once."""
    return len(re.findall(r"^GPU \d+:", listing, re.MULTILINE))


def read(query: Result, listing: Result) -> Reading:
    """Reads the GPUs' names and driver from a query for them in CSV, and their MIG devices from `nvidia-smi -L`."""
    if query.code == NOT_INSTALLED:
        return Reading({"gpus": NONE, "driver": NONE})
    lines = [line.strip() for line in query.output.splitlines()]
    rows = [row for line in lines if (row := _ROW.fullmatch(line))]
    drivers = [row[2] for row in rows if _value(row[2]) != UNKNOWN]
    found = Reading({"gpus": tally(_value(row[1]) for row in rows), "driver": drivers[0] if drivers else UNKNOWN})
    lost = [line for line in lines if line.startswith("Unable to determine the device handle")]
    if query.code or lost or not rows:
        found.facts["gpus"] = UNKNOWN
        found.problems.append(failure("nvidia-smi", Result(query.code or 1, lost[0]) if lost else query))
    if slices := re.findall(r"^\s+MIG (\S+)\s+Device\s+\d+:", listing.output, re.MULTILINE):
        found.facts["mig"] = tally(slices)
    return found


def _value(cell: str) -> str:
    return UNKNOWN if cell.startswith("[") or cell == "N/A" else cell
