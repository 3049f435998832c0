"""An amount of dollars that remembers what it leaves out."""

from collections.abc import Iterable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Money:
    """US dollars. With any `unknown` part, `known` is a lower bound."""

    known: float = 0.0
    unknown: frozenset[str] = frozenset()
    margin: float = 0.0
    """The most that the `capped` parts add."""
    capped: frozenset[str] = frozenset()
    """The unknown parts that have a ceiling."""
    unpriced: frozenset[str] = frozenset()
    """The unknown parts that are nodes or storage and have no ceiling. No budget can hold them."""

    @classmethod
    def of(cls, price: float | None, what: str, ceiling: float | None = None) -> "Money":
        if price is not None:
            return cls(price)
        return cls().unbounded(what) if ceiling is None else cls().up_to(ceiling, what)

    @property
    def most(self) -> float:
        """What a budget counts: the known parts, and the capped ones at their ceilings."""
        return self.known + self.margin

    @property
    def extras(self) -> frozenset[str]:
        """The unknown parts that a budget leaves out."""
        return self.unknown - self.capped - self.unpriced

    def times(self, factor: float) -> "Money":
        return replace(self, known=self.known * factor, margin=self.margin * factor) if factor else Money()

    def without(self, *what: str) -> "Money":
        """Returns the amount as a lower bound that leaves these extras out."""
        return replace(self, unknown=self.unknown | set(what))

    def up_to(self, ceiling: float, *what: str) -> "Money":
        """Returns the amount as a lower bound, to which these things add no more than `ceiling`."""
        return replace(self.without(*what), margin=self.margin + ceiling, capped=self.capped | set(what))

    def unbounded(self, *what: str) -> "Money":
        """Returns the amount as a lower bound, to which these things may add any sum."""
        return replace(self.without(*what), unpriced=self.unpriced | set(what))

    def at_most(self) -> str:
        """Words what a budget counts."""
        return f"up to ${self.most:,.2f}" if self.margin else str(self)

    def to_json(self) -> float | None:
        return None if self.unknown and not self.known else round(self.known, 4)

    def __str__(self) -> str:
        if self.known < 0.005 and (self.known or self.unknown):
            return "unknown" if self.unknown else "under $0.01"
        return f"{'at least ' if self.unknown else ''}${self.known:,.2f}"


def total(amounts: Iterable[Money]) -> Money:
    parts = list(amounts)
    return Money(
        sum(part.known for part in parts),
        frozenset().union(*(part.unknown for part in parts)),
        sum(part.margin for part in parts),
        frozenset().union(*(part.capped for part in parts)),
        frozenset().union(*(part.unpriced for part in parts)),
    )


def dearest(amounts: Iterable[Money]) -> Money:
    """Returns the cost of whichever of these alternatives costs most."""
    parts = list(amounts)
    known = max(part.known for part in parts)
    return replace(total(parts), known=known, margin=max(part.most for part in parts) - known)


@dataclass(frozen=True)
class CostLine:
    item: str
    idle: Money
    peak: Money

    @classmethod
    def steady(cls, item: str, per_hour: Money) -> "CostLine":
        return cls(item, per_hour, per_hour)
