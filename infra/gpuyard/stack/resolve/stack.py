"""Resolves a whole stack. Resolving never refuses: it does its best, and the rules judge the result."""

from dataclasses import replace

from gpuyard.stack.model.names import OWNER_LABEL, Names, digest
from gpuyard.stack.model.plan import ClusterPlan, Draft, RegistryPlan, VolumePlan
from gpuyard.stack.model.retention import keeps_volume
from gpuyard.stack.model.volume_kinds import VOLUME_KINDS
from gpuyard.stack.platform import Platform
from gpuyard.stack.resolve.code_store import resolve_code_store
from gpuyard.stack.resolve.images import resolve_builds, resolve_mirror
from gpuyard.stack.resolve.kind import Kinds
from gpuyard.stack.resolve.operators import resolve_operators
from gpuyard.stack.resolve.pods import written_pool
from gpuyard.stack.resolve.queues import resolve_queues
from gpuyard.stack.resolve.teams import resolve_teams
from gpuyard.stack.resolve.workloads import WorkloadResolver
from gpuyard.stack.source.code import Readers
from gpuyard.stack.spec.config import StackConfig
from gpuyard.stack.spec.stack import StackSpec
from gpuyard.stack.spec.volumes import Volume


def resolve(spec: StackSpec, config: StackConfig, kinds: Kinds, platform: Platform, readers: Readers) -> Draft:
    known = platform.availability(config.project.root)
    cluster = platform.cluster(spec, config, known)
    pools = {
        key: platform.pool(written_pool(key, pool, ("pools", key) not in spec.incomplete), cluster, known)
        for key, pool in spec.pools.items()
    }
    teams = resolve_teams(spec, cluster)
    registries = {key: _registry(key, spec, cluster) for key in spec.registries}
    queues = resolve_queues(spec, cluster, pools, teams)
    plan = Draft(config, spec, known, cluster, pools, {}, {}, registries, queues, {}, {}, teams)
    for key, written in spec.volumes.items():
        (plan.deleted_volumes if written.delete else plan.volumes)[key] = _volume(key, written, plan, platform)
    builds = resolve_builds(plan, readers)
    cluster = replace(cluster, mirror=resolve_mirror(registries, builds, resolve_code_store(plan)))
    plan = replace(plan, cluster=cluster, builds=builds)
    general = platform.general_pools(cluster)
    plan = replace(plan, workloads=WorkloadResolver(plan, general, kinds, platform, readers).resolve())
    return platform.complete(replace(plan, operators=resolve_operators(plan, kinds)), general)


def any_cluster(spec: StackSpec, config: StackConfig, cloud_project: str = "") -> ClusterPlan:
    """Returns a cluster of which its platform has said nothing yet. A `cloud_project` is part of every derived name."""
    written, stack = spec.cluster, f"{config.stack}/{config.scope}" if config.scope else config.stack
    names = Names(cloud_project, config.project.name, stack)
    name, namespace = written.name or names.prefix, written.namespace or names.prefix
    return ClusterPlan(written, names, name, spec.gcp_project, namespace, {**written.labels, OWNER_LABEL: names.owner})


def _volume(key: str, spec: Volume, plan: Draft, platform: Platform) -> VolumePlan:
    cluster, traits = plan.cluster, VOLUME_KINDS[spec.kind]
    keep, options = keeps_volume(spec), tuple(spec.mount_options)
    if traits.in_cluster:
        name = spec.name or cluster.object_name(key)
        shared = spec.storage_class and spec.storage_class not in cluster.disk_classes
        once = not spec.existing and (spec.access_mode or ("many" if shared else "once")) == "once"
        team = next((each.namespace for each in plan.teams.values() if key in each.spec.volumes), None)
        size = spec.size or 0
        return VolumePlan(
            key, spec, name, name, keep, size=size, mount_options=options, one_node=once, team_namespace=team
        )
    name = spec.name or (cluster.names.bucket(key) if traits.object_store else cluster.names.google(spec.kind, key))
    # A claim cannot be pointed at other storage, nor deleted while a pod uses it. So its name follows the storage's.
    claim = f"{key[:40].rstrip('-')}-{digest(key, spec.kind, name)}"
    return platform.volume(VolumePlan(key, spec, name, claim, keep, mount_options=options), plan)


def _registry(key: str, spec: StackSpec, cluster: ClusterPlan) -> RegistryPlan:
    registry = spec.registries[key]
    if registry.kind == "private":
        return RegistryPlan(key, registry, cluster.object_name(f"pull-{key}"), registry.server or "")
    name = registry.name or key
    return RegistryPlan(
        key, registry, name, f"{cluster.region}-docker.pkg.dev/{cluster.project.replace(':', '/')}/{name}"
    )
