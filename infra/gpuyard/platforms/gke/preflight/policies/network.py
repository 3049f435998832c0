"""What a stack asks of the policies on networks and load balancers."""

from collections.abc import Iterator

from gpuyard.base.keys import KeyPath
from gpuyard.platforms.gke.preflight.policies.demand import Answer, Demand, exactly
from gpuyard.platforms.gke.preflight.policies.reader import Organisation
from gpuyard.stack.model.accounts import has_own_nodes
from gpuyard.stack.model.google_paths import subnet_in
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.spec.workloads import Service

_AT = ("cluster", "network")
_GOOGLE = "under:organizations/433637338589"
"""Where the networks of Google's own services are."""
_BALANCERS = {"internal": ("INTERNAL_TCP_UDP", "INTERNAL"), "public": ("EXTERNAL_NETWORK_TCP_UDP", "EXTERNAL")}


def demands(plan: Draft, organisation: Organisation) -> Iterator[Demand]:
    cluster = plan.cluster
    if cluster.owned and not cluster.spec.network:
        yield from _own_network(plan, organisation)
    if cluster.host_project and has_own_nodes(cluster):
        yield from _shared_vpc(plan, organisation)
    for pool in (each for each in plan.pools.values() if each.fast_network):
        fix = "remove fastNetwork, or ask an administrator to exempt the project"
        yield _flow_logs((*pool.path, "fastNetwork"), fix, cluster.host_project or "")
    yield from _peerings(plan, organisation)
    for workload in plan.workloads.values():
        if isinstance(workload.spec, Service) and (expose := workload.spec.expose) != "none":
            at, what = (*workload.path, "expose"), f"{'an' if expose == 'internal' else 'a'} {expose} load balancer"
            constraint, fix = "compute.restrictLoadBalancerCreationForTypes", "and use gpuyard open"
            yield Demand(constraint, at, what, fix, {at: "none"}, exactly(*_BALANCERS[expose]))


def _own_network(plan: Draft, organisation: Organisation) -> Iterator[Demand]:
    cluster, fix = plan.cluster, "set cluster.network to a network that your administrators provide"
    if cluster.spec.private_nodes:
        subnet = f"projects/{cluster.project}/regions/{cluster.region}/subnetworks/{cluster.names.prefix}"
        what = "Cloud NAT on the stack's own subnet"
        yield Demand("compute.restrictCloudNATUsage", _AT, what, fix, covers=organisation.covers(subnet))
    yield _flow_logs(_AT, fix)


def _flow_logs(at: KeyPath, fix: str, project: str = "") -> Demand:
    what = "a subnet without flow logs"
    return Demand(
        "compute.requireVpcFlowLogs", at, what, fix, {}, lambda _: False, project=project, only_if_listed=True
    )


def _shared_vpc(plan: Draft, organisation: Organisation) -> Iterator[Demand]:
    cluster = plan.cluster
    host, given, at = f"projects/{cluster.host_project}", cluster.spec.network, _AT if cluster.owned else ("cluster",)
    if cluster.owned:  # Google applies it when a project is attached, which may have been before
        what, fix = f"attaching to the Shared VPC of {cluster.host_project}", "use a host project that it allows"
        covers = organisation.covers(host)
        yield Demand("compute.restrictSharedVpcHostProjects", at, what, fix, covers=covers, sure=False)
    subnets: list[tuple[KeyPath, str]] = []
    if given and given.subnet:
        path = subnet_in(given.name, given.subnet, cluster.project, cluster.region)
        subnets.append(((*at, "subnet") if cluster.owned else at, path[path.index("projects/") :]))
    for pool in (each for each in plan.pools.values() if each.fast_network):
        name = cluster.names.google("subnet", pool.key, "1")
        subnets.append(((*pool.path, "fastNetwork"), f"{host}/regions/{cluster.region}/subnetworks/{name}"))
    for key, subnet in subnets:
        what, fix = f"using the subnet {subnet}", "use a subnet that it allows, or ask an administrator to add this one"
        yield Demand("compute.restrictSharedVpcSubnetworks", key, what, fix, covers=organisation.covers(subnet))


def _peerings(plan: Draft, organisation: Organisation) -> Iterator[Demand]:
    """Yields the file systems for which the stack peers its network with one of Google's."""
    cluster = plan.cluster

    def covers(entry: str) -> Answer:
        if entry.startswith("under:folders/"):  # it may be one of Google's, unless it is above this project
            return False if organisation.covers(f"projects/{cluster.project}")(entry) else None
        return entry == _GOOGLE

    for key, volume in plan.volumes.items():
        kind, own_network = volume.spec.kind, cluster.owned and not cluster.spec.network
        directly = not cluster.host_project and "/" in (volume.ip_range or "/") and not volume.spec.existing
        if (kind == "lustre" and own_network) or (kind == "filestore" and directly):
            what = f"peering with Google's network, which a {kind} volume needs"
            fix = (
                f"ask an administrator to allow {_GOOGLE}, or set cluster.network to a Shared VPC that has the peering"
            )
            yield Demand("compute.restrictVpcPeering", ("volumes", key), what, fix, {}, covers, sure=kind == "lustre")
