"""`cost` over a ledger of 100,000 runs against one of 10,000, in a bucket on loopback, with no cluster."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.measure import Row, side_by_side
from benchmarks.transfer import GPUYARD
from gpuyard.agent.ledger import Entry, Head, write_head
from gpuyard.plan import check_file
from gpuyard.sandbox.storage import StorageServer
from gpuyard.stack.model.names import history_bucket
from tests.support import BASE, edited, make_project

_RUNS = {"many": 100_000, "few": 10_000}
_TEAMS = "abcd"


class _Folder:
    room: int | None = None

    def __init__(self, root: Path) -> None:
        self._root = root

    def get(self, name: str) -> bytes | None:
        return (self._root / name).read_bytes()

    def put(self, name: str, data: bytes) -> None:
        (self._root / name).parent.mkdir(parents=True, exist_ok=True)
        (self._root / name).write_bytes(data)


def cost() -> Iterator[Row]:
    """Each run has two pods, and all are within the 30 days that `cost` shows."""
    teams = {key: {"members": ["ada@example.com"], "gpus": {"a100": 1}} for key in _TEAMS}
    with tempfile.TemporaryDirectory() as folder, closing(StorageServer(Path(folder), Path(folder))) as server:
        project = make_project(Path(folder, "project"), **dict.fromkeys(_RUNS, edited(BASE, {"teams": teams})))
        for name, count in _RUNS.items():
            plan, now = check_file(project.stack_file(name)).plan(), int(time.time())
            shelf = _Folder(Path(folder, history_bucket(plan.cluster.names.prefix)))
            for place, team in enumerate(plan.teams.values()):
                runs = range(place, count, len(_TEAMS))
                pods = [_entry(run, now - 86400 - run * 20) for run in reversed(runs) for _ in range(2)]
                write_head(shelf, team.namespace, Head(now, closed=pods))
        options = {"cwd": project.root, "env": os.environ | {"STORAGE_EMULATOR_HOST": f"127.0.0.1:{server.port}"}}
        for flags in ([], ["--json"]):
            many, few = side_by_side([[GPUYARD, "cost", "-s", name, *flags] for name in _RUNS], 3, **options)
            yield Row.ratio(
                f"`{' '.join(['cost', *flags])}` over 100,000 runs against 10,000", 11, many.seconds, few.seconds
            )
            yield Row("its memory", 300, many.megabytes, "MB")


def _entry(run: int, start: int) -> Entry:
    workload = f"train{run % 20}"
    return Entry(
        f"{workload}-1201-r{run:06}",
        workload,
        f"user{run % 50}@example.com",
        start,
        start + 600 + run % 3000,
        2,
        7.5,
        [],
    )
