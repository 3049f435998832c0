"""How much of a pool the workloads can take at once, and whether anything stops the pool at `maxNodes`."""

from collections.abc import Iterable

from gpuyard.stack.model.plan import Draft, PodPlan, PoolPlan, WorkloadPlan
from gpuyard.stack.resolve.packing import nodes_needed
from gpuyard.stack.spec.workloads import Queued


def can_exceed(plan: Draft, pool: PoolPlan) -> bool:
    """Tells whether the stack's workloads can take the pool past `maxNodes`."""
    if not pool.grows_with_demand:
        return False
    return bool(free_templates(plan, pool)) or most_nodes(plan, pool) > pool.max_nodes


def quotas_on(plan: Draft, pool: PoolPlan) -> dict[str, int]:
    """Returns the GPUs that each queue and team has on a pool."""
    owners = {key: each.gpus for section in (plan.spec.queues, plan.spec.teams) for key, each in section.items()}
    return {key: gpus[pool.key] for key, gpus in owners.items() if pool.key in gpus}


def is_in_quota(workload: WorkloadPlan) -> bool:
    return workload.is_only_in_teams or (isinstance(workload.spec, Queued) and bool(workload.spec.queue))


def pods_on(pool: PoolPlan, workload: WorkloadPlan) -> list[PodPlan]:
    """Returns a workload's pods on a pool. Of a job's entries only one runs at a time, so the largest there counts."""
    ways = [[pod for pod in entry.pods if pod.pool.key == pool.key] for entry in workload.entries]
    if len(ways := [pods for pods in ways if pods]) < 2:
        return ways[0] if ways else []

    def size(pods: list[PodPlan]) -> tuple[int, int]:
        return nodes_needed(pool, [(pod, pod.replicas) for pod in pods]), sum(pod.gpus * pod.replicas for pod in pods)

    return max(ways, key=size)


def all_pods_on(plan: Draft, pool: PoolPlan) -> list[tuple[WorkloadPlan, PodPlan]]:
    """Returns the most pods that can be on a pool at once."""
    return [(workload, pod) for workload in plan.workloads.values() for pod in pods_on(pool, workload)]


def outside_quotas(plan: Draft, pool: PoolPlan) -> dict[str, list[PodPlan]]:
    """Returns the pods on a pool that no quota counts, by workload."""
    free = (each for each in plan.workloads.values() if not (pool.slots and is_in_quota(each)))
    return {each.key: pods for each in free if (pods := pods_on(pool, each))}


def free_templates(plan: Draft, pool: PoolPlan) -> list[str]:
    """Returns the templates of which any number of runs can be on the pool at once."""
    return [key for key in outside_quotas(plan, pool) if plan.workloads[key].spec.is_manual]


def most_nodes(plan: Draft, pool: PoolPlan) -> int:
    """Returns the nodes that are needed when every quota is full and every other workload is at its largest."""
    outside = outside_quotas(plan, pool)
    if pool.slots and (promised := sum(quotas_on(plan, pool).values())):
        gpus = promised + at_once(plan, {key: gpus_taken(pool, pods) for key, pods in outside.items()})
        return -(-gpus // pool.slots)
    copies = {key: [(pod, pod.replicas) for pod in pods] for key, pods in outside.items()}
    apart = at_once(plan, {key: nodes_needed(pool, each) for key, each in copies.items()})
    return min(apart, nodes_needed(pool, (pair for each in copies.values() for pair in each)))


def gpus_taken(pool: PoolPlan, pods: Iterable[PodPlan]) -> int:
    """Returns the GPUs that pods use at their most, with those that they leave no room to use."""
    copies = [(pod, pod.replicas) for pod in pods]
    gpus, nodes = sum(pod.gpus * count for pod, count in copies), nodes_needed(pool, copies)
    return nodes * pool.slots if nodes > max(-(-gpus // pool.slots), 1) else gpus


def at_once(plan: Draft, taken: dict[str, int]) -> int:
    """Adds up what workloads take together. A job first reuses what the jobs that it waits for have given back."""
    earlier = {key: _earlier_jobs(plan, key) for key in taken}
    free: dict[str, int] = {}
    needed = 0
    for key in sorted(taken, key=lambda key: len(earlier[key])):
        lacking = taken[key]
        for other in sorted(earlier[key] & free.keys()):
            reused = min(lacking, free[other])
            lacking, free[other] = lacking - reused, free[other] - reused
        needed, free[key] = needed + lacking, taken[key]
    return needed


def _earlier_jobs(plan: Draft, key: str) -> set[str]:
    seen, edge = set[str](), [key]
    while edge:
        earlier = [each for each in plan.workloads[edge.pop()].after if each in plan.workloads and each not in seen]
        seen.update(earlier)
        edge += earlier
    return seen
