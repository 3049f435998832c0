"""Places the operators, and the other small pods that gpuyard adds."""

from typing import Any

from gpuyard.stack.model.names import CPU_POOL, POOL_LABEL, SYSTEM_POOL
from gpuyard.stack.model.plan import ClusterPlan


def has_system_pool(cluster: ClusterPlan) -> bool:
    """Tells whether the stack has a node that is always on.

    A cluster that it only uses has nodes already, but they may not pull from the stack's mirror.
    """
    return cluster.makes_pools and bool(cluster.owned or cluster.spec.system_pool or cluster.mirror)


def system_placement(cluster: ClusterPlan) -> dict[str, Any]:
    """Returns the fields of a pod spec that place an operator, or another small pod of gpuyard's.

    With no system pool it goes to the cluster's own nodes, or to the stack's CPU pool if those have no room for it.
    """
    if not cluster.makes_pools:
        return {}
    if cluster.owned:
        return {"nodeSelector": {POOL_LABEL: SYSTEM_POOL}}
    name = f"{SYSTEM_POOL if has_system_pool(cluster) else CPU_POOL}-{cluster.names.tag}"
    selector = {"nodeSelector": {POOL_LABEL: name}} if has_system_pool(cluster) else {}
    return selector | {"tolerations": [{"key": POOL_LABEL, "operator": "Equal", "value": name}]}
