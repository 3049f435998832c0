"""What a team's members are granted at Google."""

import pulumi
import pulumi_gcp as gcp

from gpuyard.stack.model.plan import Plan
from pulumi_gpuyard.base.component import Component
from pulumi_gpuyard.gcp.bucket import Bucket
from pulumi_gpuyard.gcp.cloud import Cloud

_ALWAYS = 'request.time > timestamp("2020-01-01T00:00:00Z")'


class Members(Component):
    """Lets members reach the cluster and use buckets. A member of several teams gets each grant once."""

    token = "gpuyard:index:Members"

    def __init__(self, name: str, plan: Plan, *, cloud: Cloud, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, opts)
        cluster, teams = plan.cluster, [each.spec for each in plan.teams.values()]
        for member in sorted({member for team in teams for member in team.members}):
            gcp.projects.IAMMember(
                member,
                project=cluster.project,
                role="roles/container.clusterViewer",
                member=member,
                # A condition makes it this stack's own binding, so a destroy leaves the same grant from elsewhere.
                condition={"title": f"gpuyard {cluster.names.owner}", "expression": _ALWAYS},
                opts=self.child(cloud.cluster.resource),
            )
        used = {(key, member) for team in teams for key in team.volumes for member in team.members}
        for key, member in sorted(used):
            volume, storage = plan.volumes[key], cloud.storage.get(key)
            if isinstance(storage, Bucket) and not volume.spec.existing:
                role = "roles/storage.objectViewer" if volume.spec.read_only else "roles/storage.objectUser"
                name = f"{volume.name}.{member}"
                gcp.storage.BucketIAMMember(name, bucket=storage.name, role=role, member=member, opts=self.child())
        self.register_outputs({})
