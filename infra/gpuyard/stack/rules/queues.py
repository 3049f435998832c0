"""A queued job must be one that Kueue, and Google's Dynamic Workload Scheduler, can ever admit."""

from collections.abc import Iterator

from gpuyard.base.findings import Edit, Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import listing
from gpuyard.stack.model.plan import Draft, PoolPlan, QueuePlan, WorkloadPlan
from gpuyard.stack.resolve.operators import VERSIONS, written_operator
from gpuyard.stack.resolve.packing import nodes_needed
from gpuyard.stack.resolve.pool_demand import (
    at_once,
    gpus_taken,
    is_in_quota,
    outside_quotas,
    pods_on,
    quotas_on,
)
from gpuyard.stack.spec.workloads import Queued

QUEUE = Rule("queue", "A queued job has a fixed size, takes its GPUs from one pool, and fits its quota.", fatal=True)
POD_SETS = Rule(
    "pod-sets",
    "A job on a queued pool can have only one kind of GPU pod, and any queued job at most six worker groups.",
)
OVERBOOKED = Rule("queue-quota", "Quotas that add up to more than the pool can leave a job half placed.")
PAST_QUEUES = Rule("past-queues", "No workload should take GPUs that the quotas have promised to others.")
ADDON = Rule("operator", "Only KubeRay on GKE can be installed as an add-on.", fatal=True)


def check(plan: Draft) -> Iterator[Finding]:
    for workload in plan.workloads.values():
        if all(pod.pool.valid for pod in workload.pods):
            yield from _workload(plan, workload)
    for pool in plan.own_pools():
        shares = quotas_on(plan, pool)
        if pool.valid and sum(shares.values()) > (most := pool.max_nodes * pool.slots):
            message = f"the quotas on {pool.key} add up to {sum(shares.values())} GPUs, and it has {most}"
            edit = {(*pool.path, "maxNodes"): -(-sum(shares.values()) // pool.slots)} if pool.slots else None
            section = "teams" if max(shares) in plan.teams else "queues"
            yield OVERBOOKED.error((section, max(shares), "gpus", pool.key), message, "or lower a quota", edit)
        elif pool.valid and pool.slots and shares and pool.spec.capacity != "queued":
            yield from _outside_queues(plan, pool, shares)
    for key in VERSIONS:
        if written_operator(plan, key).install == "addon" and key not in plan.cluster.addons:
            at = ("operators", key, "install")
            yield ADDON.error(at, f"this cluster has no {key} add-on", edit={at: "helm"})


def _workload(plan: Draft, workload: WorkloadPlan) -> Iterator[Finding]:
    spec, path = workload.spec, workload.path
    queued = [pod for pod in workload.pods if pod.pool.spec.capacity == "queued"]
    with_gpus = [pod for pod in workload.pods if pod.gpus]
    for pod in queued:
        if not pod.gpus or not isinstance(spec, Queued):
            message = f"{pod.pool.key} is queued, so it grows only for the GPU pods of a job or a workspace"
            yield QUEUE.error(pod.at("pool"), message, "use another pool, or capacity: flex-start")
            return
    if not isinstance(spec, Queued) or workload.ray_cluster or (spec.queue and spec.queue not in plan.spec.queues):
        return
    if workload.is_only_in_teams:
        yield from _pod_sets(workload) if with_gpus else ()
        return
    if not (spec.queue or queued):
        others = (plan.pools.get(each.pool) for each in plan.spec.workloads.get(workload.key, spec).pool_entries)
        if spec.priority is not None and not any(pool and pool.spec.capacity == "queued" for pool in others):
            yield QUEUE.error(
                (*path, "priority"),
                "priority applies only in a queue, and this workload is in none",
                edit={(*path, "priority"): None},
            )
        return
    pools = sorted({pod.pool.key for pod in with_gpus})
    if len(pools) != 1:
        message = f"a queued job takes GPUs from one pool, and this takes them from {listing(pools, 'and')}"
        yield QUEUE.error((*path, "queue"), message, "use one GPU pool, or no queue")
    elif not workload.queue and spec.queue and workload.entry is not None:  # its other entries use that queue too
        quota: Edit = {("queues", spec.queue, "gpus", pools[0]): sum(pod.gpus * pod.replicas for pod in with_gpus)}
        yield QUEUE.error((*path, "pool"), f"the queue {spec.queue} has no quota on {pools[0]}", edit=quota)
    elif not workload.queue:
        able = [key for key, queue in plan.spec.queues.items() if pools[0] in queue.gpus]
        message = f"the queues with a quota on {pools[0]} are: {listing(able, 'and')}"
        yield QUEUE.error((*path, "queue"), message, "or add a quota", {(*path, "queue"): able[0] if able else None})
    elif (needed := sum(pod.gpus * pod.replicas for pod in with_gpus)) > workload.queue.gpus and spec.queue:
        message = f"this needs {needed} GPUs, and the quota of {spec.queue} on {pools[0]} is {workload.queue.gpus}"
        yield QUEUE.error((*path, "queue"), message, edit={("queues", spec.queue, "gpus", pools[0]): needed})
    elif spec.queue:
        yield from _larger_than_its_gpus(plan, workload, spec.queue, workload.queue)
    for pod in workload.pods:
        if pod.min_replicas < pod.replicas:
            at = (*pod.path, "minNodes")
            yield QUEUE.error(at, "a queued job must have a fixed size, so it cannot autoscale", edit={at: None})
    yield from _pod_sets(workload)


def _pod_sets(workload: WorkloadPlan) -> Iterator[Finding]:
    with_gpus = [pod for pod in workload.pods if pod.gpus]
    if len(with_gpus) > 1 and any(pod.pool.spec.capacity == "queued" for pod in with_gpus):
        message = (
            "on a queued pool only one group of pods can have GPUs, "
            f"but {listing((pod.role for pod in with_gpus), 'and')} have GPUs"
        )
        yield POD_SETS.error(with_gpus[-1].path, message, "keep the GPUs in one worker group, and off the head")
    elif len(workload.pods) > 8:
        yield POD_SETS.error((*workload.path, "workerGroups"), "Kueue takes 6 worker groups at most", "merge some")


def _outside_queues(plan: Draft, pool: PoolPlan, shares: dict[str, int]) -> Iterator[Finding]:
    """Finds workloads that no queue counts, if the quotas leave too little of the pool for them.

    Kueue would go on admitting jobs. One of a single pod only waits, but one of several holds some nodes meanwhile.
    """
    if pool.grows_with_demand:
        return
    taken = {key: gpus for key, pods in outside_quotas(plan, pool).items() if (gpus := gpus_taken(pool, pods))}
    outside = at_once(plan, taken)
    promised, most = sum(shares.values()), pool.max_nodes * pool.slots
    if promised + outside <= most:
        return
    larger = {(*pool.path, "maxNodes"): -(-(promised + outside) // pool.slots)}
    groups = [
        key
        for key, each in plan.workloads.items()
        if is_in_quota(each) and sum(pod.replicas for pod in pods_on(pool, each) if pod.gpus) > 1
    ]
    report = PAST_QUEUES.error if groups else PAST_QUEUES.warning
    for key, gpus in taken.items():
        workload = plan.workloads[key]
        message = (
            f"this takes {gpus} of the {most} GPUs of {pool.key} outside any queue, "
            f"and the quotas of {listing(shares, 'and')} have promised {promised}"
        )
        message += f", so {groups[0]} may get some of its nodes and wait for the rest" if groups else ""
        at: KeyPath = (*workload.path, "queue" if isinstance(workload.spec, Queued) else "pool")
        if not _can_queue(workload, pool):
            yield report(at, message, "or lower a quota, or give this a pool of its own", larger)
        elif fitting := [name for name, quota in shares.items() if quota >= gpus and name not in plan.teams]:
            yield report(at, message, "or raise the pool's maxNodes", {at: fitting[0]})
        else:
            yield report(at, message, f"or give it a queue with a quota of {gpus}", larger)


def _larger_than_its_gpus(plan: Draft, workload: WorkloadPlan, name: str, queue: QueuePlan) -> Iterator[Finding]:
    """Refuses a job whose CPU or memory fills nodes that other quotas stand for. Kueue counts only GPUs."""
    pool = queue.pool
    nodes = nodes_needed(pool, [(pod, pod.replicas) for pod in workload.pods if pod.pool.key == pool.key])
    if not pool.slots or nodes <= (share := -(-queue.gpus // pool.slots)):
        return
    others = -(-(sum(quotas_on(plan, pool).values()) - queue.gpus) // pool.slots)
    if others and nodes + others > pool.max_nodes:
        message = f"its pods need {nodes} nodes of {pool.key}, but the {queue.gpus} GPUs of {name} fill only {share}"
        edit = {(*pool.path, "maxNodes"): nodes + others}
        yield PAST_QUEUES.error((*workload.path, "queue"), message, "or leave out cpu and memory", edit)


def _can_queue(workload: WorkloadPlan, pool: PoolPlan) -> bool:
    fixed = all(pod.min_replicas == pod.replicas for pod in workload.pods)
    pools = {pod.pool.key for pod in workload.pods if pod.gpus}
    return (
        isinstance(workload.spec, Queued)
        and workload.entry is None
        and fixed
        and pools == {pool.key}
        and len(workload.pods) <= 8
    )
