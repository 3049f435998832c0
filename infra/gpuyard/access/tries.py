"""Says where a run with a list of pools is, and what it has tried."""

from typing import Any

from gpuyard.agent.entries import Entry
from gpuyard.agent.history import NO_QUOTA, History, Try
from gpuyard.base.text import printable
from gpuyard.base.units import stamp
from gpuyard.stack.model.money import Money


def whereabouts(history: History) -> str:
    """Returns, for example: `on a100 (out of quota), after h100 (out of stock)`."""
    if not history.tries:
        return ""
    *earlier, current = history.tries
    latest = {each.entry.id: each for each in earlier if each.entry.id != current.entry.id}
    others = ", ".join(map(_named, latest.values()))
    return printable(f"on {_named(current)}{f', after {others}' if others else ''}", 400)


def has_hope_elsewhere(history: History) -> bool:
    """Tells whether a run that lacks nodes may yet get them on another entry. Quota does not come by itself."""
    if not history.tries or not history.tries[-1].leaves:
        return False
    latest = {each.entry.id: each.cause for each in history.tries}
    return len(latest) == len(history.tries) or set(latest.values()) != {NO_QUOTA}


def outcome(tried: Try) -> str:
    said = ["it got its nodes" if tried.placed else "", ": ".join(filter(None, (tried.cause, tried.detail)))]
    return ", and then ".join(filter(None, said))


def describe(tried: Try) -> dict[str, Any]:
    """Returns a try as JSON."""
    times = {"began": tried.at, "placed": tried.placed, "ended": tried.ended, "movesAt": tried.leaves}
    return {
        "pool": tried.entry.pool,
        "gpus": tried.entry.gpus,
        "costPerHour": price_of(tried.entry).to_json(),
        **{key: stamp(seconds) for key, seconds in times.items()},
        "cause": tried.cause or None,
        "detail": tried.detail,
    }


def price_of(entry: Entry) -> Money:
    """Returns what an hour on an entry costs."""
    return Money(entry.per_hour, frozenset(entry.unpriced))


def _named(tried: Try) -> str:
    return f"{tried.entry.pool} ({tried.cause})" if tried.cause else str(tried.entry.pool)
