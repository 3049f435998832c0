"""Finds the submitted runs that an update would end or interrupt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuyard.base.text import listing, printable
from gpuyard.stack.model.notices import Notice, refusal
from gpuyard.stack.resolve.provisions import Provisions


@dataclass(frozen=True)
class Unfinished:
    """A submit whose runs have not all ended."""

    name: str
    user: str
    namespace: str
    runs: Sequence[str]
    """Those that are running or waiting."""
    uses: Sequence[str]

    def __str__(self) -> str:
        what = f"the run {self.runs[0]}" if len(self.runs) == 1 else f"{len(self.runs)} runs of the sweep {self.name}"
        return f"{what} of {printable(self.user)}"


def has_changed(before: dict[str, Provisions], after: dict[str, Provisions]) -> bool:
    return any(not had.items() <= after.get(namespace, {}).items() for namespace, had in before.items())


def run_notices(
    stack: str, unfinished: Sequence[Unfinished], before: dict[str, Provisions], after: dict[str, Provisions]
) -> Iterator[Notice]:
    """Refuses to take away what a run uses, and warns of a change that can interrupt one."""
    for each in unfinished:
        had, has = before.get(each.namespace, {}), after.get(each.namespace, {})
        if gone := [thing for thing in each.uses if thing not in has]:
            what = listing(gone, "and") if has else f"the namespace {each.namespace}"
            fix = f"Wait for it, or stop it first: gpuyard stop -s {stack} {each.name}"
            yield refusal(f"This update would end {each}: it takes away {what}. {fix}")
        elif changed := [thing for thing in each.uses if had.get(thing, has[thing]) != has[thing]]:
            yield Notice(f"This update changes {listing(changed, 'and')}, which can interrupt {each}.")
