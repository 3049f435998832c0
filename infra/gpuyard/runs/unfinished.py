"""The submitted runs and the teams' other work that have not ended, found from a stack's state alone."""

from collections.abc import Collection, Iterator

from gpuyard.access.connection import kube_of, providers_in
from gpuyard.agent.api import listed
from gpuyard.agent.submission import Submission, of_runs
from gpuyard.clients.kube import Kube, Object, name_of
from gpuyard.migrations.provisions import as_key
from gpuyard.plan.guards.cuts import Demand
from gpuyard.plan.guards.run_guard import Unfinished
from gpuyard.runs.job_needs import borne_out, demand_of
from gpuyard.runs.listing import RunStatus, statuses
from gpuyard.runs.records import open_in
from gpuyard.runs.team_spaces import TeamSpace, team_namespaces
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.model.state import Resource, StackState
from gpuyard.stack.resolve.provisions import provided_by
from gpuyard.stack.resolve.teams import team_view

ACCOUNT = "kubernetes:core/v1:ServiceAccount"


def unfinished_on(provider: Resource, state: StackState) -> list[RunStatus]:
    """Returns the runs of the stack's own templates. Its namespace may hold other stacks' too."""
    accounts = {
        (each.metadata["namespace"], each.physical_name)
        for each in state.of_type(ACCOUNT)
        if each.provider == provider.urn
    }
    if not accounts:
        return []
    kube, found = kube_of(provider), []
    for namespace in sorted({namespace for namespace, _ in accounts}):
        found += [each for each in open_in(kube, namespace) if (namespace, each.about.account) in accounts]
    runs = [each for each in statuses(kube, [each for each in found if not each.is_from_up]) if not each.has_ended]
    # A record that holds no job can start none.
    sound = {each for each, theirs in _by_submission(runs).items() if _planned_jobs(each, theirs)}
    return [each for each in runs if each.index in each.submission.made or each.submission in sound]


def spaces_on(provider: Resource, state: StackState) -> list[TeamSpace]:
    if not (namespaces := team_namespaces(state, provider)):
        return []
    kube = kube_of(provider)
    return [TeamSpace(kube, team, namespace) for team, namespace in namespaces.items()]


def by_hand_in(space: TeamSpace, runs: Collection[RunStatus]) -> list[Object]:
    return space.by_hand({each.name for each in runs if each.submission.namespace == space.namespace})


def unfinished_in(state: StackState, deployed: Draft | None = None) -> list[Unfinished]:
    """Returns the work. With the plan that is `deployed`, a team's run uses only what its jobs or template bear out."""
    found: list[Unfinished] = []
    for provider in providers_in(state):
        runs, spaces = unfinished_on(provider, state), spaces_on(provider, state)
        teams = {each.namespace: each.team for each in spaces}
        views = {key: team_view(deployed, key) for key in teams.values() if deployed and key in deployed.teams}
        kube = kube_of(provider) if runs else None
        for submission, theirs in _by_submission(runs).items():
            assert kube
            about, team, jobs = submission.about, teams.get(submission.namespace), _jobs(kube, submission, theirs)
            uses, names = list(map(as_key, about.uses)), [each.name for each in theirs]
            if view := views.get(team or ""):
                uses = borne_out(view, about.workload, jobs, uses)
            found.append(
                Unfinished(submission.name, about.user, submission.namespace, names, uses, _demands(jobs), team)
            )
        for space in spaces:
            for item in by_hand_in(space, runs):
                jobs, view = [item] if _is_readable(item) else [], views.get(space.team)
                uses = borne_out(view, None, jobs, provided_by(view)) if view else []
                found.append(
                    Unfinished(name_of(item), "", space.namespace, [], uses, _demands(jobs), space.team, item["kind"])
                )
    return found


def clear_teams(state: StackState, only: Collection[str] | None = None) -> None:
    """Ends all work of the teams, so that nothing that a member made outlives the team or holds up its deletion."""
    for provider in providers_in(state):
        if spaces := [each for each in spaces_on(provider, state) if only is None or each.team in only]:
            runs = unfinished_on(provider, state)
            for space in spaces:
                space.clear(runs)


def _by_submission(runs: Collection[RunStatus]) -> dict[Submission, list[RunStatus]]:
    found: dict[Submission, list[RunStatus]] = {}
    for each in runs:
        found.setdefault(each.submission, []).append(each)
    return found


def _jobs(kube: Kube, submission: Submission, runs: list[RunStatus]) -> list[Object]:
    """Returns the jobs that these runs have in the cluster, and those that the others would get."""
    started = {each.name for each in runs if each.index in submission.made}
    found = listed(kube, submission.about.kind, submission.namespace, of_runs(started)) if started else []
    real = [each for each in found if name_of(each) in started and _is_readable(each)]
    lacking = {each.name for each in runs} - set(map(name_of, real))
    return [*real, *_planned_jobs(submission, [each for each in runs if each.name in lacking])]


def _planned_jobs(submission: Submission, runs: list[RunStatus]) -> list[Object]:
    """Returns the jobs that a record holds for these runs. Only a run that was resumed differs from the others."""
    indexes = {each.index if each.index in submission.resumed else -1: each.index for each in runs}.values()
    return [job for index in indexes for job in _planned_job(submission, index) if _is_readable(job)]


def _planned_job(submission: Submission, index: int) -> Iterator[Object]:
    try:
        yield submission.objects(index)[0]
    except Exception:  # its bytes are anyone's, and no API server has checked them
        return


def _is_readable(job: Object) -> bool:
    try:
        return bool(demand_of(job))
    except Exception:  # as above
        return False


def _demands(jobs: list[Object]) -> list[Demand]:
    return list(map(demand_of, jobs))
