"""The source of a PersistentVolume that mounts a bucket."""

from gpuyard.stack.manifests import Manifest


def bucket_source(bucket: object) -> Manifest:
    """Returns the `csi` block for a bucket's name, which may be a Pulumi Output."""
    return {"driver": "gcsfuse.csi.storage.gke.io", "volumeHandle": bucket}
