"""Finds node pools that an unfinished destroy dropped from the state, and left on their cluster."""

import pulumi
import pulumi_gcp as gcp

from gpuyard.base.text import listing
from gpuyard.plan.guards.guards import unfinished_destroy
from gpuyard.stack.model.google_types import CLUSTER, NODE_POOL
from gpuyard.stack.model.notices import Notice
from gpuyard.stack.model.plan import ClusterPlan
from pulumi_gpuyard.base.lookups import lookups


def leftover_pool_notices(cluster: ClusterPlan, pools: list[str], parent: pulumi.Resource) -> list[Notice]:
    """Looks for those of `pools` that exist at Google and not in the state. It asks only if the state lacks one."""
    state, place = lookups().state.held(), {"project": cluster.project, "location": cluster.location}

    def held(token: str, **inputs: str) -> bool:
        return any((place | inputs).items() <= each.inputs.items() for each in state.of_type(token))

    missing = [name for name in pools if not held(NODE_POOL, cluster=cluster.name, name=name)]
    if not missing or not held(CLUSTER, name=cluster.name):
        return []
    live = lookups().at_google(
        f"the cluster {cluster.name}",
        lambda: gcp.container.get_cluster(
            cluster.location, cluster.name, cluster.project, opts=pulumi.InvokeOptions(parent=parent)
        ),
    )
    if not (left := [each.name for each in (live and live.node_pools) or [] if each.name in missing]):
        return []
    return [unfinished_destroy(listing((f"the pool {name}" for name in left), "and"), pulumi.get_stack())]
