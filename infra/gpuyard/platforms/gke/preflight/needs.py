"""What a plan draws on each of its project's quotas."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gpuyard.base.keys import KeyPath
from gpuyard.base.units import GIB
from gpuyard.platforms.gke.catalog.disks import FREE_IOPS, FREE_MIBPS, HYPERDISK, hyperdisk_performance
from gpuyard.platforms.gke.claims import disk_of
from gpuyard.platforms.gke.gpudirect import TRANSPORTS
from gpuyard.platforms.gke.preflight import filestore
from gpuyard.platforms.gke.preflight.limits import ACCOUNTS, LUSTRE, RESIZE_REQUESTS, Quotas
from gpuyard.stack.model.accounts import has_own_nodes
from gpuyard.stack.model.plan import Draft, PoolPlan
from gpuyard.stack.resolve.packing import nodes_needed
from gpuyard.stack.resolve.pool_demand import all_pods_on
from gpuyard.stack.spec.workloads import Service

_Draw = tuple[str, KeyPath, str | int]
"""A quota, the key that draws on it, and an amount or one thing's name."""

_DISKS = {
    "pd-balanced": "SSD_TOTAL_GB",
    "pd-ssd": "SSD_TOTAL_GB",
    "pd-standard": "DISKS_TOTAL_GB",
    HYPERDISK: "HDB_TOTAL_GB",
}
_THROWAWAY_NODE = {"CPUS": 1, "CPUS_ALL_REGIONS": 1, "INSTANCES": 1}
"""The e2-medium that a Standard cluster is created with. It shares a core, and goes before any pool comes."""
_OWN_CPU_QUOTA = ("n2", "n2d", "t2a", "t2d", "m1", "m2", "m3", "c2", "c2d", "c3")


@dataclass
class Need:
    path: KeyPath = ()
    """The key that a finding about it points at."""
    optional: bool = False
    """Whether that key is a pool that has a fallback."""
    standing: int = 0
    peak: int = 0
    jobs: Counter[tuple[str, int | None]] = field(default_factory=Counter)
    """What each job, on each entry of its `pool`, adds to `standing` while it runs."""
    names: set[str] = field(default_factory=set)
    """Of the networks or accounts that it counts."""
    shares: dict[str, int] = field(default_factory=dict)
    """The GiB of each Filestore share that it counts."""
    at_creation: int = 0
    ways: dict[tuple[KeyPath, str], int] = field(default_factory=dict)
    """What a pool with a fallback needs for its largest job, by the pool and the capacity."""

    @property
    def least(self) -> int:
        """Enough to create the cluster, and to run the jobs one at a time."""
        return max(self.standing + max(self.jobs.values(), default=0), self.at_creation)


def needs_of(plan: Draft, quotas: Quotas) -> dict[str, Need]:
    """Returns what the stack needs in its own project."""
    needs: dict[str, Need] = defaultdict(Need)
    for pool in plan.pools.values():
        _add_pool(needs, plan, pool, quotas)
    fast = () if plan.cluster.host_project else _fast_networks(plan)
    _add(needs, [*_groups(plan), *_network(plan), *fast, *_balancers(plan), *_accounts(plan), *_volumes(plan)])
    for key, volume in plan.volumes.items():
        if volume.spec.kind == "filestore" and not volume.spec.existing and volume.tier:
            metric, gib = filestore.draw(volume.tier, volume.size // GIB)
            _add(needs, [(metric, ("volumes", key), gib)])
            needs[metric].shares[volume.name] = gib
    if plan.cluster.owned and plan.cluster.kind == "standard":
        for metric, amount in _THROWAWAY_NODE.items():
            need = needs[metric]
            need.path, need.at_creation, need.peak = need.path or ("cluster",), amount, max(need.peak, amount)
    return needs


def host_needs_of(plan: Draft) -> dict[str, Need]:
    """Returns what the stack needs in the host project of its Shared VPC, where its fast networks go."""
    needs: dict[str, Need] = defaultdict(Need)
    _add(needs, _fast_networks(plan) if plan.cluster.host_project else ())
    return needs


def _add(needs: dict[str, Need], draws: Iterable[_Draw]) -> None:
    for metric, path, what in draws:
        need, amount = needs[metric], 1 if isinstance(what, str) else what
        need.path, need.optional = path, False
        need.standing += amount
        need.peak += amount
        need.names |= {what} if isinstance(what, str) else set()


def _add_pool(needs: dict[str, Need], plan: Draft, pool: PoolPlan, quotas: Quotas) -> None:
    pods = [(workload, pod) for workload, pod in plan.pods() if pod.pool.key == pool.key]
    always = [(pod, pod.min_replicas) for workload, pod in pods if not workload.ends]
    idle = max(nodes_needed(pool, always), pool.spec.min_nodes)
    at_once = [(pod, pod.replicas) for _, pod in all_pods_on(plan, pool)]
    most = max(nodes_needed(pool, at_once), idle) if pool.built_in else pool.max_nodes
    jobs = {}
    for key in {(workload.key, workload.entry) for workload, _ in pods if workload.ends}:
        own = [(pod, pod.min_replicas) for workload, pod in pods if (workload.key, workload.entry) == key]
        jobs[key] = max(nodes_needed(pool, [*always, *own]) - idle, 0)
    for capacity in pool.capacities:
        for metric, each in _per_node(plan, pool, capacity, quotas).items():
            need = needs[metric]
            if pool.gpus or not need.path:
                need.path, need.optional = pool.path, bool(pool.spec.fallback)
            need.peak += most * each  # each capacity has a node pool of its own
            if pool.spec.fallback:
                need.ways[pool.path, capacity] = (idle + max(jobs.values(), default=0)) * each
            if capacity == pool.spec.capacity:
                need.standing += idle * each
                need.jobs.update({key: nodes * each for key, nodes in jobs.items()})
    if pool.spec.capacity == "queued" and jobs:
        need = needs[RESIZE_REQUESTS]
        need.path, need.peak = pool.path, need.peak + len({key for key, _ in jobs})
        need.jobs.update(dict.fromkeys(jobs, 1))


def _per_node(plan: Draft, pool: PoolPlan, capacity: str, quotas: Quotas) -> dict[str, int]:
    """Returns what one node draws on, but for what a reservation drew when it was made."""
    machine = pool.machine
    if not machine or not pool.valid:
        return {}

    def first_granted(preemptible: str | None, standard: str | None) -> str | None:
        return quotas.drawn_on(preemptible, standard, capacity)

    draws: dict[str | None, int] = {}
    series = machine.series.partition("-")[0]
    if capacity != "reservation":
        if pool.gpu and (metric := first_granted(pool.gpu.quota.get("preemptible"), pool.gpu.quota.get("standard"))):
            draws |= {metric: pool.gpus, "GPUS_ALL_REGIONS": pool.gpus}
        if not machine.gpu:  # machines with GPUs built in need no CPU quota
            draws[first_granted("PREEMPTIBLE_CPUS", _cpu_quota(series))] = draws["CPUS_ALL_REGIONS"] = machine.cpus
        if pool.local_ssds and not machine.fixed_ssds and series != "g4":  # the others' come with the GPUs' quota
            family = f"LOCAL_SSD_TOTAL_GB_PER_VM_FAMILY:{series.upper()}"
            standard = family if quotas.get(family) else "LOCAL_SSD_TOTAL_GB"
            draws[first_granted("PREEMPTIBLE_LOCAL_SSD_GB", standard)] = pool.local_ssds * machine.ssd_gib
        draws["INSTANCES"] = 1
    draws[_DISKS.get(machine.boot_disk)] = pool.disk_gib
    if machine.boot_disk == HYPERDISK:  # only what is above the free baseline is sure to count
        iops, mibps = hyperdisk_performance(pool.disk_gib)
        draws |= {"HDB_TOTAL_IOPS": iops - FREE_IOPS, "HDB_TOTAL_THROUGHPUT": mibps - FREE_MIBPS}
    draws["IN_USE_ADDRESSES"] = int(not plan.cluster.spec.private_nodes)
    return {metric: amount for metric, amount in draws.items() if metric and amount}


def _cpu_quota(series: str) -> str:
    if series in ("n1", "e2"):
        return "CPUS"
    return f"{series.upper()}_CPUS" if series in _OWN_CPU_QUOTA else f"CPUS_PER_VM_FAMILY:{series.upper()}"


def _groups(plan: Draft) -> Iterator[_Draw]:
    """Yields what node pools take even with no node: a managed instance group in each zone, and a placement policy."""
    for pool in plan.pools.values() if plan.cluster.kind == "standard" else ():
        for metric in ("INSTANCE_GROUPS", "INSTANCE_GROUP_MANAGERS"):
            yield metric, ("pools",), len(pool.zones) * len(pool.capacities)
        if pool.compact and not (pool.spec.reservation and pool.spec.reservation.placement_policy):
            yield "RESOURCE_POLICIES", pool.path, len(pool.capacities)


def _network(plan: Draft) -> Iterator[_Draw]:
    cluster = plan.cluster
    if cluster.owned and not cluster.spec.network:
        yield "NETWORKS", ("cluster",), cluster.names.prefix
        yield "SUBNETWORKS", ("cluster",), 1
        if cluster.spec.private_nodes:
            yield "ROUTERS", ("cluster",), 1
        if lustre := next((key for key, each in plan.volumes.items() if each.spec.kind == "lustre"), None):
            yield "GLOBAL_INTERNAL_ADDRESSES", ("volumes", lustre), 1
            yield "FIREWALLS", ("volumes", lustre), 1


def _fast_networks(plan: Draft) -> Iterator[_Draw]:
    for pool in plan.pools.values():
        nics = TRANSPORTS[pool.fast_network].nics if pool.fast_network else ()
        at, ordinary = (*pool.path, "fastNetwork"), [str(n) for n, mode in enumerate(nics, 1) if mode != "RDMA"]
        for key in (*ordinary, *["rdma"] * ("RDMA" in nics)):
            yield "NETWORKS", at, plan.cluster.names.google("network", pool.key, key)
        if nics:
            yield "SUBNETWORKS", at, len(nics)
            yield "FIREWALLS", at, len(ordinary)


def _balancers(plan: Draft) -> Iterator[_Draw]:
    for workload in plan.workloads.values():
        expose, at = workload.spec.expose if isinstance(workload.spec, Service) else "none", (*workload.path, "expose")
        if expose == "public":
            yield "IN_USE_ADDRESSES", at, 1
            yield "EXTERNAL_NETWORK_LB_FORWARDING_RULES", at, 1
        elif expose == "internal":
            yield "REGIONAL_INTERNAL_LB_BACKEND_SERVICES", at, 1


def _accounts(plan: Draft) -> Iterator[_Draw]:
    if has_own_nodes(plan.cluster) and not plan.cluster.spec.node_account:
        yield ACCOUNTS, ("cluster",), plan.cluster.node_account
    for workload in plan.workloads.values():
        if workload.google_account:
            yield ACCOUNTS, ("workloads",), workload.google_account


def _volumes(plan: Draft) -> Iterator[_Draw]:
    for key, volume in plan.volumes.items():
        at, gib = ("volumes", key), math.ceil(volume.size / GIB)
        if volume.spec.kind == "claim" and gib and (disk := disk_of(plan, volume)):
            yield _DISKS[disk], at, gib
        elif volume.spec.kind == "lustre" and not volume.spec.existing:
            yield f"{LUSTRE}:{volume.location}", at, gib
