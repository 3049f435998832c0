"""Kueue's objects for a team. Every job in its namespace waits in one of them."""

from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.manifests.queues import API, NAMESPACE_LABEL, cluster_queue, other_resources, quota_group
from gpuyard.stack.manifests.team_share import cpu_share, crowding_limit
from gpuyard.stack.model.names import KEEPER
from gpuyard.stack.model.plan import Draft, QueuePlan, TeamPlan
from gpuyard.stack.resolve.teams import team_view

CPU_QUEUE = "default"
"""Kueue puts a job that names no queue in the one of this name."""
KEEPER_QUEUE, HELPER_QUEUE = KEEPER, "gpuyard-helpers"
"""For the keeper, and for the small pods of `cp`, `ls` and `open`. These never wait for the team's own work."""
MOST_HELPERS = 10


def gpu_queue(plan: Draft, queue: QueuePlan) -> Manifest:
    """Returns the ClusterQueue of a team's quota on a pool, or of one of the stack's own queues."""
    team = queue.team
    members = [each for each in (team_view(plan, team.key) if team else plan).entries() if each.queue is queue]
    rationed = crowding_limit(plan, team, queue.pool).quantities() if team else None
    return cluster_queue(plan.cluster.names.prefix, queue, members, rationed)


def other_queues(plan: Draft, team: TeamPlan) -> dict[str, tuple[Manifest, Manifest]]:
    """Returns the ClusterQueue and the LocalQueue of each queue that has no GPUs, by its key."""
    prefix, share = plan.cluster.names.prefix, cpu_share(plan, team)
    members = [each for each in team_view(plan, team.key).entries() if not each.queue]
    others = other_resources([pool for pool in plan.pools.values() if not pool.slots], members)
    cpus = {name: amount for name, amount in others.items() if name not in gpu_resources(plan)}
    cpus |= {"cpu": "0", "memory": "0", **share.size.quantities(), "pods": str(share.pods)}
    quotas = {
        CPU_QUEUE: cpus,
        KEEPER_QUEUE: other_resources([], []),
        HELPER_QUEUE: other_resources([], []) | {"pods": str(MOST_HELPERS)},
    }
    found = {}
    for name, quota in quotas.items():
        key = f"{team.key}.{'gpuyard-cpu' if name == CPU_QUEUE else name}"
        spec = {"namespaceSelector": {"matchLabels": {NAMESPACE_LABEL: team.namespace}}, **quota_group(prefix, quota)}
        found[key] = (
            manifest(API, "ClusterQueue", f"{prefix}.{key}", spec=spec),
            manifest(API, "LocalQueue", name, {"namespace": team.namespace}, spec={"clusterQueue": f"{prefix}.{key}"}),
        )
    return found


def gpu_resources(plan: Draft) -> list[str]:
    return sorted({"nvidia.com/gpu", *(pool.spec.gpu_resource for pool in plan.pools.values())})
