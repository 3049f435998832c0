"""Names what goes with a team that an update removes, and what a member whom it removes leaves running."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuyard.base.text import listing
from gpuyard.plan.guards.run_guard import Unfinished
from gpuyard.stack.model.notices import Notice
from gpuyard.stack.model.plan import Draft

_MOST_NAMED = 10


@dataclass(frozen=True)
class History:
    """What a team's namespace holds besides unfinished work."""

    runs: int
    """How many have a record there."""
    jobs: Sequence[str]
    """Those that were made with kubectl, and have ended."""


def departed_members(old: Draft, new: Draft) -> dict[str, list[str]]:
    """Returns, for each team that stays and loses members, those that it loses."""
    staying = ((key, each, new.teams[key]) for key, each in old.teams.items() if key in new.teams)
    found = {key: [it for it in was.spec.members if it not in now.spec.members] for key, was, now in staying}
    return {key: members for key, members in found.items() if members}


def member_notices(plan: Draft, departed: dict[str, list[str]], unfinished: Sequence[Unfinished]) -> Iterator[Notice]:
    """Names the work that is, or may be, a departing member's. It goes on, since the team may want its results."""
    stack = plan.config.address
    for team, members in departed.items():
        users, has_group = _users(members), any(each.startswith("group:") for each in members)
        staying = _users(plan.teams[team].spec.members)
        opening = f"This update removes {listing(members, 'and')} from the team {team}"
        for each in (each for each in unfinished if each.team == team and each.user not in staying):
            if each.user in users:
                yield Notice(f"{opening}, and does not end {each}. To end it: {each.stop_command(stack)}")
            elif each.kind or has_group:
                theirs = f"does not end {each}, which may be theirs"
                yield Notice(f"{opening}, and {theirs}. To end it: {each.stop_command(stack)}")


def history_notices(plan: Draft, team: str, history: History) -> Iterator[Notice]:
    """Names what the removal of a team deletes. A renamed team is one that is removed, and a new one."""
    lost, save, stack = [], "", plan.config.address
    if (count := history.runs) and plan.cluster.has_cloud:
        lost.append(f"the records of {count:,} run{'s' * (count > 1)}")
        save = f" To keep the list, put the team back, and use gpuyard runs -s {stack} --json."
    elif count:
        lost.append(f"the records and saved logs of {count:,} run{'s' * (count > 1)}")
        save = f" To keep them, put the team back, and use gpuyard runs -s {stack} --json and gpuyard logs RUN --save."
    if jobs := history.jobs:
        more = [f"{len(jobs) - _MOST_NAMED:,} more"] * (len(jobs) > _MOST_NAMED)
        lost.append(f"the finished kubectl job{'s' * (len(jobs) > 1)} {listing([*jobs[:_MOST_NAMED], *more], 'and')}")
    if lost:
        deletes = f"and DELETES from the cluster {', and '.join(lost)}"
        yield Notice(f"This update removes the team {team}, {deletes}. A renamed team does not take them along.{save}")


def _users(members: Sequence[str]) -> set[str]:
    return {each.partition(":")[2] for each in members if not each.startswith("group:")}
