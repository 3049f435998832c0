"""Keeps the disk of a claim on the stack's own cluster, and finds it again.

A destroy leaves a kept claim alone, and GKE leaves a disk when it deletes its cluster. The disk's labels then say whose
it is, and its description which claim it was made for.
"""

import pulumi

from gpuyard.base.errors import GpuyardError
from gpuyard.platforms.gke.claims import disk_of, labels_its_disks
from gpuyard.platforms.gke.guards.disk_edits import disk_notices
from gpuyard.stack.model.assets import Asset
from gpuyard.stack.model.notices import Notice
from gpuyard.stack.model.plan import Plan, VolumePlan
from pulumi_gpuyard.base.kept import report
from pulumi_gpuyard.gcp.survey import Survey
from pulumi_gpuyard.kube.existing import held_claim
from pulumi_gpuyard.kube.own_cluster import own_kube


def kept_disk(plan: Plan, volume: VolumePlan, parent: pulumi.Resource) -> Asset | None:
    """Returns the disk that a new claim takes back. Raises GpuyardError if there is one that does not suit the plan."""
    cluster = plan.cluster
    if not cluster.owned or not disk_of(plan, volume) or held_claim(cluster.namespace, volume.name):
        return None
    try:
        disks = free_disks(plan, volume, parent)
    except GpuyardError as error:
        if volume.keep:
            raise
        report([Notice(f"The claim {volume.name} starts empty. {error.cause}")])
        return None
    report(disk_notices(plan, volume, disks))
    return next(iter(disks), None)


def free_disks(plan: Plan, volume: VolumePlan, parent: pulumi.Resource) -> list[Asset]:
    """Returns the volume's kept disks, but for any that a claim on the cluster has, or had until a moment ago."""
    disks = [each for each in Survey.of(plan.cluster, parent).own("claim") if each.name == volume.name]
    kube = own_kube(plan.cluster) if disks else None
    volumes = kube.list("persistentvolumes") if kube else []
    taken = {each["metadata"]["name"] for each in volumes if each["spec"].get("claimRef", {}).get("uid")}
    return [each for each in disks if each.disk not in taken]


def start_keeping(plan: Plan, volume: VolumePlan, parent: pulumi.Resource) -> None:
    """Labels the disk of a claim that was made with `onDestroy: delete`, and is now to be kept."""
    cluster = plan.cluster
    held = held_claim(cluster.namespace, volume.name)
    if not volume.keep or not held or held.retained or not (kube := own_kube(cluster)):
        return
    spec = (kube.get("persistentvolumeclaims", volume.name, cluster.namespace) or {}).get("spec", {})
    if labels_its_disks(cluster, spec.get("storageClassName")):
        return
    if not spec.get("volumeName"):
        raise GpuyardError(
            f"The claim {volume.name} has no disk yet, and the one that its class makes could not be found again.",
            f"It holds no data, so make it anew: run pulumi up with `delete: true` on volumes.{volume.key}, and then "
            "without. Or leave it at `onDestroy: delete` until a pod has mounted it.",
        )
    Survey.of(cluster, parent).keep_disk(spec["volumeName"])
