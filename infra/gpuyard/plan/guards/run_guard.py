"""Finds the submitted runs, and the teams' other work, that an update would end, strand or interrupt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuyard.base.text import listing, printable
from gpuyard.plan.guards.cuts import Cut, Demand
from gpuyard.stack.model.notices import Notice, refusal
from gpuyard.stack.resolve.provisions import Provisions, in_words


@dataclass(frozen=True)
class Unfinished:
    """A submit whose runs have not all ended, or something that a team's member made with kubectl."""

    name: str
    user: str
    namespace: str
    runs: Sequence[str]
    """Those that are running or waiting."""
    uses: Sequence[str]
    demands: Sequence[Demand] = ()
    team: str | None = None
    kind: str | None = None
    """Its Kubernetes kind, if it is no run."""

    def __str__(self) -> str:
        if self.kind:
            return f"the {self.kind} {self.name} of the team {self.team}"
        what = f"the run {self.runs[0]}" if len(self.runs) == 1 else f"{len(self.runs)} runs of the sweep {self.name}"
        return f"{what} of {printable(self.user)}"

    def stop_command(self, stack: str) -> str:
        if self.kind:
            return f"kubectl delete {self.kind.lower()} {self.name} -n {self.namespace}"
        return f"gpuyard stop -s {stack} {self.name}"


def has_changed(before: dict[str, Provisions], after: dict[str, Provisions]) -> bool:
    return any(not had.items() <= after.get(namespace, {}).items() for namespace, had in before.items())


def run_notices(
    stack: str,
    unfinished: Sequence[Unfinished],
    before: dict[str, Provisions],
    after: dict[str, Provisions],
    lowered: Sequence[Cut] = (),
) -> Iterator[Notice]:
    """Refuses to take away what a run uses or needs, and warns of a change that can interrupt one."""
    for each in unfinished:
        had, has = before.get(each.namespace), after.get(each.namespace, {})
        uses = [thing for thing in each.uses if had is None or thing in had]
        fix = f"Wait for it, or stop it first: {each.stop_command(stack)}"
        short = ((cut, it) for cut in lowered for it in each.demands if cut.strands(each.namespace, it))
        if each.namespace not in after:
            what = f"the team {each.team}" if each.team else f"the namespace {each.namespace}"
            yield refusal(f"This update would end {each}: it takes away {what}. {fix}")
        elif gone := [thing for thing in uses if thing not in has]:
            yield refusal(f"This update would end {each}: it takes away {listing(in_words(gone), 'and')}. {fix}")
        elif stranded := next(short, None):
            cut, demand = stranded
            needs = f"it needs {cut.in_words(demand.amounts[cut.resource])} at once"
            left = f"{in_words([cut.thing])[0]} would give it at most {cut.in_words(cut.after)}"
            yield refusal(f"After this update {each} could never start, or start again: {needs}, and {left}. {fix}")
        elif changed := [thing for thing in uses if had and had[thing] != has[thing]]:
            yield Notice(f"This update changes {listing(in_words(changed), 'and')}, which can interrupt {each}.")
