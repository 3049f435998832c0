"""How large a pod, a pool and a cluster can be on GKE."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Network

from gpuyard.base.findings import Edit, Finding, Rule
from gpuyard.base.text import listing
from gpuyard.platforms.gke.catalog.allocatable import HEADROOM
from gpuyard.platforms.gke.catalog.hardware import machines_for
from gpuyard.platforms.gke.pools import CAPACITY_QUOTA_VERSION, first_nodes_per_zone, with_machine
from gpuyard.platforms.gke.volumes import RANGES
from gpuyard.stack.model.plan import Draft, PodPlan, PoolPlan
from gpuyard.stack.resolve.pool_demand import can_exceed, free_templates, most_nodes, quotas_on
from gpuyard.stack.rules.pod_size import DIMENSIONS, too_large
from gpuyard.stack.rules.pool_size import misfits, pods_by_pool

TIGHT = Rule("tight-fit", "A pod should leave room on its node for GKE's system pods, or it may stay Pending.")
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
    for _, pod in plan.pods():
        yield from too_large(plan, pod, partial(_advise, plan, pod))
        yield from _tight(pod)
    if plan.cluster.kind == "standard":
        yield from (finding for pool in plan.pools.values() for finding in _first_nodes(pool))
        yield from _most_nodes(plan)
    for key, by_workload in pods_by_pool(plan).items():
        pool = plan.pools[key]
        exceeds = can_exceed(plan, pool) and sum(quotas_on(plan, pool).values()) <= pool.max_nodes * pool.slots
        if exceeds and all(each.severity != "error" for each in misfits(plan, key, by_workload)):
            yield _past_the_maximum(plan, pool)


def _advise(plan: Draft, pod: PodPlan, index: int, most: str) -> tuple[str, str]:
    return _describe_limit(plan, pod, index, most), _larger_node(plan, pod, index)


def _describe_limit(plan: Draft, pod: PodPlan, index: int, most: str) -> str:
    pool = pod.pool
    if plan.cluster.kind == "autopilot":
        return f"Autopilot allows {most} " + (f"with {pool.gpus} x {pool.gpu_type}" if pool.gpus else "without a GPU")
    if not pool.machine:
        return f"a node of {pool.key} has {most}"
    nominal = (pool.machine.cpus * 1000, pool.machine.memory, 0)[index]
    has = f" has {DIMENSIONS[index][1](nominal)}, but" if nominal else ""
    return f"{pool.machine_type}{has} can allocate {most} after the system's share"


def _larger_node(plan: Draft, pod: PodPlan, index: int) -> str:
    pool = pod.pool
    if plan.cluster.kind != "standard":
        return ""
    where = ".".join(map(str, pool.path))
    if index == 2:
        return f"raise {where}.{'localSsds' if pool.local_ssds else 'diskSize'}"
    for count in [pool.gpus, *(n for n in (pool.gpu.default_machines if pool.gpu else ()) if n > pool.gpus)]:
        for machine in machines_for(pool.gpu_type, count):
            if with_machine(pool, machine, plan.cluster).pod_limit.allows(replace(pod.total, disk=0)):
                more = f" with gpusPerNode: {count}" if count != pool.gpus else ""
                return f"set {where}.machineType: {machine.name}{more}, which holds it"
    return ""


def _tight(pod: PodPlan) -> Iterator[Finding]:
    pool = pod.pool
    if not (pool.valid and pool.node_allocatable):
        return
    for index, (key, show, rounded) in enumerate(DIMENSIONS):
        asked, total, at = pod.requests.amounts[index], pod.total.amounts[index], pod.at(key)
        roomy, limit = pool.node_allocatable.minus(HEADROOM).amounts[index], pool.pod_limit.amounts[index] or 0
        safe = rounded((pool.pod_budget.amounts[index] or 0) - pod.sidecars.amounts[index])
        if getattr(pod.spec, key) and 0 < roomy < total <= limit and 0 < safe < asked:
            message = f"{show(asked)} leaves little of {pool.machine_type} for GKE's own pods, and may stay Pending"
            yield TIGHT.warning(at, message, edit={at: show(safe)})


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
