"""Where Kubernetes objects go: one provider, one namespace, and the way in which objects are registered."""

import shlex
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import pulumi
import pulumi_kubernetes as kubernetes

from gpuyard.base.errors import GpuyardError
from gpuyard.plan import Plan
from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.manifests.team import namespace_labels
from gpuyard.stack.model.names import OWNER_LABEL
from gpuyard.stack.model.retention import keeps_namespace
from pulumi_gpuyard.base.component import After, Component
from pulumi_gpuyard.kube.destroy_leftovers import DestroyLeftovers
from pulumi_gpuyard.kube.ended_work import EndedWork
from pulumi_gpuyard.kube.existing import ExistingCluster
from pulumi_gpuyard.kube.images import Images

if TYPE_CHECKING:
    from pulumi_gpuyard.gcp.borrowed_cluster import FoundCluster
    from pulumi_gpuyard.gcp.cluster import GkeCluster

T = TypeVar("T")
_CLUSTER_SCOPED = {
    *("Namespace", "PersistentVolume", "StorageClass", "ClusterRole", "ComputeClass", "Network", "GKENetworkParamSet"),
    *("ClusterQueue", "ResourceFlavor", "AdmissionCheck", "ProvisioningRequestConfig", "WorkloadPriorityClass"),
    *("ClusterRoleBinding", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "CapacityQuota"),
    "NamespacePatch",
}


def token_of(body: Manifest) -> str:
    """Returns an object's Pulumi type."""
    return f"kubernetes:{body['apiVersion'] if '/' in body['apiVersion'] else 'core/v1'}:{body['kind']}"


class KubeObject(pulumi.CustomResource):
    """Any object, from its manifest. The SDK's typed classes have the same tokens, and take seconds to import."""

    metadata: pulumi.Output[Any]
    spec: pulumi.Output[Any]
    """As the cluster last reported it, if the manifest has one."""

    def __init__(self, name: str, body: Manifest, opts: pulumi.ResourceOptions) -> None:
        """A kind such as `NamespacePatch` sets some fields of an object that is there."""
        super().__init__(token_of(body), name, body | {"kind": body["kind"].removesuffix("Patch")}, opts)


class KubeTarget(Component):
    """The plan's namespace on `cluster`, or without one, on the existing cluster that the plan names.

    With `keep_namespace`, the namespace on an existing cluster outlives a destroy even if the plan keeps no claim.
    """

    token = "gpuyard:index:KubeTarget"

    def __init__(
        self,
        name: str,
        plan: Plan,
        *,
        cluster: "GkeCluster | FoundCluster | None" = None,
        keep_namespace: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        if plan.cluster.has_cloud and not cluster:
            raise GpuyardError(f"The KubeTarget {name} has a plan for GKE, and got no `cluster`. Pass its GkeCluster.")
        super().__init__(name, opts)
        home = self.plan = plan.cluster
        self._cluster = cluster.resource if cluster else None
        self._namespaces: dict[str, KubeObject | None] = {}
        self._shared: dict[str, object] = {}
        self.name, self.stack_plan, self.root = name, plan, self
        self.existing = ExistingCluster(plan)
        self._leftovers = DestroyLeftovers(home.name, plan.config.address) if home.owned else None
        kubeconfig: pulumi.Input[str]
        if cluster and home.borrowed:
            found = cast("FoundCluster", cluster)
            kubeconfig, context, identifier = found.kubeconfig, None, pulumi.Output.from_input(str(found.address))
            self.connect = found.connect
        elif cluster:
            kubeconfig, context, identifier = cluster.kubeconfig, None, cluster.endpoint
            where = ["--location", home.location, "--project", home.project, "--dns-endpoint"]
            self.connect = shlex.join(["gcloud", "container", "clusters", "get-credentials", home.name, *where])
        else:
            file, context = home.access(plan.config.project.root)
            # Empty, since None would make the SDK save this machine's $KUBECONFIG in state.
            kubeconfig, identifier = str(file or ""), pulumi.Output.from_input(context or "")
            self.connect = shlex.join(["kubectl", "config", "use-context", context or ""])
        # With an identifier, only another cluster replaces what is in it; without, any kubeconfig change would.
        self.provider = kubernetes.Provider(
            name, kubeconfig=kubeconfig, context=context, cluster_identifier=identifier, opts=self.child()
        )
        self.gke_kubeconfig = cluster.kubeconfig if cluster else None
        EndedWork.of_program()  # also a program that has lost its last workload must name it
        self.images = Images(plan, self.provider)
        stays = not home.owned and (keep_namespace or keeps_namespace(plan) or self.existing.holds_kept_claim())
        self.namespace(home.namespace, stays=stays)
        self.register_outputs({})

    def once(self, key: str, make: Callable[[], T]) -> T:
        """Returns what all workloads on this cluster share under `key`, and makes it at the first call."""
        if key not in self._shared:
            self._shared[key] = make()
        return cast(T, self._shared[key])

    def namespace(self, name: str, stays: bool = False, labels: dict[str, str] | None = None) -> KubeObject | None:
        """Creates a namespace, or takes back one that a destroy kept. Returns None for someone else's."""
        if name not in self._namespaces:
            self._namespaces[name] = None
            if not self.existing.is_foreign("namespaces", name):
                body = manifest(
                    "v1", "Namespace", name, {"labels": {OWNER_LABEL: self.plan.names.owner, **(labels or {})}}
                )
                found = self.existing.find_own("kubernetes:core/v1:Namespace", "namespaces", name)
                self._namespaces[name] = self.add(
                    self,
                    name,
                    body,
                    retain_on_delete=stays or None,
                    import_=found.id if found and not found.is_in_state else None,
                    # An import records what the cluster has added to these.
                    ignore_changes=["spec", "metadata.labels", "metadata.annotations", "metadata.finalizers"],
                )
        return self._namespaces[name]

    def add(
        self,
        parent: Component,
        name: str,
        body: Manifest,
        after: Iterable[After] = (),
        *,
        outlives_cluster: bool = False,
        **options: Any,
    ) -> KubeObject:
        """Registers an object; by default in the stack's namespace. For `outlives_cluster`, see `options`."""
        namespace = None
        if body["kind"] not in _CLUSTER_SCOPED:
            body = {**body, "metadata": {"namespace": self.plan.namespace, **body["metadata"]}}
            namespace = self._namespaces.get(body["metadata"]["namespace"])
        elif body["kind"] == "NamespacePatch":
            namespace = self._namespaces.get(body["metadata"]["name"])
        if self._leftovers:
            self._leftovers.refuse(body)
        return KubeObject(
            name, body, self.options(parent, namespace, *after, outlives_cluster=outlives_cluster, **options)
        )

    def options(
        self, parent: Component, *after: After, outlives_cluster: bool = False, **options: Any
    ) -> pulumi.ResourceOptions:
        """Returns the options for an object on this cluster.

        What vanishes with the stack's cluster is not deleted first, so destroy waits on no finalizer.
        `outlives_cluster` is for objects behind which stands a disk or load balancer that would go on billing.
        """
        deleted_with = None if outlives_cluster else self._cluster
        return parent.child(
            *after, provider=self.provider, deleted_with=deleted_with, **{"delete_before_replace": True, **options}
        )


class TeamTarget(KubeTarget):
    """A team's namespace on the stack's cluster. Its type holds the team's name, which keeps its URNs apart."""

    def __init__(self, root: KubeTarget, plan: Plan, opts: pulumi.ResourceOptions) -> None:
        """Registers the namespace of a plan from `team_view`."""
        team = plan.teams[plan.cluster.team or ""]
        Component.__init__(self, team.key, opts, f"gpuyard:team:{team.key}")
        self.name, self.plan, self.stack_plan, self.root = team.key, plan.cluster, plan, root
        self.provider, self.images, self.existing = root.provider, root.images, ExistingCluster(plan)
        self._cluster, self._namespaces, self._leftovers = root._cluster, root._namespaces, root._leftovers
        self._shared = {}
        stays = not plan.cluster.owned and (keeps_namespace(plan) or self.existing.holds_kept_claim())
        if not self.namespace(team.namespace, stays, namespace_labels(team)):
            raise GpuyardError(
                f"The namespace {team.namespace} is not this stack's, so it cannot be the team's.", "Rename the team."
            )
        self.register_outputs({})
