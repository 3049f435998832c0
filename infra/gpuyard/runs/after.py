"""Works out which runs a new one waits for, and refuses a wait that could only end badly."""

from collections.abc import Sequence

from gpuyard.agent.awaiting import Awaiting
from gpuyard.agent.record import MOST_AWAITED, RUN_NAME
from gpuyard.agent.submission import Submission
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import printable
from gpuyard.runs.connections import user_of
from gpuyard.runs.proposal import Proposal
from gpuyard.runs.records import Records

_REFUSED = "Nothing was submitted."


def runs_before(records: Records, proposal: Proposal, given: Sequence[str], resumes: str | None = None) -> list[str]:
    """Returns the runs and sweeps to wait for: the `given` ones, and one of each template that its own is `after`.

    A run that `resumes` has made that choice before.
    """
    key, published = proposal.workload.key, proposal.published
    template = published.templates[key]
    # A team cannot read the records of the stack's own jobs. Its run goes by the job itself.
    standing = {proposal.plan.cluster.object_name(each): each for each in given} if published.team else {}
    covered = {standing.get(name) for *_, name in template["after"]}
    found = dict(_found(records, proposal, name) for name in dict.fromkeys(given) if name not in covered)
    for earlier in () if resumes or proposal.overrides.skips_after else template.get("afterTemplates", ()):
        if all(each.about.workload != earlier for each in found.values()):
            if not (newest := _newest(records, published.namespace, earlier)):
                raise GpuyardError(
                    f"{key} comes after {earlier}, and you have no run of {earlier}.",
                    f"{_REFUSED} Submit {earlier} first, or name someone else's run of it with --after RUN. "
                    "To go without it, pass --set after=null.",
                )
            found[newest.name] = newest
    if len(found) > MOST_AWAITED:
        raise GpuyardError(f"A run can wait for at most {MOST_AWAITED} others.", "Name a sweep in place of its runs.")
    awaiting = Awaiting(found.values())
    for name, record in found.items():
        if why := awaiting.of_run(record, name):
            raise GpuyardError(
                f"This run would wait for {name}, but {printable(why, 400)}.",
                f"{_REFUSED} Resume that run first, or name another with --after RUN.",
            )
    if resumes:
        _require_no_circle(awaiting, found, resumes)
    return list(found)


def _found(records: Records, proposal: Proposal, name: str) -> tuple[str, Submission]:
    """Returns what a name means, and its record. A job's key means its run from `up`, or else the user's newest."""
    published = proposal.published
    if RUN_NAME.fullmatch(name) and name not in published.templates:
        record = records.find(name)[0]
        if record.namespace != published.namespace:
            theirs, ours = (
                f"the team {each}" if each else "the stack itself" for each in (record.about.team, published.team)
            )
            raise GpuyardError(
                f"{name} is a run of {theirs}, and this one would be of {ours}.",
                f"{_REFUSED} A run can wait only for runs of its own team.",
            )
        return name, record
    if newest := (not published.team and records.latest_of(name)) or _newest(records, published.namespace, name):
        return newest.name, newest
    where = f" in the team {published.team}" if published.team else ""
    raise GpuyardError(
        f"There is no run {printable(name)}{where}, and you have no run of a job with that name.",
        f"{_REFUSED} List the runs: gpuyard runs -s {records.stack}",
    )


def _newest(records: Records, namespace: str, key: str) -> Submission | None:
    user = user_of(records.kube)
    own = (each for each in records.all() if (each.namespace, each.about.user) == (namespace, user))
    return next(reversed([each for each in own if each.about.workload == key]), None)


def _require_no_circle(awaiting: Awaiting, found: dict[str, Submission], resumed: str) -> None:
    """Only a resumed run can close a circle, since no run can wait for one that is not there yet."""
    for first, beside in found.items():
        reached = [first]
        for name in reached:
            if isinstance(record := awaiting.record(beside, name), str):
                continue
            for index in record.named(name):
                if record.runs[index] == resumed:
                    raise GpuyardError(f"{resumed} would wait for itself, through {first}.", _REFUSED)
                reached += [
                    each for each in record.runs_before(index) if index not in record.ends and each not in reached
                ]
