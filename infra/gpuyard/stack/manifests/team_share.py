"""A team's share of each pool, in cores, memory and disk. An amount of 0 for memory or disk has no limit."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpuyard.base.units import GIB, MIB, Resources
from gpuyard.stack.manifests.reviewed import ReviewedPod, reviewed_jobs
from gpuyard.stack.model.names import CPU_POOL
from gpuyard.stack.model.plan import Draft, PoolPlan, TeamPlan

CORES = 64
"""A team's cores on a cluster whose size the stack does not know."""
PODS_PER_CORE = 4
"""A node takes only so many pods, however small they are."""
_BESIDE_A_GPU = Resources(2000, 8 * GIB, 20 * GIB)
_LEAST_POD = Resources(250, 512 * MIB, GIB)


@dataclass(frozen=True)
class CpuShare:
    size: Resources
    pods: int


@dataclass(frozen=True)
class GpuShare:
    gpus: int
    """The most that the team can have, with all that it may borrow."""
    of_node: Resources
    """What comes with each GPU. An amount is 0 if it is not known, or if no pod shares a node."""
    per_gpu: Resources
    """What a pod may ask for each of its GPUs: that, or more if a template does."""
    beside: Resources
    """What a job's pods without a GPU, such as Ray's head, may ask for each GPU of the job."""


def cpu_share(plan: Draft, team: TeamPlan) -> CpuShare:
    """Returns what the team's jobs without GPUs may hold together.

    By default the CPU pool is split evenly, with one more part for Ray's heads and the stack's own pods.
    """
    jobs = [job for job in reviewed_jobs(plan, team) if not any(pod.plan.gpus for pod in job)]
    largest, whole = _most(map(_together, jobs)), Resources()
    used = {CPU_POOL, *(pod.plan.pool.key for job in jobs for pod in job)} if plan.cluster.makes_pools else set()
    for pool in (plan.pools[key] for key in used if key in plan.pools):
        whole = whole.plus(_scaled(pool.pod_limit.or_else(Resources()), pool.max_nodes))
    cpu = whole.cpu // (len(plan.teams) + 1) if whole.cpu else CORES * 1000
    cores = max(cpu // 1000, -(-largest.cpu // 1000), 1) if team.spec.cpus is None else team.spec.cpus
    fair = _scaled(whole, cores * 1000, whole.cpu) if whole.cpu else Resources(0, cores * 4 * GIB)
    memory, disk = (-(-max(*pair) // GIB) * GIB for pair in list(zip(fair.amounts, largest.amounts, strict=True))[1:])
    pods = max([cores * PODS_PER_CORE, *(sum(pod.plan.replicas for pod in job) for job in jobs)])
    return CpuShare(Resources(cores * 1000, memory, disk if fair.disk else 0), pods)


def gpu_share(plan: Draft, team: TeamPlan, pool: PoolPlan) -> GpuShare:
    own = team.spec.gpus[pool.key]
    gpus = sum(each.spec.gpus.get(pool.key, 0) for each in plan.teams.values()) if team.spec.borrow else own
    node = pool.pod_limit.or_else(Resources()) if pool.slots > 1 else Resources()
    node = Resources(node.cpu, node.memory) if plan.cluster.sizes_nodes else node  # a disk is made to fit
    of_node = _scaled(node, 1, max(pool.slots, 1))
    per_gpu, beside = [of_node, _LEAST_POD], [_BESIDE_A_GPU, _scaled(cpu_share(plan, team).size, 1, max(gpus, 1))]
    for job in reviewed_jobs(plan, team):
        if with_gpus := [pod for pod in job if pod.plan.gpus and pod.plan.pool.key == pool.key]:
            per_gpu += [_scaled(pod.size, 1, pod.plan.gpus) for pod in with_gpus]
            # So that a run of the template with a single worker has room for the same head.
            fewest = min(pod.plan.gpus for pod in with_gpus)
            beside.append(_scaled(_together(pod for pod in job if not pod.plan.gpus), 1, fewest))
    known = zip(_most(per_gpu).amounts, of_node.amounts, strict=True)
    return GpuShare(gpus, of_node, Resources(*(most if part else 0 for most, part in known)), _most(beside))


def crowding_limit(plan: Draft, team: TeamPlan, pool: PoolPlan) -> Resources:
    """Returns a quota for each resource of which a template takes more than comes with its GPUs, and 0 for the rest.

    Such pods would fill the team's nodes long before they have used its GPUs.
    """
    share = gpu_share(plan, team, pool)
    jobs = reviewed_jobs(plan, team)
    jobs = [job for job in jobs if any(pod.plan.gpus and pod.plan.pool.key == pool.key for pod in job)]
    heads = _most(_together(pod for pod in job if not pod.plan.gpus) for job in jobs)
    fair = _most([_scaled(share.of_node.plus(heads), share.gpus), *map(_together, jobs)])
    usual = _most([share.of_node, _LEAST_POD])
    amounts = zip(fair.amounts, share.per_gpu.amounts, usual.amounts, strict=True)
    return Resources(*(quota if allowed > part else 0 for quota, allowed, part in amounts))


def _together(pods: Iterable[ReviewedPod]) -> Resources:
    total = Resources()
    for pod in pods:
        total = total.plus(_scaled(pod.size, pod.plan.replicas))
    return total


def _most(sizes: Iterable[Resources]) -> Resources:
    return Resources(*map(max, zip((0, 0, 0), (0, 0, 0), *(each.amounts for each in sizes), strict=True)))


def _scaled(size: Resources, times: int, over: int = 1) -> Resources:
    return Resources(*(-(-amount * times // over) for amount in size.amounts))
