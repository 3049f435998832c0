"""Compares a claim that exists with its plan. Its class and access mode are fixed, whatever the plan says now."""

from typing import TYPE_CHECKING

import pulumi

from gpuyard.base.errors import GpuyardError
from gpuyard.base.units import size
from gpuyard.platforms.gke.catalog.disks import DISK_CLASSES, DYNAMIC, DYNAMIC_CLASS, attaches
from gpuyard.platforms.gke.claims import class_of, own_disks, serves_as
from gpuyard.stack.manifests import Manifest
from gpuyard.stack.model.assets import Asset, is_disk_class
from gpuyard.stack.model.names import OWNER_LABEL
from gpuyard.stack.model.plan import Plan, VolumePlan
from gpuyard.stack.model.retention import CLAIM
from gpuyard.stack.resolve.pods import users_of
from pulumi_gpuyard.base.lookups import lookups
from pulumi_gpuyard.kube.existing import held_claim
from pulumi_gpuyard.kube.own_cluster import own_kube

if TYPE_CHECKING:
    from gpuyard.clients.kube import Kube

_COPY = "To move the data, add a second volume with the new keys, run pulumi up, and copy it there with gpuyard cp."


def refuse_claim_edits(plan: Plan, volume: VolumePlan) -> None:
    """Raises GpuyardError if the volume is a claim that exists, and cannot become what the plan says.

    A smaller size is refused with that of any other storage, in `gpuyard.plan.guards.storage_edits`.
    """
    if not volume.traits.in_cluster or volume.spec.existing:
        return
    kube = lookups().existing_cluster(plan)
    if claim := _deployed(plan, volume, kube):
        _refuse_edits(plan, volume, claim, kube)
        _refuse_machines(plan, volume, claim)


def settled_class(plan: Plan, volume: VolumePlan) -> str | None:
    """Returns the class for the stack's own claim, and warns if one that exists no longer suits the plan."""
    if not (claim := _deployed(plan, volume, lookups().existing_cluster(plan))):
        return class_of(plan, volume)
    name: str | None = claim["spec"].get("storageClassName")
    if "ReadWriteMany" in claim["spec"]["accessModes"] and is_disk_class(name, plan.cluster):
        pulumi.log.warn(
            f"The claim {volume.name} asks for a disk that many nodes mount, so it never gets one. To make it anew, "
            f"run pulumi up with `delete: true` on volumes.{volume.key}, and then without."
        )
    elif plan.cluster.spec.kms_key and name in DISK_CLASSES:
        pulumi.log.warn(
            f"The claim {volume.name} stays under Google's own key, since its class names no other. {_COPY}"
        )
    return name if name in own_disks(plan.cluster) else volume.spec.storage_class


def _refuse_machines(plan: Plan, volume: VolumePlan, claim: Manifest) -> None:
    """Refuses a pool that cannot attach the claim's disk. Its node would start, and bill, for a pod that never does."""
    disk = (DISK_CLASSES | own_disks(plan.cluster)).get(claim["spec"].get("storageClassName") or "")
    for _, pod in users_of(plan, volume) if disk and plan.cluster.makes_nodes else ():
        if disk and not attaches(pod.pool.machine, disk):
            cause = f"The claim {volume.name} has a {disk} disk, which {pod.pool.machine_type} cannot attach."
            raise GpuyardError(cause, f"Mount a second volume on that machine instead. {_COPY}")


def _refuse_edits(plan: Plan, volume: VolumePlan, claim: Manifest, kube: "Kube | None") -> None:
    spec = claim["spec"]
    name = spec.get("storageClassName")
    if volume.spec.storage_class and not serves_as(plan.cluster, name, volume.spec.storage_class):
        disk = own_disks(plan.cluster).get(name)
        written = next((key for key, each in DISK_CLASSES.items() if each == disk), None) if disk else name
        written = DYNAMIC_CLASS if disk == DYNAMIC else written
        raise _refusal(
            volume, "storageClass", written, f"has the storage class {name or '(none)'}, which cannot change"
        )
    mode = "many" if "ReadWriteMany" in spec["accessModes"] else "once"
    # Release 0.1.0 asked GKE's disk classes for many nodes. `check` refuses that mode, so it cannot be the advice.
    if volume.one_node != (mode == "once") and not (mode == "many" and is_disk_class(name, plan.cluster)):
        raise _refusal(volume, "accessMode", mode, f"has the access mode `{mode}`, which cannot change")
    has = Asset.from_claim(claim).size or volume.size
    if volume.size > has and kube and not _can_grow(kube, name):
        raise _refusal(volume, "size", size(has), f"has {size(has)}, and its storage class does not let it grow")


def _deployed(plan: Plan, volume: VolumePlan, kube: "Kube | None") -> Manifest | None:
    """Returns the stack's own claim. A cluster may have a kept one, which no state has."""
    cluster = plan.cluster
    if not kube and not held_claim(cluster.namespace, volume.name):
        kube = own_kube(cluster)
    if kube:
        from gpuyard.clients.kube import KubeError  # already loaded

        try:
            found = [kube.get("persistentvolumeclaims", volume.name, cluster.namespace) or {}]
        except KubeError as error:
            if error.status != 403:
                raise
            return None
    else:
        found = [dict(each.outputs) for each in lookups().state.of_type(CLAIM)]
    for claim in found:
        metadata = claim.get("metadata", {})
        place = metadata.get("namespace"), metadata.get("name"), metadata.get("labels", {}).get(OWNER_LABEL)
        if place == (cluster.namespace, volume.name, cluster.names.owner):
            return claim
    return None


def _can_grow(kube: "Kube", storage_class: str | None) -> bool:
    from gpuyard.clients.kube import KubeError  # already loaded

    path = f"/apis/storage.k8s.io/v1/storageclasses/{storage_class}"
    try:
        return bool(storage_class and kube.call("GET", path).get("allowVolumeExpansion"))
    except KubeError as error:  # if the user may not read the class, the cluster itself decides
        return error.status != 404


def _refusal(volume: VolumePlan, key: str, value: str | None, why: str) -> GpuyardError:
    path = f"volumes.{volume.key}.{key}"
    return GpuyardError(
        f"The claim {volume.name} {why}.",
        f"{f'Set {path} to {value}' if value else f'Remove {path}'}. {_COPY}",
    )
