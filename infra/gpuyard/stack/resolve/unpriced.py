"""What a stack can write that changes its cost in ways that cannot be worked out."""

from collections.abc import Mapping
from typing import Any

from pydantic.alias_generators import to_camel

from gpuyard.base.keys import KeyPath, dotted, walk
from gpuyard.stack.model.money import Money
from gpuyard.stack.model.plan import PodPlan, PoolPlan
from gpuyard.stack.platform import Copies
from gpuyard.stack.resolve.packing import nodes_needed

_FREE_FIELDS = frozenset({"description", "labels", "resourceLabels", "tags", "taints", "metadata", "maintenancePolicy"})
"""Of a Google resource. Any other field may have a price."""
_SIZING_FIELDS = frozenset(
    {"machineType", "guestAccelerators", "spot", "preemptible", "flexStart", "confidentialNodes", "soleTenantConfig"}
    | {"autoscaling", "clusterAutoscaling", "nodeCount", "initialNodeCount", "nodePools", "removeDefaultNodePool"}
    | {"nodeLocations", "upgradeSettings", "diskSizeGb", "diskType", "bootDisk", "localSsdCount"}
    | {"capacityGb", "capacityGib", "tier", "perUnitStorageThroughput", "performanceConfig"}
)
"""Of a Google resource: what decides how many nodes and how much storage there are, and of which kind."""
_PLACING_FIELDS = frozenset(
    {"resources", "nodeSelector", "nodeName", "affinity", "topologySpreadConstraints", "hostNetwork", "hostPort"}
    | {"ephemeral", "overhead", "runtimeClassName"}
)
"""Of a pod: what decides how many nodes it takes, and which."""
_TIMING_FIELDS = frozenset({"activeDeadlineSeconds", "restartPolicy", "command"})
"""Of a pod: what enforces `timeLimit` and `retries`."""


def patch_effects(path: KeyPath, patch: Mapping[str, Any]) -> list[str]:
    """Names the `patch` at `path`, unless all that it sets is free."""
    return [f"what {dotted((*path, 'patch'))} changes"] if _priced_fields(patch) else []


def patched(amount: Money, path: KeyPath, patch: Mapping[str, Any]) -> Money:
    """Returns an amount as a lower bound if a `patch` can change it, and with no ceiling if that resizes something."""
    effects = patch_effects(path, patch)
    return amount.unbounded(*effects) if _priced_fields(patch) & _SIZING_FIELDS else amount.without(*effects)


def _priced_fields(patch: Mapping[str, Any]) -> set[str]:
    leaves = (at for at, value in walk(patch) if not (isinstance(value, dict | list) and value))
    paths = ({to_camel(key) if "_" in key else key for key in map(str, at)} for at in leaves)
    return {key for path in paths if _FREE_FIELDS.isdisjoint(path) for key in path}


def leaves_pool(pod: PodPlan) -> bool:
    """Tells whether a pod's `podPatch` can send it to the nodes of another pool."""
    own = {("nodeSelector", key) for key in (*pod.pool.node_selector, "$patch")}
    return any(
        at[:1] == ("spec",) and (at[1:] in {("nodeName",), *own} or (at[1:] == ("nodeSelector",) and value is None))
        for at, value in walk(pod.spec.pod_patch)
    )


def pod_patch_effects(pod: PodPlan, timed: bool = False) -> list[str]:
    """Names a pod's `podPatch` if it can change the nodes that the pod takes or, with `timed`, how long it runs."""
    fields = _TIMING_FIELDS if timed else _PLACING_FIELDS
    # Probes, hooks and other containers have commands too, and only the main one carries the time limit.
    main = {at[:-1] for at, value in walk(pod.spec.pod_patch) if at[-1:] == ("name",) and value == "main"}
    found = any(
        at[:1] == ("spec",) and at[-1] in fields and (at[-1] != "command" or at[:-1] in main)
        for at, _ in walk(pod.spec.pod_patch)
    )
    return [f"what {dotted(pod.at('podPatch'))} changes"] if found else []


def on_nodes(node: Money, pool: PoolPlan, pods: Copies, min_nodes: int) -> Money:
    """Returns the cost of the nodes that hold these pods, at this price each, with what a `podPatch` may add."""
    effects = [effect for pod, _ in pods for effect in pod_patch_effects(pod)]
    nodes = max(nodes_needed(pool, pods), min_nodes)
    if any(leaves_pool(pod) for pod, _ in pods):
        return node.times(nodes).unbounded(*effects)
    # At worst, a patch gives every pod a node of its own.
    further = max(sum(count for _, count in pods) - nodes, 0) if effects else 0
    return node.times(nodes).up_to(node.most * further, *effects)
