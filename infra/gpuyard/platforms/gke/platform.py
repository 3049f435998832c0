"""GKE as a platform: Standard or Autopilot, made by the stack or only used by it."""

from dataclasses import replace

from gpuyard.base.units import GIB, Resources
from gpuyard.platforms.gke import charges, claims, pods, pools, rates, rules, volumes
from gpuyard.platforms.gke.catalog.disks import DISK_CLASSES, DYNAMIC_CLASS
from gpuyard.platforms.gke.catalog.zones import availability, home_zone, is_zone
from gpuyard.platforms.gke.grants import outside_grants
from gpuyard.platforms.gke.guards import moves, storage_edits
from gpuyard.stack.model.hardware import Availability, region_of
from gpuyard.stack.model.names import CPU_POOL
from gpuyard.stack.model.plan import ClusterPlan, Draft, Feature, PoolPlan
from gpuyard.stack.platform import Platform
from gpuyard.stack.resolve.packing import nodes_needed
from gpuyard.stack.resolve.pool_demand import all_pods_on
from gpuyard.stack.resolve.shared_nodes import has_system_pool
from gpuyard.stack.resolve.stack import any_cluster
from gpuyard.stack.spec.config import StackConfig
from gpuyard.stack.spec.stack import StackSpec

_ADDON_KUBERAY = {"1.35": "1.5.0", "1.34": "1.4.0", "1.33": "1.3.0", "1.32": "1.2.0"}
"""GKE's add-on by GKE version, newest first. Only what these have is asked of it."""


def _cluster(spec: StackSpec, config: StackConfig, known: Availability) -> ClusterPlan:
    cluster, written = any_cluster(spec, config, spec.gcp_project), spec.cluster
    location, autopilot = written.location or "", written.kind == "autopilot"
    region = region_of(location)
    kuberay = (addon for gke, addon in _ADDON_KUBERAY.items() if written.is_at_least(gke))
    return replace(
        cluster,
        location=region if autopilot else location,
        region=region,
        zone=location if is_zone(location) else home_zone(region, known),
        node_account=cluster.names.google("nodes", "nodes", limit=30),
        owned=not written.existing,
        borrowed=written.existing,
        uses_context=False,
        has_cloud=True,
        makes_nodes=True,
        makes_pools=not autopilot,
        sizes_nodes=autopilot,
        mounts_driver=True,
        default_pod=Resources(2000, 8 * GIB),
        disk_classes=(*DISK_CLASSES, DYNAMIC_CLASS),
        addons={"kuberay": next(kuberay, _ADDON_KUBERAY["1.32"])},
        pod_settings=pods.settings,
    )


def _complete(plan: Draft, general: list[PoolPlan]) -> Draft:
    built_in = _built_in_pools(plan, general) if plan.cluster.makes_pools else {}
    return replace(plan, pools=built_in | plan.pools, cluster=replace(plan.cluster, features=_features(plan)))


def _built_in_pools(plan: Draft, general: list[PoolPlan]) -> dict[str, PoolPlan]:
    """Returns any system pool, the CPU pool, and the larger CPU pools that some pod needs."""
    needed_pools = [pools.system_pool(plan.cluster)] if has_system_pool(plan.cluster) else []
    for pool in general:
        placed = [pod for _, pod in all_pods_on(plan, pool) if pod.pool is pool]
        if placed or pool.key == CPU_POOL:
            written = plan.cluster.spec.cpu_pool and plan.cluster.spec.cpu_pool.max_nodes
            needed = nodes_needed(pool, [(pod, pod.replicas) for pod in placed])
            needed_pools.append(replace(pool, max_nodes=written or max(pool.max_nodes, needed)))
    return {pool.key: pool for pool in needed_pools}


def _features(plan: Draft) -> frozenset[Feature]:
    features: set[Feature] = {volume.spec.kind for volume in plan.volumes.values()}
    if "kuberay" in plan.operators and plan.operators["kuberay"].install == "addon":
        features.add("ray")
    if any(pool.fast_network for pool in plan.pools.values()):
        features.add("multi-network")
    if any(registry.spec.kind == "artifact-registry" for registry in plan.registries.values()):
        features.add("registry")
    return frozenset(features)


def _grants(plan: Draft) -> list[dict[str, str]]:
    return [
        {"account": each.account, "role": each.role, "resource": each.resource, "command": each.command}
        for each in outside_grants(plan)
    ]


PLATFORM = Platform(
    availability=availability,
    cluster=_cluster,
    pool=pools.resolve_pool,
    general_pools=pools.general_pools,
    volume=volumes.resolve_volume,
    pod_room=pods.room,
    complete=_complete,
    beside_volume=claims.beside_volume,
    check=rules.check,
    grants=_grants,
    pods_per_hour=rates.pods_per_hour,
    pod_rates=rates.pod_rates,
    volume_per_month=lambda plan, volume: rates.volume_per_month(plan.cluster, volume, claims.disk_of(plan, volume)),
    own_costs=charges.own_costs,
    by_use=charges.usage_charges,
    deployed=moves.deployed,
    moves=moves.moves,
    volume_notices=storage_edits.volume_notices,
)
