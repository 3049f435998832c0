"""Reaches the GKE cluster that an earlier update of this stack made."""

from typing import TYPE_CHECKING

from gpuyard.stack.model.google_types import CLUSTER
from gpuyard.stack.model.plan import ClusterPlan
from gpuyard.stack.model.state import Resource
from pulumi_gpuyard.base.lookups import lookups, once

if TYPE_CHECKING:
    from gpuyard.clients.kube import Kube


def own_provider(cluster_name: str) -> Resource | None:
    """Returns the state's Kubernetes provider for a cluster of the stack's own."""
    state = lookups().state.held()
    ours = {each.urn for each in state.of_type(CLUSTER) if each.inputs.get("name") == cluster_name}
    providers = state.of_type("pulumi:providers:kubernetes")
    return next((each for each in providers if each.is_ours and ours & set(each.dependencies)), None)


def own_kube(cluster: ClusterPlan) -> "Kube | None":
    """Connects to the stack's own cluster. None means that it has none yet."""
    if not cluster.owned or not (provider := own_provider(cluster.name)):
        return None
    from gpuyard.access.connection import kube_of  # slow to load

    return once(("kube", provider.urn), lambda: kube_of(provider))
