"""The keys that each kind of cluster has no use for."""

from collections.abc import Iterator
from typing import Any

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import listing
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.spec.base import Model

KIND = Rule("cluster-kind", "A key must apply to this kind of cluster.", fatal=True)


_STANDARD, _GKE, _EXISTING = ("standard",), ("standard", "autopilot"), ("existing",)
_CLUSTER_KEYS = {
    _STANDARD: "systemPool cpuPool",
    _GKE: "location network privateNodes releaseChannel version maintenance labels enableApis imageStreaming"
    " costAllocation gpuMetrics",
    _EXISTING: "context kubeconfig codeVolume codeRegistry",
}
_POOL_KEYS = {
    _STANDARD: "machineType minNodes diskSize localSsds labels taints fastNetwork compact",
    _GKE: "zones capacity reservation fallback driver sharing",
    _EXISTING: "nodeSelector tolerations nodeCpu nodeMemory price gpuResource extraResources",
}


def kind_is_known(plan: Draft) -> bool:
    return ("cluster",) not in plan.spec.incomplete or "kind" in plan.cluster.spec.model_fields_set


def check(plan: Draft) -> Iterator[Finding]:
    if kind_is_known(plan):
        yield from _misplaced(plan, ("cluster",), plan.cluster.spec, _CLUSTER_KEYS)
        for pool in plan.own_pools():
            yield from _misplaced(plan, pool.path, pool.spec, _POOL_KEYS)
    yield from _useless_patches(plan)


def _misplaced(plan: Draft, path: KeyPath, spec: Model, table: dict[tuple[str, ...], str]) -> Iterator[Finding]:
    changed = spec.model_dump(by_alias=True, exclude_defaults=True)
    for kinds, keys in table.items():
        for key in keys.split():
            if key in changed and plan.cluster.kind not in kinds:
                message = f"this key is for {listing(kinds, 'and')} clusters, and this one is {plan.cluster.kind}"
                yield KIND.error((*path, key), message, "or change cluster.kind", {(*path, key): None})


def _useless_patches(plan: Draft) -> Iterator[Finding]:
    found: list[tuple[KeyPath, dict[str, Any], bool, str]] = [
        (("cluster",), plan.cluster.spec.patch, not plan.cluster.has_cloud, "the stack does not make this cluster")
    ]
    no_pools = f"the stack makes no node pool on an {plan.cluster.kind} cluster"
    found += [(each.path, each.spec.patch, not plan.cluster.makes_pools, no_pools) for each in plan.own_pools()]
    for key, each in plan.volumes.items():
        why = "the stack never changes what is `existing`" if each.spec.existing else "a claim is not a Google resource"
        found.append((("volumes", key), each.spec.patch, each.spec.existing or each.traits.in_cluster, why))
    for path, patch, useless, why in found:
        if patch and useless:
            yield KIND.error((*path, "patch"), f"there is nothing to patch: {why}", edit={(*path, "patch"): None})
