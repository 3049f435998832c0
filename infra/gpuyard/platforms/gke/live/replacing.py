"""Which changes replace a Google resource. A test compares these verdicts with Google's Terraform provider."""

from gpuyard.platforms.gke.patch import RESOURCES
from gpuyard.stack.model import google_types as types
from gpuyard.stack.model.fields import Field

PRIVATE_NODES = "privateClusterConfig.enablePrivateNodes"
_PATCHED = {
    types.CLUSTER: "cluster",
    types.NODE_POOL: "pool",
    types.BUCKET: "bucket",
    types.FILESTORE: "filestore",
    types.LUSTRE: "lustre",
}
"""The catalog has every field of these."""
_UPDATED_IN_PLACE = {
    types.REPOSITORY: "labels",
    types.ACCOUNT: "displayName",
    types.SERVICE: "disableOnDestroy",
    types.NETWORK: "mtu",
    types.SUBNET: "privateIpGoogleAccess secondaryIpRanges",
    types.FIREWALL: "allows sourceRanges network",
    types.PEERING: "reservedPeeringRanges deletionPolicy updateOnCreationFail",
}
"""Of the inputs that gpuyard sends to the others. A change to any other replaces the resource."""


def replaces(token: str, path: str) -> bool:
    """Tells whether a change of this input replaces the resource. Where that is not known, it says so too."""
    if (field := _field(token, path)) and field.change:
        return field.change == "replaces"
    return not any(f"{path}.".startswith(f"{safe}.") for safe in _UPDATED_IN_PLACE.get(token, "").split())


def replaces_once_set(token: str, path: str) -> bool:
    """Tells whether an input that can be set in place cannot be changed or removed in place."""
    return bool((field := _field(token, path)) and field.change == "once")


def _field(token: str, path: str) -> Field | None:
    # Filestore's provider calls a new name an update, which Google does not offer.
    return RESOURCES[_PATCHED[token]].at(path) if token in _PATCHED and path != "name" else None


def recreates_nodes(path: str) -> bool:
    """Tells whether an update of a node pool recreates its nodes. Only labels and taints are put on live nodes."""
    return path.startswith(("nodeConfig.", "version")) and not path.startswith(
        ("nodeConfig.labels", "nodeConfig.taints")
    )
