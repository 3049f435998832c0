"""A job must fit its pool beside the workloads that always run there."""

from collections import defaultdict
from collections.abc import Iterator
from ipaddress import IPv4Network

from gpuyard.base.findings import Edit, Finding, Rule
from gpuyard.base.text import listing
from gpuyard.stack.model.plan import Draft, PodPlan, PoolPlan, WorkloadPlan
from gpuyard.stack.resolve.packing import nodes_needed
from gpuyard.stack.resolve.pool_demand import (
    CAPACITY_QUOTA_VERSION,
    can_exceed,
    free_templates,
    grows_with_demand,
    most_nodes,
    quotas_on,
)
from gpuyard.stack.resolve.pools import first_nodes_per_zone
from gpuyard.stack.resolve.volumes import RANGES

POOL_SIZE = Rule(
    "pool-size", "A workload must fit within its pool's `maxNodes`, together with the workloads that are always on."
)
HALF_PLACED = Rule("half-placed", "Multi-node jobs that compete for a pool without a queue can block each other.")
MAX_NODES = Rule(
    "max-nodes", "On Autopilot, and with a `fallback`, all that can run at once must fit within the pool's `maxNodes`."
)
UNEVEN_START = Rule(
    "uneven-start", "GKE starts a pool with the same number of nodes in each zone, which may be fewer than `minNodes`."
)
NODE_LIMIT = Rule("node-limit", "A pool holds 1,000 nodes in each zone, and the stack's own network 4,092 in all.")

_NODES_PER_ZONE = 1000
_NODE_ADDRESSES = IPv4Network(RANGES["nodes"]).num_addresses - 4  # Google reserves four of a subnet's


def check(plan: Draft) -> Iterator[Finding]:
    if plan.cluster.kind == "standard":
        yield from (finding for pool in plan.pools.values() for finding in _first_nodes(pool))
        yield from _most_nodes(plan)
    members: dict[str, dict[str, list[PodPlan]]] = defaultdict(lambda: defaultdict(list))
    for workload, pod in plan.pods():
        if pod.pool.valid and pod.pool.key in plan.pools:
            members[pod.pool.key][workload.key].append(pod)
    for key, by_workload in members.items():
        pool, misfits = plan.pools[key], list(_misfits(plan, key, by_workload))
        if not grows_with_demand(plan.cluster, pool):
            yield from (*_competing_jobs(plan, key, by_workload), *misfits)
        elif errors := [each for each in misfits if each.severity == "error"]:
            yield from errors
        elif can_exceed(plan, pool) and sum(quotas_on(plan, pool).values()) <= pool.max_nodes * pool.slots:
            yield _past_the_maximum(plan, pool)


def _misfits(plan: Draft, key: str, by_workload: dict[str, list[PodPlan]]) -> Iterator[Finding]:
    standing: dict[str, list[PodPlan]] = {}
    # Standing workloads come first, each beside the earlier ones; then each job beside them all.
    for name in sorted(by_workload, key=lambda name: not plan.workloads[name].always_runs):
        yield from _fit(plan, key, plan.workloads[name], by_workload[name], standing)
        if plan.workloads[name].always_runs:
            standing[name] = by_workload[name]


def _past_the_maximum(plan: Draft, pool: PoolPlan) -> Finding:
    at, autopilot = (*pool.path, "maxNodes"), plan.cluster.kind == "autopilot"
    cause = "Autopilot does not stop" if autopilot else "with a fallback, GKE stops only each capacity"
    ways = ["put the jobs in a queue"] if pool.slots else []
    if pool.compute_class and plan.cluster.owned:
        ways.append(f'set cluster.version: "{CAPACITY_QUOTA_VERSION}" or later, which can hold a fallback to maxNodes')
    if not (templates := free_templates(plan, pool)):
        most = most_nodes(plan, pool)
        message = f"the workloads can take {most} nodes at once, and {cause} at {pool.max_nodes}"
        return MAX_NODES.error(at, message, "or " + ", or ".join(["order jobs with after", *ways]), {at: most})
    message = f"any number of runs of {listing(templates, 'and')} can start at once, and {cause} at {pool.max_nodes}"
    if not pool.slots:
        return MAX_NODES.error(at, message, ", or ".join([*ways, "remove the fallback"]))
    queue = next((key for key in quotas_on(plan, pool) if key in plan.spec.queues), None)
    edit: Edit = {("workloads", key, "queue"): queue or pool.key for key in templates}
    quota: Edit = {} if queue else {("queues", pool.key, "gpus", pool.key): pool.max_nodes * pool.slots}
    return MAX_NODES.error(at, message, "".join(f"or {each}" for each in ways[1:]), {**quota, **edit})


def _first_nodes(pool: PoolPlan) -> Iterator[Finding]:
    least, zones = pool.spec.min_nodes, len(pool.zones)
    if pool.valid and zones and (first := first_nodes_per_zone(pool) * zones) < least <= pool.max_nodes:
        message = f"over {zones} zones a new pool starts with {first} nodes, and gets the rest when pods need them"
        yield UNEVEN_START.warning((*pool.path, "minNodes"), message, edit={(*pool.path, "zones"): [pool.zones[0]]})


def _most_nodes(plan: Draft) -> Iterator[Finding]:
    for pool in plan.pools.values():
        if pool.zones and pool.max_nodes > (most := _NODES_PER_ZONE * len(pool.zones)):
            at, message = (*pool.path, "maxNodes"), f"GKE documents at most {_NODES_PER_ZONE:,} nodes per pool and zone"
            yield NODE_LIMIT.warning(at, message, "and add zones or a second pool for more", {at: most})
    nodes = sum(pool.max_nodes * len(pool.capacities) for pool in plan.pools.values())
    if plan.cluster.owned and not plan.cluster.spec.network and nodes > _NODE_ADDRESSES:
        message = (
            f"the pools can grow to {nodes:,} nodes, and the stack's network has addresses for {_NODE_ADDRESSES:,}"
        )
        yield NODE_LIMIT.warning(("cluster", "network"), message, "name a larger network here, or lower maxNodes")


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
        (*largest.path, "replicas" if workload.spec.kind == "service" else "nodes")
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
        if _starts_at_once(plan.workloads[name]) and sum(pod.min_replicas for pod in pods if pod.gpus) > 1
    }
    pool, together = plan.pools[key], [(pod, pod.min_replicas) for pods in free.values() for pod in pods]
    if len(free) > 1 and (nodes := nodes_needed(pool, together)) > pool.max_nodes:
        names = listing(list(free)[:5], "and")
        message = f"{names} do not fit {key} together, so each may get some of its nodes and wait for the rest"
        fix, edit = "or put them in a queue, or order them with after", {(*pool.path, "maxNodes"): nodes}
        yield HALF_PLACED.error(("workloads", max(free)), message, fix, edit)


def _starts_at_once(workload: WorkloadPlan) -> bool:
    return workload.ends and not workload.spec.is_manual and not workload.queue and not workload.after
