"""One run's attempts, and where its time went."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from gpuyard.access.tries import describe
from gpuyard.agent.history import History, history_in, history_name
from gpuyard.base.units import stamp
from gpuyard.clients.kube import Kube
from gpuyard.runs.listing import RunStatus

STATES = ("waiting", "starting", "running", "stalled")


@dataclass(frozen=True)
class Account:
    history: History
    attempts: list[dict[str, Any]]

    @property
    def totals(self) -> dict[str, int]:
        sums = sum((Counter({state: each[state] for state in STATES}) for each in self.attempts), Counter[str]())
        return {state: sums[state] for state in STATES}

    def to_json(self) -> dict[str, Any]:
        stall = self.history.stall
        return {
            "attempts": self.attempts,
            "tried": [describe(each) for each in self.history.tries],
            "times": self.totals,
            "retriesUsed": self.history.failures,
            "freeRestarts": self.history.free,
            "avoidedNodes": self.history.avoided,
            "stall": stall and vars(stall) | {"since": stamp(stall.since), "restarts": stamp(stall.restarts)},
        }


def account_of(kube: Kube, run: RunStatus) -> Account:
    """Returns what the keeper has noted of a run. One that has not had its turn yet has no attempt."""
    history = history_in(kube.get("configmaps", history_name(run.name), run.submission.namespace)) or History()
    now, attempts = run.ended or int(time.time()), []
    if run.has_ended:
        history.stall = None
    for number, each in enumerate(history.attempts, history.earlier + 1):
        lasting = max(now - int(history.stall.since), 0) if history.stall and not each.ended else 0
        ending = {"ended": stamp(each.ended), "cause": each.cause or None, "detail": each.detail}
        attempts.append({"number": number, "began": stamp(each.at), **ending, **each.times(now, lasting)})
    return Account(history, attempts)
