"""Resolves queues. Quotas are per pool, so each queue becomes one Kueue queue for each of its pools."""

from collections.abc import Iterable

from gpuyard.stack.model.plan import ClusterPlan, Draft, PodPlan, PoolPlan, QueuePlan, TeamPlan, WorkloadPlan
from gpuyard.stack.spec.stack import StackSpec


def queue_key(queue: str | None, pool: str) -> str:
    """Returns the key of a queue's quota on a pool. With no `queue`, that is the queue that a queued pool brings."""
    return f"{queue}.{pool}" if queue else pool


def queue_of(plan: Draft, queue: str | None, pods: Iterable[PodPlan]) -> QueuePlan | None:
    """Returns a queue's or a team's quota on the pool that these pods take their GPUs from."""
    return plan.queues.get(queue_key(queue, next((pod.pool.key for pod in pods if pod.gpus), "")))


def entries_for(plan: Draft, team: str, workload: WorkloadPlan) -> list[WorkloadPlan]:
    """Returns the entries of a job that a team's runs use."""
    return [each for each in workload.entries if not is_left_out(plan, team, each)]


def is_left_out(plan: Draft, team: str, entry: WorkloadPlan) -> bool:
    """Tells whether a team can have no GPU on an entry's pool, and has another entry of the job to use."""
    if entry.entry is None or not any(pod.gpus for pod in entry.pods):
        return False
    usable = {*plan.teams[team].spec.gpus, *(key for key, pool in plan.pools.items() if not pool.slots)}
    listed = plan.spec.workloads[entry.key].pool_entries
    return entry.spec.pool not in usable and any(each.pool in usable for each in listed)


def resolve_queues(
    spec: StackSpec, cluster: ClusterPlan, pools: dict[str, PoolPlan], teams: dict[str, TeamPlan]
) -> dict[str, QueuePlan]:
    holders = {name: each.gpus for name, each in spec.queues.items()}
    holders |= {name: each.spec.gpus for name, each in teams.items()}
    quotas = {
        queue_key(name, key): (pools[key], gpus, teams.get(name))
        for name, shares in holders.items()
        for key, gpus in shares.items()
        if key in pools
    }
    shared = {pool.key for pool, *_ in quotas.values()}
    for key, pool in pools.items():
        if pool.spec.capacity == "queued" and key not in shared:
            quotas[queue_key(None, key)] = (pool, pool.max_nodes * pool.slots, None)
    return {key: QueuePlan(key, cluster.object_name(key), *quota) for key, quota in quotas.items()}
