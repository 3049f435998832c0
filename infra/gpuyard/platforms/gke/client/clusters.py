"""Reads a GKE cluster that a stack only uses. Nothing here changes one."""

from dataclasses import replace

from gpuyard.platforms.gke.client.rest import GoogleError, GoogleRest
from gpuyard.stack.model.cluster_facts import ClusterAddress, ClusterFacts

_SERVICES_PEERING = "servicenetworking-googleapis-com"


def read_cluster(rest: GoogleRest, address: ClusterAddress) -> ClusterFacts:
    """Returns what Google says of a cluster. Raises GoogleError if it will not say whether there is one."""
    if not (body := rest.find("container", address.path)):
        return ClusterFacts(address, others=_clusters_in(rest, address.project))
    facts = ClusterFacts(
        replace(address, id=body.get("id", "")), body, sign_in=rest.login.sign_in if rest.login else {}
    )
    return replace(facts, has_private_services=_is_peered(rest, facts.at("networkConfig.network")))


def has_gone(rest: GoogleRest, address: ClusterAddress) -> bool:
    """Tells whether a cluster was deleted, or made again under its name. Only Google's 404 means that there is none."""
    try:
        return bool(rest.call("GET", "container", address.path).get("id", "") != address.id)
    except GoogleError as error:
        if error.status == 404:
            return True
        raise


def _clusters_in(rest: GoogleRest, project: str) -> tuple[ClusterAddress, ...]:
    try:
        listed = rest.items("container", f"projects/{project}/locations/-/clusters", "clusters")
    except GoogleError:  # only a hint is lost
        return ()
    return tuple(ClusterAddress(project, each["location"], each["name"]) for each in listed)


def _is_peered(rest: GoogleRest, network: str | None) -> bool | None:
    try:
        found = rest.find("compute", network) if network else None
    except GoogleError:  # it may be in a Shared VPC's host project
        return None
    return any(each["name"] == _SERVICES_PEERING for each in found.get("peerings") or ()) if found else None
