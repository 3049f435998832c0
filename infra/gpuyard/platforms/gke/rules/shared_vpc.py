"""A network that exists, and what changes when it is another project's."""

from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.stack.model.google_paths import host_of, step_of
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.spec.cluster import Network

SUBNET = Rule(
    "subnet", "A given subnet must be in the cluster's region and its network's project, and each range has one use."
)
SHARED_VPC = Rule("shared-vpc", "In a Shared VPC, pods and Filestore must take their addresses from named ranges.")


def check(plan: Draft) -> Iterator[Finding]:
    cluster = plan.cluster
    if not cluster.project or ("cluster",) in plan.spec.incomplete:
        return
    if given := cluster.spec.network:
        yield from _subnet(plan, given)
    yield from _filestore_ranges(plan)


def _subnet(plan: Draft, given: Network) -> Iterator[Finding]:
    cluster, path = plan.cluster, ("cluster", "network")
    project, region = step_of(given.subnet, "projects"), step_of(given.subnet, "regions")
    owner = cluster.host_project or cluster.project
    if region and cluster.region and region != cluster.region:
        message = f"this subnet is in {region}, and the cluster in {cluster.region}"
        yield SUBNET.error((*path, "subnet"), message, f"name a subnet in {cluster.region}, or change cluster.location")
    if given.pod_range and given.pod_range == given.service_range:
        at, message = (*path, "serviceRange"), f"pods and services cannot share the range {given.pod_range}"
        yield SUBNET.error(at, message, "which leaves it to GKE, or name another range", {at: None})
    if project.isdigit() or owner.isdigit():  # which project has that number is known only to Google
        return
    if host_of(given.subnet, cluster.project) and "/" not in given.name:
        message = f"the subnet is in {project}, but a network name without a path means one in {cluster.project}"
        yield SUBNET.error(
            (*path, "name"), message, edit={(*path, "name"): f"projects/{project}/global/networks/{given.name}"}
        )
    elif project not in ("", owner):
        message = f"this subnet is in {project}, and its network in {owner}"
        yield SUBNET.error((*path, "subnet"), message, edit={(*path, "subnet"): given.subnet.rpartition("/")[2]})
    if cluster.host_project and cluster.owned and not given.pod_range:
        name = given.subnet.rpartition("/")[2]
        fix = (
            f"name one from: gcloud compute networks subnets describe {name} --region {cluster.region} "
            f"--project {owner} --format 'value(secondaryIpRanges)'"
        )
        yield SHARED_VPC.error((*path, "podRange"), "GKE cannot make the pods' range in a Shared VPC", fix)


def _filestore_ranges(plan: Draft) -> Iterator[Finding]:
    cluster = plan.cluster
    for key, volume in plan.volumes.items():
        at, written = ("volumes", key, "ipRange"), volume.spec.ip_range
        if not written or volume.spec.kind != "filestore" or volume.spec.existing:
            continue
        if cluster.host_project and "/" in written:
            message = "in a Shared VPC a share uses private service access, so this is the name of an allocated range"
            names = "gcloud compute addresses list --global --filter purpose=VPC_PEERING"
            yield SHARED_VPC.error(
                at, message, f"or name one from: {names} --project {cluster.host_project}", {at: None}
            )
        elif "/" not in written and not cluster.spec.network and cluster.owned:
            message = "this is the name of an allocated range, and the stack's own network has none"
            yield SHARED_VPC.error(at, message, "or write addresses, such as 10.2.7.0/29", {at: None})
