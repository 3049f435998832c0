"""Keeps a stack's nodes apart on a GKE cluster that others use too, and places the small pods that gpuyard adds."""

from dataclasses import replace
from typing import Any

from gpuyard.stack.model.names import CPU_POOL, POOL_LABEL, SYSTEM_POOL
from gpuyard.stack.model.plan import ClusterPlan, PoolPlan
from gpuyard.stack.resolve.pools import GKE


def set_apart(pool: PoolPlan, cluster: ClusterPlan) -> PoolPlan:
    """Gives a pool the stack's tag, if the cluster is not the stack's own. Its pods then tolerate its nodes' taint."""
    if not cluster.found:
        return pool
    pool = replace(pool, suffix=f"-{cluster.names.tag}")
    named = {key: pool.name for key in (POOL_LABEL, f"{GKE}compute-class") if key in pool.node_selector}
    own = ({"key": POOL_LABEL, "operator": "Exists"},) if cluster.kind == "standard" else ()
    return replace(
        pool,
        compute_class=pool.compute_class and pool.name,
        node_selector=pool.node_selector | named,
        tolerations=(*pool.tolerations, *own),
    )


def has_system_pool(cluster: ClusterPlan) -> bool:
    """Tells whether the stack has a node that is always on.

    A cluster that it only uses has nodes already, but they may not pull from the stack's mirror.
    """
    return cluster.kind == "standard" and bool(cluster.owned or cluster.spec.system_pool or cluster.mirror)


def system_placement(cluster: ClusterPlan) -> dict[str, Any]:
    """Returns the fields of a pod spec that place an operator, or another small pod of gpuyard's.

    With no system pool it goes to the cluster's own nodes, or to the stack's CPU pool if those have no room for it.
    """
    if cluster.kind != "standard":
        return {}
    if cluster.owned:
        return {"nodeSelector": {POOL_LABEL: SYSTEM_POOL}}
    name = f"{SYSTEM_POOL if has_system_pool(cluster) else CPU_POOL}-{cluster.names.tag}"
    selector = {"nodeSelector": {POOL_LABEL: name}} if has_system_pool(cluster) else {}
    return selector | {"tolerations": [{"key": POOL_LABEL, "operator": "Equal", "value": name}]}
