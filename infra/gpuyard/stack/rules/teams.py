"""A team's templates must be able to run within what the cluster allows that team."""

from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import listing
from gpuyard.stack.model.plan import Draft, TeamPlan, WorkloadPlan
from gpuyard.stack.resolve.queues import is_left_out
from gpuyard.stack.resolve.teams import servers_of
from gpuyard.stack.rules.team_pods import OUTSIDE, TEAM, check_pod

TEMPLATE = Rule(
    "template",
    "Only a template can be `after` a template, and whoever submits the one must have the other.",
    fatal=True,
)
UNTRACKED = Rule("team-mlflow", "A team's runs reach an MLflow server only if the team's `workloads` lists it.")


def check(plan: Draft) -> Iterator[Finding]:
    for team in plan.teams.values():
        yield from _team(plan, team)
        yield from _tracking(plan, team)
        for workload in (plan.workloads[key] for key in team.spec.workloads if key in plan.workloads):
            if not is_left_out(plan, team.key, workload):
                yield from _template(plan, team, workload)
    for workload in plan.workloads.values():
        for key in (key for key in workload.after if key in plan.workloads and plan.workloads[key].spec.is_manual):
            yield from _after_template(plan, workload, plan.workloads[key])
        if not workload.is_only_in_teams:
            yield from _outside_teams(plan, workload)


def _after_template(plan: Draft, workload: WorkloadPlan, earlier: WorkloadPlan) -> Iterator[Finding]:
    """A run waits for a run of the earlier template, which must be in the same namespace."""
    at, rest = (*workload.path, "after"), [each for each in getattr(workload.spec, "after", ()) if each != earlier.key]
    if not workload.spec.is_manual:
        message = f"{earlier.key} is only a template, so pulumi up never runs it"
        yield TEMPLATE.error(at, message, f"or make {workload.key} a template too", {at: rest or None})
    elif earlier.teams and not workload.teams:
        message = f"only the team {listing(earlier.teams)} can submit {earlier.key}, and no team has {workload.key}"
        yield TEMPLATE.error(at, message, f"or give {workload.key} to the same team", {at: rest or None})
    else:
        for team in (plan.teams[key] for key in workload.teams if key not in earlier.teams):
            listed: KeyPath = ("teams", team.key, "workloads")
            message = f"the team {team.key} has {workload.key}, and cannot submit {earlier.key}"
            yield TEMPLATE.error(at, message, edit={listed: [*team.spec.workloads, earlier.key]})


def _team(plan: Draft, team: TeamPlan) -> Iterator[Finding]:
    path, cluster = ("teams", team.key), plan.cluster
    if team.key in plan.spec.declared("queues"):
        yield TEAM.error(
            path, f"each team gets a queue of the same name, and queues already has {team.key}", "remove one of them"
        )
    if (excess := len(team.namespace) - 63) > 0:
        message = f"its namespace, {team.namespace}, would have more than 63 characters"
        yield TEAM.error(path, message, f"shorten the name to {len(team.key) - excess} characters")
    for pool in (plan.pools[key] for key in team.spec.gpus if key in plan.pools):
        if pool.valid and not pool.slots:
            at: KeyPath = (*path, "gpus", pool.key)
            yield TEAM.error(at, f"the pool {pool.key} has no GPUs", "and set the team's cpus", {at: None})
    for volume in (plan.volumes[key] for key in team.spec.volumes if key in plan.volumes):
        if volume.team_namespace not in (None, team.namespace):
            message = f"{volume.key} is a claim, which only one namespace can mount, and another team has it"
            yield TEAM.error((*path, "volumes"), message, "give each team a claim of its own, or share a bucket")
        elif volume.team_namespace and volume.key == cluster.spec.code_volume and _has_own_large_code(plan):
            message = f"{volume.key} keeps the stack's own code, so it cannot move to the team's namespace"
            yield TEAM.error((*path, "volumes"), message, "name another cluster.codeVolume")


def _tracking(plan: Draft, team: TeamPlan) -> Iterator[Finding]:
    """Warns a team whose jobs would have logged to the stack's MLflow, had they been outside a team."""
    servers = [key for key, each in plan.workloads.items() if each.spec.kind == "mlflow"]
    jobs = [each for each in plan.workloads.values() if team.key in each.teams]
    logs_there = any("MLFLOW_TRACKING_URI" not in each.spec.env | each.spec.secret_env for each in jobs)
    if len(servers) == 1 and logs_there and servers[0] not in servers_of(plan, team):
        at = ("teams", team.key, "workloads")
        message = f"the runs of {team.key} cannot reach {servers[0]}, and get no MLFLOW_TRACKING_URI"
        fix = "or, if that is meant, add team-mlflow to checks.ignore"
        yield UNTRACKED.warning(at, message, fix, {at: [*team.spec.workloads, servers[0]]})


def _has_own_large_code(plan: Draft) -> bool:
    return any(each.code and each.code.large and not each.is_only_in_teams for each in plan.workloads.values())


def _template(plan: Draft, team: TeamPlan, workload: WorkloadPlan) -> Iterator[Finding]:
    key, listed = workload.key, ("teams", team.key, "workloads")
    if not (spec := workload.spec.as_run):
        if workload.spec.kind == "workspace":
            message = f"{key} is one machine for everyone; as a template it gives each member their own"
            yield TEAM.error(listed, message, f"or take it from {team.key}", {(*workload.path, "start"): "manual"})
        return
    if workload.ray_cluster:
        at: KeyPath = (*workload.path, "rayCluster")
        yield TEAM.error(
            at,
            f"a team's job cannot run on a ray-cluster, which is outside the quota of {team.key}",
            OUTSIDE,
            {at: None},
        )
    if spec.queue and spec.is_manual:
        at = (*workload.path, "queue")
        yield TEAM.error(at, f"its runs wait in the queue of the team {team.key}", edit={at: None})
    mounted = {mount.volume.key for pod in workload.pods for mount in pod.mounts}
    if foreign := sorted(mounted - set(team.spec.volumes)):
        at = ("teams", team.key, "volumes")
        message = f"{key} mounts {listing(foreign, 'and')}, which {team.key} does not have"
        yield TEAM.error((*workload.path, "volumes"), message, edit={at: [*team.spec.volumes, *foreign]})
    if all(pod.pool.valid for pod in workload.pods):
        yield from _quota(plan, team, workload)
    for pod in workload.working_pods:
        yield from check_pod(plan, team, pod)


def _quota(plan: Draft, team: TeamPlan, workload: WorkloadPlan) -> Iterator[Finding]:
    pools = sorted({pod.pool.key for pod in workload.pods if pod.gpus})
    needed = sum(pod.gpus * pod.replicas for pod in workload.pods)
    if not pools and team.spec.cpus is not None:
        cores = -(-sum(pod.requests.cpu * pod.replicas for pod in workload.pods) // 1000)
        if (cores := max(cores, 1)) > team.spec.cpus:
            message = f"this job needs {cores} CPUs, and the runs of {team.key} without GPUs share {team.spec.cpus}"
            yield TEAM.error((*workload.path, "cpu"), message, "or ask for fewer", {("teams", team.key, "cpus"): cores})
    elif len(pools) > 1:
        message = f"a team's job takes GPUs from one pool, and this takes them from {listing(pools, 'and')}"
        yield TEAM.error(workload.path, message, "use one GPU pool")
    elif pools:
        lenders = plan.teams.values() if team.spec.borrow and pools[0] in team.spec.gpus else [team]
        if needed > (most := sum(each.spec.gpus.get(pools[0], 0) for each in lenders)):
            how = "can have, with all that it may borrow," if len(lenders) > 1 else "has a quota of"
            message = f"this job needs {needed} GPUs of {pools[0]}, and {team.key} {how} {most}"
            edit: dict[KeyPath, int] = {("teams", team.key, "gpus", pools[0]): needed}
            yield TEAM.error((*workload.path, "gpus"), message, "or use fewer nodes or GPUs", edit)


def _outside_teams(plan: Draft, workload: WorkloadPlan) -> Iterator[Finding]:
    """Refuses a team's claim to a workload in the stack's own namespace."""
    for pod in workload.pods:
        for volume in (mount.volume for mount in pod.mounts if mount.volume.team_namespace):
            team = next(each.key for each in plan.teams.values() if each.namespace == volume.team_namespace)
            message = f"{volume.key} is a claim of the team {team}, so only that team's runs can mount it"
            if workload.teams:
                yield TEAM.error(pod.at("volumes"), message, edit={(*workload.path, "start"): "manual"})
            else:
                yield TEAM.error(pod.at("volumes"), message, "mount another volume, or share a bucket or a file system")
