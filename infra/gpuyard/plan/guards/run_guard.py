"""Finds the submitted runs, and the teams' other work, that an update would end, strand or interrupt."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpuyard.base.text import listing, printable
from gpuyard.stack.model.notices import Notice, refusal
from gpuyard.stack.model.plan import Draft, PoolPlan, QueuePlan
from gpuyard.stack.resolve.provisions import Provisions, in_words


@dataclass(frozen=True)
class Demand:
    """What must be free at once for a job to start."""

    queue: str | None
    """The name of its LocalQueue."""
    amounts: Mapping[str, float]
    selectors: Sequence[Mapping[str, str]]

    def is_on(self, pool: PoolPlan) -> bool:
        return any(pool.node_selector.items() <= each.items() for each in self.selectors)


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


@dataclass(frozen=True)
class Cut:
    """An update lowers the most that one job can get of a resource."""

    thing: str
    """The queue or the pool, as a key of `Provisions`."""
    place: QueuePlan | PoolPlan
    resource: str
    before: float
    after: float

    def strands(self, namespace: str, demand: Demand) -> bool:
        """Tells whether a job could start before, and never would afterwards."""
        if isinstance(place := self.place, QueuePlan):
            is_there = demand.queue == place.name and (not place.team or place.team.namespace == namespace)
        else:
            is_there = demand.is_on(place)
        return is_there and self.after < demand.amounts.get(self.resource, 0) <= self.before


def has_changed(before: dict[str, Provisions], after: dict[str, Provisions]) -> bool:
    return any(not had.items() <= after.get(namespace, {}).items() for namespace, had in before.items())


def cuts(old: Draft, new: Draft) -> list[Cut]:
    """Returns what an update lowers: a quota, what a team can borrow, or the size of a pool."""
    found = [
        Cut(f"queue {key}", each, each.pool.spec.gpu_resource, _most_gpus(old, key), _most_gpus(new, key))
        for key, each in old.queues.items()
    ]
    for key, pool in old.pools.items() if old.cluster.makes_pools else ():
        if now := new.pools.get(key):
            sizes = pool.max_nodes * pool.slots, now.max_nodes * now.slots
            found.append(Cut(f"pool {key}", pool, pool.spec.gpu_resource, *sizes))
    return [each for each in found if each.after < each.before]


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
            needs = f"it needs {demand.amounts[cut.resource]:g} GPUs at once"
            left = f"{in_words([cut.thing])[0]} would give it at most {cut.after:g}"
            yield refusal(f"After this update {each} could never start, or start again: {needs}, and {left}. {fix}")
        elif changed := [thing for thing in uses if had and had[thing] != has[thing]]:
            yield Notice(f"This update changes {listing(in_words(changed), 'and')}, which can interrupt {each}.")


def _most_gpus(plan: Draft, key: str) -> int:
    """Returns the most GPUs that a queue can give one job. A team that borrows can have those of all teams."""
    if not (queue := plan.queues.get(key)):
        return 0
    if not (queue.team and queue.team.spec.borrow):
        return queue.gpus
    return sum(each.gpus for each in plan.queues.values() if each.team and each.pool.key == queue.pool.key)
