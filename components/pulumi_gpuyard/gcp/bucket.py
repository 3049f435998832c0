"""A Cloud Storage bucket."""

import pulumi
import pulumi_gcp as gcp

from gpuyard.platforms.gke.guards.key_edits import has_own_key, key_notices, takes_key
from gpuyard.platforms.gke.storage_class import bucket_source
from gpuyard.platforms.gke.volumes import patched_soft_delete
from gpuyard.stack.model.plan import ClusterPlan, VolumePlan
from pulumi_gpuyard.base.component import Component
from pulumi_gpuyard.base.kept import report, retention_options
from pulumi_gpuyard.gcp.agents import Agents
from pulumi_gpuyard.gcp.deployed_storage import deployed
from pulumi_gpuyard.gcp.patch import fixed_fields, patched, patched_inputs
from pulumi_gpuyard.gcp.survey import Survey, as_existing

_INPUTS = ["encryption", "forceDestroy", "publicAccessPrevention", "softDeletePolicy", "uniformBucketLevelAccess"]


class Bucket(Component):
    """A private bucket that is kept at destroy and taken back by the next `up`, unless its plan says otherwise."""

    token = "gpuyard:index:Bucket"

    def __init__(
        self, name: str, plan: VolumePlan, cluster: ClusterPlan, *, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(name, opts)
        self.plan = plan
        self.name = pulumi.Output.from_input(plan.name) if plan.spec.existing else self._create(name, cluster)
        self.url = pulumi.Output.concat("gs://", self.name)
        self.source = bucket_source(self.name)
        self.register_outputs({"url": self.url})

    def _create(self, name: str, cluster: ClusterPlan) -> pulumi.Output[str]:
        plan, survey = self.plan, Survey.of(cluster, self)
        report(survey.volume_notices(plan))
        there, key = survey.volume(plan) or deployed("bucket", plan.name), cluster.spec.kms_key
        report(key_notices(there, cluster, plan))
        found = as_existing(survey.volume(plan))
        # Changing any of these would replace the bucket. An import may record the provider's project, not the bucket's.
        ignored = ["location", "hierarchicalNamespace", "project"]
        ignored += ["encryption"] if there and not takes_key(there, key) and not has_own_key(plan) else []
        ignored += [each for each in fixed_fields(plan) if each not in ignored]
        # The default is for a new bucket. One that exists keeps its soft delete until the stack file sets that.
        by_default = plan.spec.soft_delete is None and patched_soft_delete(plan.spec) is None
        ignored += ["softDeletePolicy"] if by_default else []
        fixed = self.child(Agents.of(cluster, self).may_use_key("storage"), ignore_changes=ignored)
        arguments = patched(
            "bucket",
            plan.spec.patch,
            gcp.storage.BucketArgs,
            name=plan.name,
            project=cluster.project,
            location=plan.location.upper(),
            labels=cluster.storage_labels(plan.keep),
            force_destroy=not plan.keep,
            encryption={"default_kms_key_name": key} if key else None,
            hierarchical_namespace={"enabled": True},
            public_access_prevention="enforced",
            soft_delete_policy=None if by_default and there else {"retention_duration_seconds": plan.soft_delete},
            uniform_bucket_level_access=True,
        )
        kept = retention_options(cluster, plan.keep, found, [*_INPUTS, *patched_inputs(plan)])
        return gcp.storage.Bucket(name, **arguments, opts=fixed.merge(kept)).name
