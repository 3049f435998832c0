"""Resolves teams, and the part of a stack that lives in one team's namespace."""

from dataclasses import replace
from typing import TypeVar

from gpuyard.stack.model.plan import ClusterPlan, Draft, TeamPlan, WorkloadPlan
from gpuyard.stack.resolve.code_store import resolve_run_store
from gpuyard.stack.resolve.queues import entries_for, queue_of
from gpuyard.stack.spec.stack import StackSpec

D = TypeVar("D", bound=Draft)
OWN_VOLUMES = ("persistentVolumeClaim", "emptyDir", "configMap", "secret", "projected", "downwardAPI")
"""The kinds of a pod's volume that reach nothing outside its namespace."""


def resolve_teams(spec: StackSpec, cluster: ClusterPlan) -> dict[str, TeamPlan]:
    return {key: TeamPlan(key, team, f"{cluster.names.prefix}-{key}") for key, team in spec.teams.items()}


def team_view(plan: D, key: str | None) -> D:
    """Returns a team's volumes, queues and templates as a plan for its namespace. With no team, that is the stack."""
    if key is None or plan.cluster.team == key:
        return plan
    team = plan.teams[key]
    return replace(
        plan,
        cluster=replace(plan.cluster, namespace=team.namespace, team=key),
        volumes={name: each for name, each in plan.volumes.items() if name in team.spec.volumes},
        queues={name: each for name, each in plan.queues.items() if each.team is team},
        workloads={name: _template(plan, team, each) for name, each in plan.workloads.items() if key in each.teams},
        teams={key: team},
    )


def servers_of(plan: Draft, team: TeamPlan) -> set[str]:
    """Returns the servers that a team's pods may reach: those in its `workloads`, and those that its jobs need."""
    listed = [plan.workloads[key] for key in team.spec.workloads if key in plan.workloads]
    return {key for each in listed for key in (each.services if each.ends else [each.key])}


def secrets_of(plan: Draft) -> set[str]:
    """Returns the secrets that a plan's pods get."""
    return {name for _, pod in plan.pods() for name in pod.spec.secret_env.values()}


def _template(plan: Draft, team: TeamPlan, workload: WorkloadPlan) -> WorkloadPlan:
    first, *later = (_entry(plan, team, each) for each in entries_for(plan, team.key, workload) or [workload])
    return replace(first, alternatives=tuple(later))


def _entry(plan: Draft, team: TeamPlan, workload: WorkloadPlan) -> WorkloadPlan:
    """Gives a job the team's queue, and a Google account that no other team can act as."""
    store = resolve_run_store(plan, team) if workload.code else None
    return replace(
        workload,
        spec=workload.spec.model_copy(update={"start": "manual"}),
        google_account=workload.google_account and plan.cluster.names.google("team", team.key, workload.key, limit=30),
        queue=queue_of(plan, team.key, workload.pods),
        run_store=store,
        code_store=store if workload.code and workload.code.large else None,
        needs=(),
    )
