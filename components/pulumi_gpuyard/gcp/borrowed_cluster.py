"""A GKE cluster that the stack only uses. No resource stands for it, so Pulumi can neither change nor delete it."""

from dataclasses import replace

import pulumi
import pulumi_gcp as gcp

from gpuyard.base.errors import GpuyardError
from gpuyard.platforms.gke.grants import PULL_ROLE
from gpuyard.stack.model.cluster_facts import ClusterAddress, ClusterFacts, gke_kubeconfig
from gpuyard.stack.model.plan import ClusterPlan
from gpuyard.stack.spec.cluster import Network
from pulumi_gpuyard.base.component import Component
from pulumi_gpuyard.base.lookups import for_the_state, lookups
from pulumi_gpuyard.gcp.node_account import NodeAccount

_UNKNOWN = "unknown"
"""Stands for what only Google knows, in a program that runs with no engine."""


class FoundCluster(Component):
    """Takes a `GkeCluster`'s place for a plan with `cluster.existing`.

    `node_account` is that of the stack's pools. Without one, a Standard cluster's component makes its own.
    """

    token = "gpuyard:index:FoundCluster"
    resource = None
    """What a `GkeCluster`'s pools and objects vanish with. Here each is deleted by itself."""

    def __init__(
        self,
        name: str,
        plan: ClusterPlan,
        *,
        node_account: pulumi.Input[str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(name, opts)
        facts, self.plan = _facts(plan, self), with_its_network(plan, self)
        if not node_account and plan.kind == "standard":
            node_account = NodeAccount(name, plan, opts=self.child()).email
        self.node_account = node_account or TheirNodeAccount(plan, self).email
        self.identity_pool = f"{'.'.join(reversed(plan.project.split(':')))}.svc.id.goog"
        self.address = facts.address if facts else ClusterAddress.of(plan)
        self.connect = self.address.command("get-credentials", *["--dns-endpoint"] * bool(facts and facts.by_dns))
        endpoint = facts.endpoint or "" if facts else f"{_UNKNOWN}.invalid"
        self.name, self.endpoint = pulumi.Output.from_input(plan.name), pulumi.Output.from_input(endpoint)
        kubeconfig = facts.kubeconfig if facts else gke_kubeconfig(plan.name, endpoint)
        self.kubeconfig = pulumi.Output.from_input(for_the_state(kubeconfig))
        self.register_outputs({"endpoint": self.endpoint})


class TheirNodeAccount:
    """The account that the nodes of somebody else's Autopilot cluster run as. It takes a `NodeAccount`'s place."""

    def __init__(self, plan: ClusterPlan, parent: Component) -> None:
        self._plan, self._parent = plan, parent
        facts = lookups().borrowed_cluster(plan, parent)
        named = facts and facts.at("autoscaling.autoprovisioningNodePoolDefaults.serviceAccount")
        self.email: str = named if named and named != "default" else self._compute_engines()

    def may_pull(self, location: str, repository: str, after: pulumi.Resource | None = None) -> pulumi.CustomResource:
        return gcp.artifactregistry.RepositoryIamMember(
            f"nodes.{location}.{repository}",
            project=self._plan.project,
            location=location,
            repository=repository,
            role=PULL_ROLE,
            member=f"serviceAccount:{self.email}",
            opts=self._parent.child(after),
        )

    def _compute_engines(self) -> str:
        """Returns the account that GKE calls `default`."""
        id_, options = self._plan.project, pulumi.InvokeOptions(parent=self._parent)
        project = lookups().at_google(f"the project {id_}", lambda: gcp.organizations.get_project(id_, options))
        return f"{project.number if project else _UNKNOWN}-compute@developer.gserviceaccount.com"


def with_its_network(plan: ClusterPlan, parent: pulumi.Resource) -> ClusterPlan:
    """Returns the plan with the cluster's own network, as if the stack file had named that."""
    facts = _facts(plan, parent)
    given = Network.model_construct(
        name=facts.at("networkConfig.network") if facts else _UNKNOWN,
        subnet=facts.at("networkConfig.subnetwork") if facts else _UNKNOWN,
    )
    keys = {"network": given, "private_nodes": facts.private_nodes if facts else True}
    return replace(plan, spec=plan.spec.model_copy(update=keys))


def _facts(plan: ClusterPlan, parent: pulumi.Resource) -> ClusterFacts | None:
    facts = lookups().borrowed_cluster(plan, parent)
    if facts and not facts.endpoint:
        fix = f"Look at it: {facts.address.command('describe')}"
        raise GpuyardError(f"{facts.address.path} is not there, or has no endpoint open.", fix)
    return facts
