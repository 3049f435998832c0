"""The bucket in which a GKE stack keeps large code."""

from collections.abc import Mapping

import pulumi
import pulumi_gcp as gcp

from gpuyard.stack.model.plan import ClusterPlan, Plan
from gpuyard.stack.model.retention import CODE_ARCHIVES, RUN_CODE_DAYS
from pulumi_gpuyard.base.component import Component
from pulumi_gpuyard.gcp.agents import Agents
from pulumi_gpuyard.gcp.identity import GoogleIdentity


class CodeBucket:
    """The bucket for large code.

    It holds nothing but copies of the user's folders, so it always goes with the stack, and a new one has no soft
    delete.
    """

    def __init__(self, parent: Component, name: str, cluster: ClusterPlan, days: int | None = None) -> None:
        """Registers the bucket. With `days`, an archive is deleted at that age."""
        self._parent, self._name, key = parent, name, cluster.spec.kms_key
        self.resource = gcp.storage.Bucket(
            name,
            name=name,
            project=cluster.project,
            location=cluster.region.upper(),
            labels=cluster.labels,
            force_destroy=True,
            encryption={"default_kms_key_name": key} if key else None,
            lifecycle_rules=[{"action": {"type": "Delete"}, "condition": {"age": days}}] if days else None,
            public_access_prevention="enforced",
            soft_delete_policy={"retention_duration_seconds": 0},
            uniform_bucket_level_access=True,
            opts=parent.child(
                Agents.of(cluster, parent).may_use_key("storage"),
                delete_before_replace=True,
                ignore_changes=["softDeletePolicy"],
            ),
        )

    def readable_by(self, workload: str, identity: GoogleIdentity) -> pulumi.Resource:
        if identity.given:
            return identity.shared_grant(self._name, self.resource.name, "roles/storage.objectViewer")
        return gcp.storage.BucketIAMMember(
            f"{workload}.{self._name}",
            bucket=self.resource.name,
            role="roles/storage.objectViewer",
            member=identity.member,
            opts=self._parent.child(),
        )


class RunArchives(Component):
    """The bucket for the large code of one namespace's submitted runs, with its readers and writers."""

    token = CODE_ARCHIVES

    def __init__(
        self, name: str, plan: Plan, identities: Mapping[str, GoogleIdentity], opts: pulumi.ResourceOptions
    ) -> None:
        """Registers the bucket `name`. `identities` are those of the templates that have code."""
        super().__init__(name, opts)
        bucket = CodeBucket(self, name, plan.cluster, days=RUN_CODE_DAYS)
        for key, identity in identities.items():
            bucket.readable_by(key, identity)
        for member in sorted(set(plan.teams[plan.cluster.team].spec.members)) if plan.cluster.team else ():
            role, where = "roles/storage.objectUser", bucket.resource.name
            gcp.storage.BucketIAMMember(f"{name}.{member}", bucket=where, role=role, member=member, opts=self.child())
        self.register_outputs({})
