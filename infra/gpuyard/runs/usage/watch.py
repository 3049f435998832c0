"""Follows the use of a stack's ranks from one refresh to the next."""

import time
from collections import defaultdict, deque
from functools import partial

from gpuyard.clients.pod_streams import PodCommand
from gpuyard.runs.deployed_stack import DeployedStack
from gpuyard.runs.usage import script
from gpuyard.runs.usage.rank_use import HISTORY, RankUse, judged
from gpuyard.runs.usage.ranks import RankFinder
from gpuyard.runs.usage.sampler import Reading, Sampler

_PATIENCE, _PATIENCE_AT_FIRST = 5, 15
"""Seconds to wait for a pod's answer. The first also takes a connection and a shell."""
_LIST_EVERY = 5
"""Seconds between looks for pods that have come or gone."""


class Watch:
    def __init__(self, stack: DeployedStack, only: str | None = None, history: int = HISTORY) -> None:
        self._kube, self._finder = stack.records.kube, RankFinder(stack, only)
        self._samplers: dict[str, Sampler] = {}
        self._readings: dict[str, deque[Reading]] = defaultdict(lambda: deque(maxlen=history))
        self._ranks, self._listed = self._finder.find(), time.monotonic()
        if not self._ranks:
            self._finder.require_known()

    def refresh(self) -> list[RankUse]:
        """Takes one reading of all ranks at the same moment."""
        if time.monotonic() - self._listed > _LIST_EVERY:
            self._ranks, self._listed = self._finder.find(), time.monotonic()
        up = {each.uid: each for each in self._ranks if each.is_up}
        for uid in self._samplers.keys() - up.keys():
            self._samplers.pop(uid).close()
        for uid in self._readings.keys() - {each.uid for each in self._ranks}:
            del self._readings[uid]
        for uid, rank in up.items():
            if is_new := uid not in self._samplers:
                connect = partial(PodCommand, self._kube, rank.pod, script.command(), stdin=True)
                self._samplers[uid] = Sampler(connect, has_gpus=bool(rank.gpus))
            self._samplers[uid].ask(_PATIENCE_AT_FIRST if is_new else _PATIENCE)
        for rank in self._ranks:
            sampler = self._samplers.get(rank.uid)
            self._readings[rank.uid].append(sampler.answer() if sampler else Reading(problem="it is not running yet"))
        return judged((each, list(self._readings[each.uid])) for each in self._ranks)

    def close(self) -> None:
        while self._samplers:
            self._samplers.popitem()[1].close()
