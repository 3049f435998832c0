"""The table that `top` prints or draws."""

import sys
from collections.abc import Sequence

from gpuyard.base.text import printable
from gpuyard.base.units import GIB
from gpuyard.cli.printing import table_lines, without_empty_columns
from gpuyard.runs.usage.rank_use import RankUse

_HEADER = ("workload", "rank", "GPUs", "use", "history", "mark", "GPU GiB", "cores", "GiB", "team", "user", "note")
_UNKNOWN = "?"


def use_lines(ranks: Sequence[RankUse], height: int | None = None) -> list[tuple[str, bool]]:
    """Returns each line, and whether it is that of a marked rank. If `height` is too little, those are kept first."""
    room = len(ranks) if height is None or len(ranks) + 2 <= height else max(height - 3, 1)
    kept = sorted(range(len(ranks)), key=lambda place: (not ranks[place].marks, not ranks[place].notes))[:room]
    shown = [ranks[place] for place in sorted(kept)]
    table = table_lines(without_empty_columns([_HEADER, *map(_row, shown)]))
    lines = [(_summary(ranks), False), *zip(table, [False, *(bool(each.marks) for each in shown)], strict=True)]
    more = f"{len(ranks) - len(shown)} more ranks do not fit. Name a workload, or pass --once."
    return lines + [(more, False)] * (len(shown) < len(ranks))


def _summary(ranks: Sequence[RankUse]) -> str:
    held = sum(each.rank.gpus for each in ranks)
    idle = sum(min(len(each.idle), each.rank.gpus) for each in ranks)
    known = sum(min(sum(gpu.use is not None for gpu in each.gpus), each.rank.gpus) for each in ranks)
    counts = [f"GPUs held: {held}"]
    if any(each.uses for each in ranks):
        counts.append(f"idle: {idle}")
    if known < held:
        counts.append(f"use unknown: {held - known}")
    return ", ".join(counts)


def _row(use: RankUse) -> list[str]:
    rank, history = use.rank, use.history
    now = _UNKNOWN if history[-1] is None else f"{history[-1]:.0f}%"
    gpus = [str(rank.gpus), now, _bars(history), ", ".join(use.marks), _of(*use.gpu_memory, GIB)]
    cells = [
        rank.workload,
        rank.name,
        *(gpus if rank.gpus else [""] * len(gpus)),
        _of(use.cores, rank.resource("requests", "cpu")),
        _of(use.memory, rank.resource("limits", "memory"), GIB),
        rank.team or "",
        rank.user or "",
        "; ".join(use.notes),
    ]
    return [printable(each) for each in cells]


def _of(used: float | None, most: float | None, unit: int = 1) -> str:
    """Writes `used/most`. What is small and not nothing is never written as 0."""
    amount = None if used is None else used / unit
    text = _UNKNOWN if amount is None else "<0.1" if 0 < amount < 0.05 else f"{amount:.1f}"
    return f"{text}/{round(most / unit, 2 if most < unit else 1):g}" if most else text


def _bars(history: Sequence[float | None]) -> str:
    bars = "▁▂▃▄▅▆▇█" if (sys.stdout.encoding or "").lower().startswith("utf") else "_.:-=+*#"
    return "".join(_UNKNOWN if each is None else bars[min(int(each * 8 / 100), 7)] for each in history)
