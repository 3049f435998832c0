"""Resolves where code that is too large for a ConfigMap is kept."""

from gpuyard.stack.model.names import KEEPER
from gpuyard.stack.model.plan import CodeStore, Draft, TeamPlan
from gpuyard.stack.resolve.images import repository


def candidates(plan: Draft, team: TeamPlan | None = None) -> list[tuple[str, str]]:
    """Returns what could hold the code on an existing cluster: each as a key of `cluster` and its value."""
    volumes = [each for each in plan.volumes.values() if each.traits.in_cluster and not each.spec.read_only]
    volumes = [each for each in volumes if each.team_namespace == (team and team.namespace)]
    registries = [key for key, each in plan.registries.items() if each.spec.kind == "private"]
    return [
        *(("codeVolume", each.key) for each in sorted(volumes, key=lambda each: each.one_node)),
        *(("codeRegistry", key) for key in registries),
    ]


def resolve_code_store(plan: Draft) -> CodeStore | None:
    """Returns where large code is kept.

    None means that an existing cluster's stack names no place, and has no single one.
    """
    cluster = plan.cluster
    if cluster.has_cloud:
        return CodeStore(cluster.names.bucket("gpuyard-code"))
    named = {"codeVolume": cluster.spec.code_volume, "codeRegistry": cluster.spec.code_registry}
    if not any(named.values()) and len(possible := candidates(plan)) == 1:
        named |= possible
    if volume := plan.volumes.get(named["codeVolume"] or ""):
        return CodeStore(f".gpuyard/code/{cluster.names.owner}", volume=volume)
    if registry := plan.registries.get(named["codeRegistry"] or ""):
        return CodeStore(repository(plan, registry, "code", cluster.names.prefix), registry=registry)
    return None


def resolve_run_store(plan: Draft, team: TeamPlan | None) -> CodeStore | None:
    """Returns where the large code of submitted runs is kept. With a cloud, each team has a bucket for it."""
    cluster = plan.cluster
    if cluster.has_cloud:
        return CodeStore(cluster.names.bucket(f"{KEEPER}-{team.key}" if team else KEEPER))
    named = [("codeVolume", cluster.spec.code_volume), ("codeRegistry", cluster.spec.code_registry)]
    for section, key in sorted(candidates(plan, team), key=lambda each: each not in named):
        if section == "codeVolume":
            return CodeStore(f".gpuyard/runs/{cluster.names.owner}", volume=plan.volumes[key])
        registry = plan.registries[key]
        return CodeStore(repository(plan, registry, "code", cluster.names.prefix), registry=registry)
    return None
