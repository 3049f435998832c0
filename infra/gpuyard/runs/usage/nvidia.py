"""Reads what nvidia-smi prints. Whatever is not a number, such as `[N/A]`, is unknown and never zero."""

import re
from dataclasses import dataclass

from gpuyard.base.units import MIB

QUERY = "index,uuid,name,utilization.gpu,memory.used,memory.total,mig.mode.current"
_PARTITION = re.compile(r"\|\s*(\d+)\s+(\d+)\s+\d+\s+\d+\s*\|([^|]*)\|")
"""A row of the table "MIG devices": the GPU, its GPU instance, two more ids, and the memory."""


@dataclass(frozen=True)
class Gpu:
    index: str
    name: str | None = None
    uuid: str | None = None
    use: float | None = None
    """The percentage of the last moment, a second at most, in which a kernel ran."""
    memory: int | None = None
    memory_total: int | None = None
    is_partition: bool = False
    """It is a MIG partition, for which NVIDIA gives memory and no use."""


@dataclass(frozen=True)
class Gpus:
    found: tuple[Gpu, ...] = ()
    problem: str | None = None
    """Why some or all are missing."""


def read_gpus(text: str) -> Gpus:
    """Reads the output of `--query-gpu` with `--format=csv`. On MIG, that of plain `nvidia-smi` follows it."""
    query, _, tables = text.partition("\n+-")
    names: list[str] = []
    found: list[Gpu] = []
    others = []
    for line in filter(None, map(str.strip, query.splitlines())):
        cells = [each.strip() for each in line.split(",")]
        if not names and "utilization.gpu [%]" in cells:
            names = [each.partition(" [")[0] for each in cells]
        elif len(cells) == len(names):
            found += _devices(dict(zip(names, cells, strict=True)), len(found), tables)
        elif not (tables and re.match(r"\w{3} \w{3} +\d+ \d\d:", line)):  # the date above the tables
            others.append(line)
    return Gpus(tuple(found), next(iter(others), None if found else "nvidia-smi lists no GPU"))


def _devices(row: dict[str, str], place: int, tables: str) -> list[Gpu]:
    index, name, uuid = row.get("index", str(place)), _text(row.get("name")), _text(row.get("uuid"))
    if row.get("mig.mode.current") != "Enabled":
        memory = _bytes(row.get("memory.used", "")), _bytes(row.get("memory.total", ""))
        return [Gpu(index, name, uuid, _number(row["utilization.gpu"], "%"), *memory)]
    # The query's memory is the whole card's, if it is given at all. Compute instances share their GPU instance's.
    partitions: dict[str, Gpu] = {}
    for gpu, instance, cell in _PARTITION.findall(tables.partition("MIG devices:")[2]):
        used, _, total = cell.partition("/")
        if gpu == index and instance not in partitions:
            partitions[instance] = Gpu(f"{gpu}/{instance}", name, uuid, None, _bytes(used), _bytes(total), True)
    return list(partitions.values()) or [Gpu(index, name, uuid, is_partition=True)]


def _text(cell: str | None) -> str | None:
    return None if not cell or cell.startswith("[") or cell == "N/A" else cell


def _number(cell: str, unit: str) -> float | None:
    match = re.fullmatch(rf"(\d{{1,9}}(?:\.\d+)?) ?{unit}", cell.strip())
    return float(match[1]) if match else None


def _bytes(cell: str) -> int | None:
    count = _number(cell, "MiB")
    return None if count is None else int(count * MIB)
