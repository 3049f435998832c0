"""The kept bucket with a stack's ledger and saved logs, and who may use it."""

import pulumi
import pulumi_gcp as gcp

from gpuyard.stack.model.names import LEDGER
from gpuyard.stack.model.plan import Plan, VolumePlan
from pulumi_gpuyard.base.component import Component
from pulumi_gpuyard.gcp.agents import Agents
from pulumi_gpuyard.gcp.bucket import Bucket
from pulumi_gpuyard.gcp.cloud import Cloud


class History(Component):
    """Only the ledger's pod writes to it, as its own Kubernetes account. A member reads the folders of her teams."""

    token = "gpuyard:index:History"

    def __init__(self, volume: VolumePlan, plan: Plan, cloud: Cloud, opts: pulumi.ResourceOptions) -> None:
        super().__init__(volume.key, opts)
        cluster, bucket = plan.cluster, Bucket(volume.name, volume, plan.cluster, opts=self.child()).name
        pools = f"projects/{Agents.of(cluster, self).project_number}/locations/global/workloadIdentityPools"
        subject = f"subject/ns/{cluster.namespace}/sa/{cluster.object_name(LEDGER)}"
        gcp.storage.BucketIAMMember(
            LEDGER,
            bucket=bucket,
            role="roles/storage.objectUser",
            member=f"principal://iam.googleapis.com/{pools}/{cloud.cluster.identity_pool}/{subject}",
            opts=self.child(cloud.cluster.resource),  # the project's identity pool appears with its first cluster
        )
        for team in plan.teams.values():
            folder = f"projects/_/buckets/{volume.name}/objects/{team.namespace}/"
            for member in sorted(set(team.spec.members)):
                gcp.storage.BucketIAMMember(
                    f"{volume.key}.{team.key}.{member}",
                    bucket=bucket,
                    role="roles/storage.objectViewer",
                    member=member,
                    condition={
                        "title": f"gpuyard team {team.key}",
                        "expression": f'resource.name.startsWith("{folder}")',
                    },
                    opts=self.child(),
                )
        self.register_outputs({})
