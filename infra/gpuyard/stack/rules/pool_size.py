"""A job must fit its pool beside the workloads that always run there."""

from collections import defaultdict
from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.text import listing
from gpuyard.stack.model.plan import Draft, PodPlan, WorkloadPlan
from gpuyard.stack.resolve.packing import nodes_needed
from gpuyard.stack.resolve.pool_demand import pods_on

POOL_SIZE = Rule(
    "pool-size", "A workload must fit within its pool's `maxNodes`, together with the workloads that are always on."
)
HALF_PLACED = Rule("half-placed", "Multi-node jobs that compete for a pool without a queue can block each other.")


def check(plan: Draft) -> Iterator[Finding]:
    for key, by_workload in pods_by_pool(plan).items():
        if plan.pools[key].grows_with_demand:  # its platform judges how far
            yield from (each for each in misfits(plan, key, by_workload) if each.severity == "error")
        else:
            yield from (*_competing_jobs(plan, key, by_workload), *misfits(plan, key, by_workload))


def pods_by_pool(plan: Draft) -> dict[str, dict[str, list[PodPlan]]]:
    """Returns the pods of each valid pool, by workload."""
    members: dict[str, dict[str, list[PodPlan]]] = defaultdict(lambda: defaultdict(list))
    for workload, pod in plan.pods():
        if pod.pool.valid and pod.pool.key in plan.pools:
            members[pod.pool.key][workload.key].append(pod)
    for workload in (each for each in plan.workloads.values() if each.alternatives):
        for key in (key for key in members if workload.key in members[key]):
            members[key][workload.key] = pods_on(plan.pools[key], workload) or members[key][workload.key]
    return members


def misfits(plan: Draft, key: str, by_workload: dict[str, list[PodPlan]]) -> Iterator[Finding]:
    standing: dict[str, list[PodPlan]] = {}
    # DeployedStack workloads come first, each beside the earlier ones; then each job beside them all.
    for name in sorted(by_workload, key=lambda name: not plan.workloads[name].always_runs):
        yield from _fit(plan, key, plan.workloads[name], by_workload[name], standing)
        if plan.workloads[name].always_runs:
            standing[name] = by_workload[name]


def _fit(
    plan: Draft, key: str, workload: WorkloadPlan, pods: list[PodPlan], standing: dict[str, list[PodPlan]]
) -> Iterator[Finding]:
    pool = plan.pools[key]
    beside = [(pod, pod.min_replicas) for others in standing.values() for pod in others]
    most = nodes_needed(pool, [*beside, *((pod, pod.replicas) for pod in pods)])
    if most <= pool.max_nodes:
        return
    least = nodes_needed(pool, [*beside, *((pod, pod.min_replicas) for pod in pods)])
    largest = max(pods, key=lambda pod: pod.replicas)
    at = (
        (*largest.path, "replicas" if workload.spec.kind == "service" and not workload.spec.has_ranks else "nodes")
        if largest.replicas > 1
        else largest.at("pool")
    )
    others = f" together with {listing(standing, 'and')}" if standing else ""
    edit = {(*pool.path, "maxNodes"): most}
    if least > pool.max_nodes:
        message = f"this needs {least} nodes{others}, and the pool {key} stops at {pool.max_nodes}"
        yield POOL_SIZE.error(at, message, edit=edit)
    else:
        message = f"this can grow to {most} nodes{others}, but the pool {key} stops at {pool.max_nodes}"
        yield POOL_SIZE.warning(at, message, edit=edit)


def _competing_jobs(plan: Draft, key: str, by_workload: dict[str, list[PodPlan]]) -> Iterator[Finding]:
    """Refuses jobs that can block each other, while their nodes bill.

    Jobs with no queue and no `after` start together, and the scheduler places their pods one by one.
    """
    free = {
        name: pods
        for name, pods in by_workload.items()
        if _starts_at_once(plan.workloads[name], pods) and sum(pod.min_replicas for pod in pods if pod.gpus) > 1
    }
    pool, together = plan.pools[key], [(pod, pod.min_replicas) for pods in free.values() for pod in pods]
    if len(free) > 1 and (nodes := nodes_needed(pool, together)) > pool.max_nodes:
        names = listing(list(free)[:5], "and")
        message = f"{names} do not fit {key} together, so each may get some of its nodes and wait for the rest"
        fix, edit = "or put them in a queue, or order them with after", {(*pool.path, "maxNodes"): nodes}
        if sum(len(plan.spec.workloads[name].pool_entries) < 2 for name in free) > 1:
            yield HALF_PLACED.error(("workloads", max(free)), message, fix, edit)
        else:
            yield HALF_PLACED.warning(("pools", key, "maxNodes"), f"{message}, until moveAfter", fix, edit)


def _starts_at_once(workload: WorkloadPlan, pods: list[PodPlan]) -> bool:
    entry = next(each for each in workload.entries if any(pod is pods[0] for pod in each.pods))
    return workload.ends and not workload.spec.is_manual and not entry.queue and not workload.after
