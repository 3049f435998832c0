"""The Google service account of a cluster's nodes."""

import pulumi
import pulumi_gcp as gcp

from gpuyard.platforms.gke.agents import node_roles
from gpuyard.platforms.gke.grants import PULL_ROLE
from gpuyard.stack.model.plan import ClusterPlan
from pulumi_gpuyard.base.component import Component


class NodeAccount(Component):
    """What nodes run as: it writes logs and metrics, and pulls from the repositories that it is given.

    If the plan names an account, that one is used as it is.
    """

    token = "gpuyard:index:NodeAccount"

    def __init__(self, name: str, plan: ClusterPlan, *, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, opts)
        self._name, self._plan = name, plan
        self._member: pulumi.Input[str]
        if given := plan.spec.node_account:
            self.email, self._member = pulumi.Output.from_input(given), f"serviceAccount:{given}"
        else:
            self._create(name, plan)
        self.register_outputs({})

    def _create(self, name: str, plan: ClusterPlan) -> None:
        account = gcp.serviceaccount.Account(
            name,
            account_id=plan.node_account,
            project=plan.project,
            display_name=f"Nodes of {plan.names.prefix}",
            opts=self.child(),
        )
        grants = [
            gcp.projects.IAMMember(
                f"{name}.{role.removeprefix('roles/')}",
                project=plan.project,
                role=role,
                member=account.member,
                opts=self.child(),
            )
            for role in node_roles(plan)
        ]
        # Whatever uses the account also waits for the role without which nodes cannot register.
        self.email = pulumi.Output.all(account.email, grants[0].role).apply(lambda both: str(both[0]))
        self._member = account.member

    def may_pull(self, location: str, repository: str, after: pulumi.Resource | None = None) -> pulumi.CustomResource:
        return gcp.artifactregistry.RepositoryIamMember(
            f"{self._name}.{location}.{repository}",
            project=self._plan.project,
            location=location,
            repository=repository,
            role=PULL_ROLE,
            member=self._member,
            opts=self.child(after),
        )
