"""Resolves a whole stack. Resolving never refuses: it does its best, and the rules judge the result."""

from dataclasses import replace

from gpuyard.platforms.gke.catalog.zones import Availability, availability, home_zone, is_zone, region_of
from gpuyard.stack.model.names import CPU_POOL, OWNER_LABEL, Names
from gpuyard.stack.model.plan import ClusterPlan, Draft, Feature, PoolPlan, RegistryPlan
from gpuyard.stack.resolve.code_store import resolve_code_store
from gpuyard.stack.resolve.images import resolve_builds, resolve_mirror
from gpuyard.stack.resolve.kind import Kinds
from gpuyard.stack.resolve.metadata_cache import caches_for_ever, with_expiry
from gpuyard.stack.resolve.operators import resolve_operators
from gpuyard.stack.resolve.packing import nodes_needed
from gpuyard.stack.resolve.pools import general_pools, resolve_pool, system_pool
from gpuyard.stack.resolve.queues import resolve_queues
from gpuyard.stack.resolve.shared_nodes import has_system_pool, set_apart
from gpuyard.stack.resolve.teams import resolve_teams, with_team
from gpuyard.stack.resolve.volumes import resolve_volume
from gpuyard.stack.resolve.workloads import WorkloadResolver
from gpuyard.stack.source.readers import Readers
from gpuyard.stack.spec.config import StackConfig
from gpuyard.stack.spec.stack import StackSpec


def resolve(spec: StackSpec, config: StackConfig, kinds: Kinds, readers: Readers) -> Draft:
    known = availability(config.project.root)
    cluster = _cluster(spec, config, known)
    pools = {
        key: set_apart(resolve_pool(key, pool, cluster, known, valid=("pools", key) not in spec.incomplete), cluster)
        for key, pool in spec.pools.items()
    }
    teams = resolve_teams(spec, cluster)
    volumes = {key: with_team(resolve_volume(key, volume, cluster), teams) for key, volume in spec.volumes.items()}
    for_ever = bool(config.scope) or caches_for_ever(pools.values())  # a typed volume is made before its pools
    deleted = {key: volume for key, volume in volumes.items() if volume.spec.delete}
    volumes = {key: with_expiry(volume, for_ever) for key, volume in volumes.items() if key not in deleted}
    registries = {key: _registry(key, spec, cluster) for key in spec.registries}
    queues = resolve_queues(spec, cluster, pools, teams)
    plan = Draft(config, spec, known, cluster, pools, volumes, {}, registries, queues, {}, {}, teams, deleted)
    builds = resolve_builds(plan, readers)
    cluster = replace(cluster, mirror=resolve_mirror(registries, builds, resolve_code_store(plan)))
    plan = replace(plan, cluster=cluster, builds=builds)
    general = [set_apart(pool, cluster) for pool in general_pools(cluster)]
    plan = replace(plan, workloads=WorkloadResolver(plan, general, kinds, readers).resolve())
    if cluster.kind == "standard":
        plan = replace(plan, pools={**_built_in_pools(plan, general), **pools})
    plan = replace(plan, operators=resolve_operators(plan))
    return replace(plan, cluster=replace(cluster, features=_features(plan)))


def _cluster(spec: StackSpec, config: StackConfig, known: Availability) -> ClusterPlan:
    cluster = spec.cluster
    stack = f"{config.stack}/{config.scope}" if config.scope else config.stack
    names = Names(spec.gcp_project if cluster.kind != "existing" else "", config.project.name, stack)
    written = cluster.location or ""
    region = region_of(written)
    location = region if cluster.kind == "autopilot" else written
    return ClusterPlan(
        spec=cluster,
        names=names,
        name=cluster.name or names.prefix,
        project=spec.gcp_project,
        location=location,
        region=region,
        zone=written if is_zone(written) else home_zone(region, known),
        namespace=cluster.namespace or names.prefix,
        labels={**cluster.labels, OWNER_LABEL: names.owner},
        node_account=names.google("nodes", "nodes", limit=30),
        owned=cluster.kind != "existing" and not cluster.existing,
        borrowed=cluster.kind != "existing" and cluster.existing,
        uses_context=cluster.kind == "existing",
        has_cloud=cluster.kind != "existing",
        makes_nodes=cluster.kind != "existing",
        makes_pools=cluster.kind == "standard",
        sizes_nodes=cluster.kind == "autopilot",
    )


def _registry(key: str, spec: StackSpec, cluster: ClusterPlan) -> RegistryPlan:
    registry = spec.registries[key]
    if registry.kind == "private":
        return RegistryPlan(key, registry, cluster.object_name(f"pull-{key}"), registry.server or "")
    name = registry.name or key
    return RegistryPlan(
        key, registry, name, f"{cluster.region}-docker.pkg.dev/{cluster.project.replace(':', '/')}/{name}"
    )


def _built_in_pools(plan: Draft, general: list[PoolPlan]) -> dict[str, PoolPlan]:
    """Returns any system pool, the CPU pool, and the larger CPU pools that some pod needs."""
    pools = [set_apart(system_pool(plan.cluster), plan.cluster)] if has_system_pool(plan.cluster) else []
    for pool in general:
        pods = [pod for _, pod in plan.pods() if pod.pool is pool]
        if pods or pool.key == CPU_POOL:
            written = plan.cluster.spec.cpu_pool and plan.cluster.spec.cpu_pool.max_nodes
            needed = nodes_needed(pool, [(pod, pod.replicas) for pod in pods])
            pools.append(replace(pool, max_nodes=written or max(pool.max_nodes, needed)))
    return {pool.key: pool for pool in pools}


def _features(plan: Draft) -> frozenset[Feature]:
    features: set[Feature] = {volume.spec.kind for volume in plan.volumes.values()}
    if "kuberay" in plan.operators and plan.operators["kuberay"].install == "addon":
        features.add("ray")
    if any(pool.fast_network for pool in plan.pools.values()):
        features.add("multi-network")
    if any(registry.spec.kind == "artifact-registry" for registry in plan.registries.values()):
        features.add("registry")
    return frozenset(features)
