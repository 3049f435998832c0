"""The stack's own storage class, for disks that none of GKE's makes, and the volumes of a kept disk and a bucket."""

from gpuyard.base.units import size
from gpuyard.platforms.gke.catalog.disks import BALANCED, DYNAMIC, HYPERDISK
from gpuyard.platforms.gke.catalog.gke_versions import floor_missed
from gpuyard.platforms.gke.claims import labels_its_disks, own_disks
from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.model.assets import Asset
from gpuyard.stack.model.plan import ClusterPlan
from gpuyard.stack.model.retention import disk_labels

DISK_DRIVER = "pd.csi.storage.gke.io"
_DISK_TOPOLOGY = ("1.34.1-gke.2541000",)


def storage_class(cluster: ClusterPlan, name: str) -> Manifest:
    spec, disk = cluster.spec, own_disks(cluster)[name]
    parameters = {"type": disk}
    if disk == DYNAMIC:
        parameters |= {"pd-type": BALANCED, "hyperdisk-type": HYPERDISK, "use-allowed-disk-topology": "true"}
    if labels_its_disks(cluster, name):
        parameters["labels"] = ",".join(f"{key}={value}" for key, value in disk_labels(cluster).items())
    if spec.kms_key:
        parameters["disk-encryption-kms-key"] = spec.kms_key
    # Autopilot chooses the machine of a pod without a GPU, and with this chooses one that can attach the disk.
    if cluster.kind == "autopilot" and not (spec.version and floor_missed(spec.version, _DISK_TOPOLOGY)):
        parameters["use-allowed-disk-topology"] = "true"
    return manifest(
        "storage.k8s.io/v1",
        "StorageClass",
        name,
        provisioner=DISK_DRIVER,
        parameters=parameters,
        # The disk is then made in the zone of the first pod that mounts it.
        volumeBindingMode="WaitForFirstConsumer",
        allowVolumeExpansion=True,
    )


def disk_volume(cluster: ClusterPlan, disk: Asset, class_name: str) -> Manifest:
    """Returns the PersistentVolume for a kept disk.

    It is as the driver would have made it: it has the disk's name, and deleting its claim deletes the disk.
    """
    # The node's own label, which unlike the driver's is known to the autoscaler before the node exists.
    zone = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": [disk.location]}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": size(disk.size or 0)},
        "claimRef": {"namespace": cluster.namespace, "name": disk.name},
        "csi": {"driver": DISK_DRIVER, "volumeHandle": disk.id, "fsType": "ext4"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}},
        "persistentVolumeReclaimPolicy": "Delete",
        "storageClassName": class_name,
    }
    annotations = {"pv.kubernetes.io/provisioned-by": DISK_DRIVER, "pulumi.com/skipAwait": "true"}
    return manifest("v1", "PersistentVolume", disk.disk, {"annotations": annotations}, spec=spec)


def bucket_source(bucket: object) -> Manifest:
    """Returns the `csi` block for a bucket's name, which may be a Pulumi Output."""
    return {"driver": "gcsfuse.csi.storage.gke.io", "volumeHandle": bucket}
