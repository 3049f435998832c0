"""Which changes replace a Google resource. A test compares this table with Google's Terraform provider."""

from collections.abc import Iterator
from typing import Any

from gpuyard.google_types import CLUSTER, NODE_POOL

_UPDATED_IN_PLACE = {
    CLUSTER: (
        "resourceLabels deletionProtection releaseChannel minMasterVersion maintenancePolicy addonsConfig "
        "clusterAutoscaling controlPlaneEndpointsConfig nodeLocations privateClusterConfig workloadIdentityConfig "
        "enableMultiNetworking removeDefaultNodePool"
    ),
    NODE_POOL: (
        "autoscaling management upgradeSettings nodeLocations nodeConfig.labels nodeConfig.taints "
        "nodeConfig.machineType nodeConfig.diskType nodeConfig.diskSizeGb nodeConfig.imageType "
        "nodeConfig.workloadMetadataConfig nodeConfig.gcfsConfig nodeConfig.flexStart"
    ),
    "gcp:storage/bucket:Bucket": "labels forceDestroy publicAccessPrevention uniformBucketLevelAccess",
    "gcp:filestore/instance:Instance": "labels fileShares.capacityGb",
    "gcp:lustre/instance:Instance": "labels capacityGib",
    "gcp:artifactregistry/repository:Repository": "labels",
    "gcp:serviceaccount/account:Account": "displayName",
    "gcp:projects/service:Service": "disableOnDestroy",
    "gcp:compute/network:Network": "mtu",
    "gcp:compute/subnetwork:Subnetwork": "privateIpGoogleAccess secondaryIpRanges",
    "gcp:compute/firewall:Firewall": "allows sourceRanges network",
    "gcp:servicenetworking/connection:Connection": "reservedPeeringRanges deletionPolicy updateOnCreationFail",
}
"""Of the inputs that gpuyard sends. A change to any other replaces the resource."""


def changed_paths(old: Any, new: Any, prefix: str = "") -> Iterator[str]:
    """Dotted paths. A list counts as one value."""
    if isinstance(old, dict) or isinstance(new, dict):
        before, after = (side if isinstance(side, dict) else {} for side in (old, new))
        for key in sorted(before.keys() | after.keys()):
            yield from changed_paths(before.get(key), after.get(key), f"{prefix}.{key}" if prefix else key)
    elif old != new:
        yield prefix


def replaces(token: str, path: str) -> bool:
    return not any(f"{path}.".startswith(f"{safe}.") for safe in _UPDATED_IN_PLACE.get(token, "").split())


def recreates_nodes(path: str) -> bool:
    """For a change to a node pool that does not replace it. Only labels and taints are put on live nodes."""
    return path.startswith("nodeConfig.") and not path.startswith(("nodeConfig.labels", "nodeConfig.taints"))
