"""The estimated cost against the stack's own limits."""

import math
from collections.abc import Iterable, Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import listing
from gpuyard.plan.cost import Cost, estimate, restarts_of
from gpuyard.stack.model.money import Money, total
from gpuyard.stack.model.plan import Draft

BUDGET = Rule("budget", "The estimated cost must be within `budget`. A price that is not known counts at its ceiling.")
UNPRICED = Rule("unpriced", "Under a `budget`, every node and file system needs a known price or ceiling.")


def check(plan: Draft) -> Iterator[Finding]:
    budget = plan.spec.budget
    if not budget or BUDGET.name in plan.spec.ignored:
        return
    cost = estimate(plan)
    if budget.max_per_hour:
        # An idle hour's unknowns, such as a reservation's unused part, are all counted at peak.
        advice = "lower a pool's maxNodes" + " or cluster.cpuPool.maxNodes" * plan.spec.takes_runs
        yield from _within("maxPerHour", budget.max_per_hour, {"an hour at peak": cost.peak}, advice)
    if budget.max_per_run:
        runs = {
            f"a run of {key}{_dearest(cost, key)} with the slowest start": amount
            for key, amount in cost.per_slow_run.items()
        }
        # A run ends when it has spent this budget, so neither its restarts nor its saves need room in it.
        restarts = [restarts_of(plan, key) for key in cost.per_run]
        yield from _within("maxPerRun", budget.max_per_run, runs, "shorten its timeLimit or startTimeout", restarts)
        yield from _unlimited_runs(plan, cost)


def _dearest(cost: Cost, key: str) -> str:
    """Names the entry of a job's `pool` that the budget counts."""
    hourly = {place: each.hourly.most for place, each in cost.entries.get(key, {}).items()}
    return f" on {max(hourly, key=hourly.__getitem__)}" if hourly else ""


def _within(
    key: str, limit: float, amounts: dict[str, Money], advice: str, bounded: Iterable[str] = ()
) -> Iterator[Finding]:
    at: KeyPath = ("budget", key)
    everything = total(amounts.values())
    if everything.unpriced:
        message = f"the budget cannot be held: there is no price for {listing(sorted(everything.unpriced), 'and')}"
        fix = f"use something that has a price, or add {UNPRICED.name} to checks.ignore, and it counts as free"
        yield UNPRICED.error(at, message, fix)
    dearest = max(amounts, key=lambda what: amounts[what].most, default=None)
    if dearest and (amount := amounts[dearest]).most > limit:
        message = f"{dearest} costs {amount.at_most()}, and the budget is ${limit:,.2f}"
        if amount.capped:
            message += f". That counts {listing(sorted(amount.capped), 'and')} at a ceiling, for want of a price"
        yield BUDGET.error(at, message, f"or {advice}", {at: math.ceil(amount.most)})
    elif (extras := everything.extras.difference(bounded)) and not everything.unpriced:
        message = f"the budget leaves out {listing(sorted(extras), 'and')}"
        yield BUDGET.warning(at, message, "leave room in the budget for that; gpuyard show lists what is counted")


def _unlimited_runs(plan: Draft, cost: Cost) -> Iterator[Finding]:
    for key in (key for key in cost.per_run_hour if key not in cost.per_run):
        path = plan.workloads[key].path
        if path[0] == "workloads":
            message = (
                "budget.maxPerRun is set, so this job needs a timeLimit, to tell before it starts whether a run fits"
            )
            yield BUDGET.error((*path, "timeLimit"), message, "add one, such as timeLimit: 12h")
        else:
            message = f"budget.maxPerRun does not bound this copy, which has {cost.run(key)}"
            yield BUDGET.warning((*path, "copyFrom"), message, "leave room for the time that the copy takes")
