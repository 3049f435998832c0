"""Adds up GPU-hours and dollars over a window of time, and says what the sums leave out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gpuyard.agent.keeper import DAY, MOST_RECORDS, RECORD_DAYS
from gpuyard.agent.submission import Submission
from gpuyard.base.text import listing
from gpuyard.runs.deployed_stack import DeployedStack
from gpuyard.runs.listing import RunStatus, statuses
from gpuyard.runs.usage.holding import Holding
from gpuyard.runs.usage.own_holdings import own_holdings
from gpuyard.stack.model.money import Money, total
from gpuyard.stack.model.plan import Draft

GROUPS = ("team", "user", "workload", "run")
_SLACK = 60
"""The seconds that may pass between a run's end and its record without counting as a wait."""


@dataclass(frozen=True)
class Sum:
    gpu_hours: float
    cost: Money
    runs: int

    def to_json(self) -> dict[str, Any]:
        return {
            "runs": self.runs,
            "gpuHours": round(self.gpu_hours, 4),
            "cost": self.cost.to_json(),
            "lowerBound": bool(self.cost.unknown),
            "unknown": sorted(self.cost.unknown),
        }


@dataclass(frozen=True)
class Spend:
    since: int
    holdings: list[Holding]
    """Those that reach into the window."""
    notes: list[str]
    """What the sums leave out, or only estimate."""

    @property
    def total(self) -> Sum:
        return self._sum(self.holdings)

    def by(self, keys: Sequence[str]) -> list[tuple[dict[str, str | None], Sum]]:
        """Returns a sum for each combination of these keys' values, the dearest first."""
        groups = defaultdict(list)
        for each in self.holdings:
            groups[tuple(getattr(each, key) for key in keys)].append(each)
        sums = [(dict(zip(keys, values, strict=True)), self._sum(own)) for values, own in groups.items()]
        return sorted(sums, key=lambda row: (-row[1].cost.known, -row[1].gpu_hours, str(row[0])))

    def _sum(self, holdings: list[Holding]) -> Sum:
        timed = [(each, each.hours_since(self.since)) for each in holdings]
        cost = total(each.per_hour.times(hours) for each, hours in timed)
        return Sum(sum(each.gpus * hours for each, hours in timed), cost, len({each.run for each in holdings}))


def spend(stack: DeployedStack, since: int, now: int) -> Spend:
    """Returns what was held between two moments, in the namespaces that the user can reach."""
    records = stack.records
    plan = stack.plan("") if "" in records.namespaces else None
    submissions = records.all()
    runs = [each for each in statuses(records.kube, submissions) if each.started and each.seconds]
    guests = [each for each in runs if _is_guest(each, plan) and (each.ended or now) > since]
    holdings = [_of_run(each, now) for each in runs if not _is_guest(each, plan)]
    recorded = {each.submission.about.job_uid for each in runs}
    holdings += own_holdings(plan, records.kube, now, recorded) if plan else ()
    holdings = [each for each in holdings if each.hours_since(since)]
    notes = [*_doubts(holdings, since), *_gone(submissions, since, now)]
    if guests:
        notes.append(f"Runs on a standing Ray cluster count only through that cluster: {_few(e.name for e in guests)}.")
    if plan:
        notes.append("A service or workspace has no team or user, and counts only since its pods were last replaced.")
    else:
        notes.append(f"You see only the runs of your own teams: {listing(sorted(records.namespaces), 'and')}.")
    notes += [
        "Each run is priced at list prices for whole nodes, so runs that shared a node each count all of it.",
        "Not counted: nodes while they were idle or starting, the cluster's fee, storage and traffic.",
    ]
    return Spend(since, holdings, notes)


def _of_run(run: RunStatus, now: int) -> Holding:
    about, start = run.submission.about, run.started or 0
    waited = (run.ended or now) - start - run.seconds
    waited = waited if waited > _SLACK else 0
    gpus = about.gpus if about.whole_gpus is None else about.whole_gpus
    whose = about.team, about.user, about.workload, run.name
    return Holding(*whose, start, start + run.seconds + waited, gpus, run.per_hour, waited)


def _is_guest(run: RunStatus, plan: Draft | None) -> bool:
    """Tells whether a run used a standing Ray cluster whose GPUs are counted already."""
    template = plan and plan.workloads.get(run.submission.about.workload)
    home = plan and template and plan.workloads.get(template.ray_cluster or "")
    return bool(home and any(pod.gpus for pod in home.pods) and not run.submission.about.gpus)


def _doubts(holdings: list[Holding], since: int) -> Iterator[str]:
    if unpriced := total(each.per_hour for each in holdings).unknown:
        yield f"No price is known for {listing(sorted(unpriced), 'and')}."
    if cut := [each.run for each in holdings if each.waited and each.start < since]:
        yield f"These began before the window and waited in between, so their part in it is estimated: {_few(cut)}."
    yield from (f"{each.run} is estimated: {each.doubt}." for each in holdings if each.doubt)


def _gone(submissions: list[Submission], since: int, now: int) -> Iterator[str]:
    if now - since > RECORD_DAYS * DAY:
        yield f"Runs that ended more than {RECORD_DAYS} days ago may be missing: their records are deleted."
    closed = Counter(each.about.team for each in submissions if each.closing)
    for team in (team for team, count in closed.items() if count >= MOST_RECORDS):
        yield f"Older runs of {team or 'the stack'} may be missing: only the last {MOST_RECORDS:,} submits are kept."


def _few(names: Iterable[str]) -> str:
    found = list(names)
    return ", ".join(found[:3]) + (f" and {len(found) - 3:,} more" if found[3:] else "")
