"""What is true of each kind of volume. Code that is not about one kind reads these facts, and compares no names."""

from dataclasses import dataclass


@dataclass(frozen=True)
class VolumeKind:
    keys: tuple[str, ...] = ()
    """The keys that it takes, beside those that every volume takes."""
    in_cluster: bool = False
    """It is an object in one of the cluster's namespaces. Any other is the cloud's, and any namespace can mount it."""
    object_store: bool = False
    """It is reached without a pod, by those with a grant. It has no size, and is not a full file system."""
    file_server: bool = False
    """It is on the cluster's network, has a tier and a zone, and bills while idle. A new one belongs to root."""


_SERVER_KEYS = ("size", "tier", "zone", "copyFrom", "mountOptions")
VOLUME_KINDS = {
    "filestore": VolumeKind((*_SERVER_KEYS, "ipRange"), file_server=True),
    "lustre": VolumeKind(_SERVER_KEYS, file_server=True),
    "claim": VolumeKind(("size", "storageClass", "accessMode", "copyFrom"), in_cluster=True),
    "bucket": VolumeKind(("profile", "softDelete", "mountOptions"), object_store=True),
}
