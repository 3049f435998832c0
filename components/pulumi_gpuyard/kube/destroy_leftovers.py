"""Finds Kubernetes objects that an unfinished destroy dropped from the state, and left on the stack's GKE cluster."""

from functools import cached_property
from typing import TYPE_CHECKING

from gpuyard.kinds.controllers import CONTROLLERS
from gpuyard.plan.guards.guards import unfinished_destroy
from gpuyard.stack.manifests import Manifest
from pulumi_gpuyard.base.kept import report
from pulumi_gpuyard.base.lookups import lookups
from pulumi_gpuyard.kube.own_cluster import own_provider

if TYPE_CHECKING:
    from gpuyard.clients.kube import Kube

_KINDS = (*CONTROLLERS, "Service", "ServiceAccount", "PersistentVolume", "Namespace")
"""A destroy drops one of these before it gets any further."""


class DestroyLeftovers:
    """Asks the cluster only about an object that the state lacks, and only if the state has the cluster."""

    def __init__(self, cluster_name: str, stack: str) -> None:
        self._stack, state = stack, lookups().state.held()
        self._provider = own_provider(cluster_name)
        self._held = {
            (each.token.rpartition(":")[2], each.metadata.get("namespace"), each.metadata.get("name"))
            for each in state.resources
            if self._provider and each.provider == self._provider.urn and each.metadata.get("name")
        }

    def refuse(self, body: Manifest) -> None:
        """Refuses the update if an object that it would create is there already."""
        kind, namespace, name = body["kind"], body["metadata"].get("namespace"), body["metadata"]["name"]
        if (
            not self._provider
            or kind not in _KINDS
            or not isinstance(name, str)
            or (kind, namespace, name) in self._held
        ):
            return
        from gpuyard.clients.kube import ClusterError  # slow to load

        try:
            found = (self._kube.get(f"{kind.lower()}s", name, namespace) or {}).get("metadata", {})
        except ClusterError:
            self._provider = None  # the update itself will say what is wrong with the cluster
            return
        managers = (each.get("manager", "") for each in found.get("managedFields", ()))
        if "deletionTimestamp" not in found and any(each.startswith("pulumi-kubernetes") for each in managers):
            report([unfinished_destroy(f"the {kind} {name}", self._stack)])

    @cached_property
    def _kube(self) -> "Kube":
        from gpuyard.access.connection import kube_of

        assert self._provider
        return kube_of(self._provider)
