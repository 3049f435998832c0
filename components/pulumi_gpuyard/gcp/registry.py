"""An Artifact Registry repository."""

import pulumi
import pulumi_gcp as gcp

from gpuyard.platforms.gke.guards.key_edits import key_notices
from gpuyard.stack.model.plan import ClusterPlan, RegistryPlan
from gpuyard.stack.model.retention import keeps_registry
from pulumi_gpuyard.base.component import Component
from pulumi_gpuyard.base.kept import report, retention_options
from pulumi_gpuyard.gcp.agents import Agents
from pulumi_gpuyard.gcp.deployed_storage import deployed
from pulumi_gpuyard.gcp.survey import Survey, as_existing


class Repository(Component):
    token = "gpuyard:index:Repository"

    def __init__(
        self, name: str, plan: RegistryPlan, cluster: ClusterPlan, *, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(name, opts)
        survey = Survey.of(cluster, self)
        report(survey.registry_notices(plan))
        keep, found = keeps_registry(plan.spec), as_existing(survey.repository(plan))
        report(key_notices(survey.repository(plan) or deployed("repository", plan.name), cluster))
        # Another key would replace the repository, and its images.
        fixed = self.child(Agents.of(cluster, self).may_use_key("artifactregistry"), ignore_changes=["kmsKeyName"])
        self.id = gcp.artifactregistry.Repository(
            name,
            repository_id=plan.name,
            project=cluster.project,
            location=cluster.region,
            format="DOCKER",
            kms_key_name=cluster.spec.kms_key,
            labels=cluster.storage_labels(keep),
            opts=fixed.merge(retention_options(cluster, keep, found, ["project"])),
        ).id
        self.register_outputs({"url": plan.url})
