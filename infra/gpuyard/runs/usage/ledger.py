"""What the ledger says that pods have held."""

from collections.abc import Iterator
from functools import lru_cache

from gpuyard.agent.ledger import Entry, Head, ended_since, read_head
from gpuyard.base.units import stamp
from gpuyard.runs.history import History, reading
from gpuyard.runs.usage.holding import Holding
from gpuyard.stack.model.money import Money
from gpuyard.stack.model.names import LEDGER_ROLE, ROLE_LABEL


class Ledger:
    def __init__(self, history: History) -> None:
        with reading():
            heads = {namespace: read_head(history.shelf, namespace) for namespace in history.teams}
        self._history, self.heads = history, {namespace: head for namespace, head in heads.items() if head}

    def holdings(self, since: int, now: int) -> Iterator[Holding]:
        for namespace, head in self.heads.items():
            team = self._history.teams[namespace] or None
            with reading():
                yield from (_holding(team, each) for each in ended_since(self._history.shelf, namespace, head, since))
            for each in head.open.values():
                yield _holding(team, each if _is_stale(head, now) else each._replace(end=now))

    def notes(self, since: int, now: int) -> Iterator[str]:
        kept = [head for namespace, head in self.heads.items() if namespace not in self._history.removed]
        if stale := [head.at for head in kept if _is_stale(head, now)]:
            yield (
                f"The ledger was last written at {stamp(min(stale))}, and lacks whatever has run since. "
                f"If the stack is up, see why: kubectl logs -l {ROLE_LABEL}={LEDGER_ROLE} -n NAMESPACE"
            )
        for namespace, head in self.heads.items():
            if head.dropped and (last := max(head.pages[: head.dropped])) > since:
                whose = self._history.teams[namespace] or "the stack itself"
                yield f"The ledger of {whose} is full, and lacks pods that ended before {stamp(last)}."


def _is_stale(head: Head, now: int) -> bool:
    return now - head.at > 3 * head.heartbeat


def _holding(team: str | None, entry: Entry) -> Holding:
    price = _price(entry.per_hour, *entry.unpriced)
    return Holding(team, entry.user, entry.workload, entry.run, entry.start, entry.end, entry.gpus, price)


@lru_cache(1024)
def _price(per_hour: float, *unpriced: str) -> Money:
    return Money(per_hour, frozenset(unpriced))
