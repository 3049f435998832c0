"""What each rank's last readings say: its use, and whether it is idle or a straggler."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuyard.access.fanout.member import ranges
from gpuyard.clients.kube import name_of
from gpuyard.runs.usage.nvidia import Gpu
from gpuyard.runs.usage.ranks import Rank
from gpuyard.runs.usage.sampler import Reading

HISTORY = 15
"""How many readings are kept, shown and judged."""
LEAST_READINGS = 3
"""No GPU is marked on fewer, since one reading covers a second at most."""
IDLE_BELOW = 5
STRAGGLER_GAP = 25
"""By how many points a GPU's mean use is below the median of its peers'."""


@dataclass(frozen=True)
class RankUse:
    """One rank. None stands for unknown throughout."""

    rank: Rank
    readings: Sequence[Reading]
    """The oldest first, and at least one."""
    shared: bool = False
    """Its GPUs' figures may include other pods' work."""
    stragglers: tuple[str, ...] = ()
    """The indexes of such GPUs."""

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.readings[-1].gpus.found

    @property
    def history(self) -> list[float | None]:
        """The mean use of its GPUs at each reading."""
        totals = [(self._total(each, "use"), len(each.gpus.found)) for each in self.readings]
        return [None if total is None else total / count for total, count in totals]

    @property
    def gpu_memory(self) -> tuple[float | None, float | None]:
        """What is used, and what there is."""
        return self._total(self.readings[-1], "memory"), self._total(self.readings[-1], "memory_total")

    @property
    def cores(self) -> float | None:
        earlier = [each.counters for each in self.readings[:-1] if each.counters.clock is not None]
        return self.readings[-1].counters.cores_since(earlier[-1]) if earlier else None

    @property
    def memory(self) -> int | None:
        return self.readings[-1].counters.memory

    @property
    def uses(self) -> dict[str, list[float]]:
        """The known readings of each GPU that has enough of them to be judged, the last among them."""
        known: dict[str, list[float]] = defaultdict(list)
        for gpu in (gpu for each in self.readings for gpu in each.gpus.found):
            known[gpu.index] += [] if gpu.use is None else [gpu.use]
        now = (gpu.index for gpu in self.gpus if gpu.use is not None)
        return {index: known[index] for index in now if len(known[index]) >= LEAST_READINGS}

    @property
    def idle(self) -> tuple[str, ...]:
        """The indexes of its idle GPUs. If it sees more than it holds, one can tell only when all are idle."""
        found = tuple(index for index, uses in self.uses.items() if max(uses) < IDLE_BELOW)
        return found if len(self.gpus) <= self.rank.gpus or len(found) == len(self.gpus) else ()

    @property
    def marks(self) -> list[str]:
        marked = {"straggler": self.stragglers, "idle": self.idle}
        return [
            word if len(indexes) == len(self.gpus) else f"{word} (GPU {ranges(indexes)})"
            for word, indexes in marked.items()
            if indexes
        ]

    @property
    def notes(self) -> list[str]:
        """Why a figure is unknown, or means less than it seems to."""
        last, seen = self.readings[-1], len(self.gpus)
        notes = [
            last.problem,
            last.gpus.problem,
            not last.problem and self.memory is None and "its cgroup cannot be read",
            seen and seen != self.rank.gpus and f"it holds {self.rank.gpus} and sees {seen} GPUs",
            any(each.is_partition for each in self.gpus) and "MIG: NVIDIA reports no use for a partition",
            self.shared and "shared: the GPU's figures are those of all pods on it",
        ]
        return [each for each in notes if isinstance(each, str)]

    def to_json(self) -> dict[str, Any]:
        rank, uses, idle, (used, total) = self.rank, self.uses, self.idle, self.gpu_memory
        devices = [
            {
                "index": each.index,
                "name": each.name,
                "uuid": each.uuid,
                "use": each.use,
                "memoryBytes": each.memory,
                "memoryTotalBytes": each.memory_total,
                "mig": each.is_partition,
                "idle": each.index in idle if each.index in uses else None,
                "straggler": each.index in self.stragglers if each.index in uses and not self.shared else None,
            }
            for each in self.gpus
        ]
        limit = rank.resource("limits", "memory")
        return {
            "workload": rank.workload,
            "rank": rank.name,
            "team": rank.team,
            "user": rank.user,
            "pod": name_of(rank.pod),
            "node": rank.pod["spec"]["nodeName"],
            "gpus": rank.gpus,
            "gpuUse": _rounded(self.history[-1]),
            "gpuUseHistory": [_rounded(each) for each in self.history],
            "gpuMemoryBytes": used,
            "gpuMemoryTotalBytes": total,
            "cpuCores": _rounded(self.cores),
            "cpuRequestCores": rank.resource("requests", "cpu"),
            "memoryBytes": self.memory,
            "memoryLimitBytes": limit and int(limit),
            "idle": len(idle) == len(self.gpus) if uses else None,
            "straggler": bool(self.stragglers) if uses and not self.shared else None,
            "shared": self.shared,
            "devices": devices,
            "notes": self.notes,
        }

    @staticmethod
    def _total(reading: Reading, field: str) -> float | None:
        values = [getattr(each, field) for each in reading.gpus.found]
        return sum(values) if values and None not in values else None


def judged(ranks: Iterable[tuple[Rank, Sequence[Reading]]]) -> list[RankUse]:
    """Returns each rank's use, with what only the other ranks can tell: who shares a GPU, and who lags."""
    found = [RankUse(rank, readings) for rank, readings in ranks]
    holders = Counter(gpu.uuid for each in found for gpu in each.gpus if gpu.uuid and not gpu.is_partition)
    found = [replace(each, shared=_is_shared(each, holders)) for each in found]
    groups: dict[object, dict[tuple[str, str], float]] = defaultdict(dict)
    for each in (each for each in found if each.rank.peers and not each.shared):
        groups[each.rank.peers] |= {(each.rank.uid, index): statistics.fmean(uses) for index, uses in each.uses.items()}
    lagging = {key for means in groups.values() for key in _lagging(means)}
    return [
        replace(each, stragglers=tuple(gpu.index for gpu in each.gpus if (each.rank.uid, gpu.index) in lagging))
        for each in found
    ]


def _is_shared(use: RankUse, holders: Counter[str]) -> bool:
    seen_by_others = any(holders[gpu.uuid or ""] > 1 for gpu in use.gpus)
    return use.rank.takes_turns or seen_by_others or len(use.gpus) > use.rank.gpus


def _lagging(means: dict[tuple[str, str], float]) -> list[tuple[str, str]]:
    """Returns the GPUs that are far less busy than most. Those that wait for one in a collective count as busy."""
    usual = statistics.median_high(means.values()) if means else 0
    return [key for key, mean in means.items() if usual - mean >= STRAGGLER_GAP]


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 2)
