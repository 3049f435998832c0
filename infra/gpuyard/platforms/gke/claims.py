"""Chooses the disk behind a new claim on GKE, from the machines that mount it."""

from collections.abc import Sequence

from gpuyard.platforms.gke.catalog.disks import BALANCED, DISK_CLASSES, DYNAMIC, DYNAMIC_CLASS, HYPERDISK, attaches
from gpuyard.stack.manifests import Manifest
from gpuyard.stack.manifests.pod import in_zones
from gpuyard.stack.model.hardware import Machine
from gpuyard.stack.model.plan import ClusterPlan, Draft, PoolPlan, VolumePlan
from gpuyard.stack.resolve.pods import users_of


def disk_of(plan: Draft, volume: VolumePlan) -> str | None:
    """Returns the kind of disk that a new claim gets, or None if only the cluster knows.

    With no `storageClass` it is GKE's default, unless only a Hyperdisk suits the machines that mount the claim.
    """
    spec, cluster = volume.spec, plan.cluster
    if spec.kind != "claim" or spec.existing or not cluster.has_cloud:
        return None
    machines = [pod.pool.machine for _, pod in users_of(plan, volume) if pod.pool.machine]
    if spec.storage_class == DYNAMIC_CLASS:
        return HYPERDISK if any(attaches(machine, HYPERDISK) for machine in machines) else BALANCED
    if spec.storage_class:
        return DISK_CLASSES.get(spec.storage_class)
    if not is_planned_alone(plan) and common_disk(machines) == HYPERDISK:
        return HYPERDISK
    # A cluster that the stack only uses may have another default class.
    return None if cluster.borrowed and not cluster.spec.kms_key else BALANCED


def common_disk(machines: Sequence[Machine | None]) -> str | None:
    """Returns a kind of disk that all of these machines attach, if there is one."""
    return next((disk for disk in (BALANCED, HYPERDISK) if all(attaches(each, disk) for each in machines)), None)


def is_planned_alone(plan: Draft) -> bool:
    """Tells whether this is a program of typed components, where a claim is made before its pods are known."""
    return plan.config.scope is not None


def own_class(cluster: ClusterPlan, disk: str, kept: bool = False) -> str:
    """Returns the name of the stack's own storage class for this kind of disk. A `kept` one labels its disks."""
    return f"{cluster.names.prefix}-{disk}{'-kept' * kept}"


def own_disks(cluster: ClusterPlan) -> dict[str, str]:
    """Returns the kind of disk of each class that the stack may have, by the class's name."""
    disks = (*DISK_CLASSES.values(), HYPERDISK, DYNAMIC)
    return {own_class(cluster, disk, kept): disk for disk in disks for kept in (False, True)}


def labels_its_disks(cluster: ClusterPlan, name: str | None) -> bool:
    return any(name == own_class(cluster, disk, kept=True) for disk in own_disks(cluster).values())


def serves_as(cluster: ClusterPlan, name: str | None, written: str) -> bool:
    """Tells whether a claim's class is the one that the user named, or the stack's own for the same kind of disk."""
    disk = own_disks(cluster).get(name or "")
    return name == written or (disk is not None and (written == DYNAMIC_CLASS or disk == DISK_CLASSES.get(written)))


def class_of(plan: Draft, volume: VolumePlan) -> str | None:
    """Returns the class that a new claim asks for.

    GKE has none for a Hyperdisk, for a key of your own, or for the labels by which a kept disk is found again.
    """
    cluster, written, disk = plan.cluster, volume.spec.storage_class, disk_of(plan, volume)
    kept = volume.keep and cluster.owned
    if disk and (kept or cluster.spec.kms_key or (disk == HYPERDISK and not written)):
        return own_class(cluster, DYNAMIC if written == DYNAMIC_CLASS else disk, kept)
    return written


def beside_volume(plan: Draft, volume: VolumePlan, pool: PoolPlan) -> Manifest:
    """A new disk is made where its first pod runs, and stays there."""
    if not volume.one_node or not pool.zones:
        return {}
    tolerations = list(pool.tolerations) if plan.cluster.kind == "standard" else None
    disk = disk_of(plan, volume)
    unable = disk and any(not each.gpus and not attaches(each.machine, disk) for each in plan.pools.values())
    selector = pool.node_selector if unable else None
    return {"tolerations": tolerations, "affinity": in_zones(pool.zones), "nodeSelector": selector}
