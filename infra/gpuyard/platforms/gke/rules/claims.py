"""A new claim's class, size and zone must suit the nodes that mount it."""

from collections.abc import Iterator

from gpuyard.base.findings import Edit, Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import listing, nearest
from gpuyard.base.units import GIB, size
from gpuyard.platforms.gke.catalog.disks import (
    BALANCED,
    DISK_CLASSES,
    DOUBTFUL_HYPERDISK,
    DYNAMIC_CLASS,
    FILESTORE_CLASSES,
    HYPERDISK,
    LARGEST_DISK_GIB,
    SMALLEST_HYPERDISK_GIB,
    attaches,
)
from gpuyard.platforms.gke.catalog.hardware import find_machine
from gpuyard.platforms.gke.catalog.prices import sold_in
from gpuyard.platforms.gke.claims import common_disk, disk_of, is_planned_alone
from gpuyard.stack.model.hardware import Machine
from gpuyard.stack.model.plan import Draft, PoolPlan, VolumePlan
from gpuyard.stack.resolve.pods import users_of
from gpuyard.stack.rules.storage import CLASS, SHARED_KINDS, VOLUME_KEY, VOLUME_SIZE, one_node_only

DISK = Rule("claim-disk", "Every machine that mounts a claim must be able to attach its kind of disk.")
ZONE = Rule("claim-zone", "A claim's disk is in one zone, so the pools that mount it need a zone in common.")


def check(plan: Draft) -> Iterator[Finding]:
    for key, volume in plan.volumes.items():
        if volume.spec.kind != "claim" or volume.spec.existing:
            continue
        path, disk = ("volumes", key), disk_of(plan, volume)
        yield from _class(plan, path, volume, disk)
        if plan.cluster.owned and volume.keep and not disk:
            at, written = (*path, "onDestroy"), volume.spec.storage_class
            message = f"only a disk outlives the stack's cluster, and {written} is not one of GKE's disk classes"
            yield VOLUME_KEY.error(at, message, "or to keep the data, use a bucket or filestore", {at: "delete"})
        pools = list({pod.pool.key: pod.pool for _, pod in users_of(plan, volume)}.values())
        if disk:
            yield from _size(path, volume, disk)
            yield from _attached(plan, path, volume, disk, pools)
            yield from _zone(plan, path, pools)


def _class(plan: Draft, path: KeyPath, volume: VolumePlan, disk: str | None) -> Iterator[Finding]:
    cluster, name, at = plan.cluster, volume.spec.storage_class, (*path, "storageClass")
    if disk and not name:
        yield from one_node_only(volume)
    elif not name or name in cluster.disk_classes or cluster.borrowed:
        return
    elif name in FILESTORE_CLASSES:
        message = f"{name} needs GKE's Filestore driver, which makes its share on the network called default"
        edit: Edit = {(*path, "kind"): "filestore", at: None, (*path, "accessMode"): None, (*path, "size"): None}
        on_default = cluster.spec.network and cluster.spec.network.name.rpartition("/")[2] == "default"
        report = CLASS.warning if on_default else CLASS.error
        yield report(at, message, "which puts a share of 1Ti on the cluster's network", edit)
    elif not plan.spec.declared("charts"):  # a chart may bring a class
        known = (*DISK_CLASSES, DYNAMIC_CLASS)
        message = f"a new GKE cluster has {listing(known, 'and')}, so the claim waits until you create {name}"
        yield CLASS.warning(at, message, edit={at: nearest(name, known)})


def _size(path: KeyPath, volume: VolumePlan, disk: str) -> Iterator[Finding]:
    at, gib = (*path, "size"), -(-volume.size // GIB)
    least = SMALLEST_HYPERDISK_GIB if disk == HYPERDISK else 1
    if gib and not least <= gib <= LARGEST_DISK_GIB:
        message = f"a disk of type {disk} has {least}Gi to {size(LARGEST_DISK_GIB * GIB)}, not {size(volume.size)}"
        yield VOLUME_SIZE.error(at, message, edit={at: size(min(max(gib, least), LARGEST_DISK_GIB) * GIB)})


def _attached(plan: Draft, path: KeyPath, volume: VolumePlan, disk: str, pools: list[PoolPlan]) -> Iterator[Finding]:
    unable = [pool for pool in pools if not attaches(pool.machine, disk)]
    at, name = (*path, "storageClass"), volume.spec.storage_class
    if not unable:
        doubtful = [pool for pool in pools if pool.machine and pool.machine.family in DOUBTFUL_HYPERDISK]
        if doubtful and common_disk([pool.machine for pool in pools]) == HYPERDISK:
            message = f"this needs a Hyperdisk, which may not attach to {_machines(doubtful)}"
            yield DISK.warning(path, message, f"give each pool a claim of its own, or use {SHARED_KINDS}")
        return
    if common := common_disk([pool.machine for pool in pools]):
        chosen = DYNAMIC_CLASS if common == HYPERDISK and is_planned_alone(plan) else None
        report, verb = (DISK.warning, "may make") if name == DYNAMIC_CLASS else (DISK.error, "makes")
        message = f"{name or 'the default class'} {verb} a {disk} disk, which {_machines(unable)} cannot attach"
        yield report(at, message, f"which gives a {common} disk", {at: chosen})
        return
    newer = [pool for pool in pools if not attaches(pool.machine, BALANCED)]
    older = [pool for pool in pools if not attaches(pool.machine, HYPERDISK)]
    message = f"only a Hyperdisk attaches to {_machines(newer)}, and none to {_machines(older)}"
    machine = _with_hyperdisk(plan, older) if all(pool.built_in for pool in older) else None
    if machine:
        edit: Edit = {("cluster", "cpuPool", "machineType"): machine.name}
        edit = {**edit, (*path, "storageClass"): None} if volume.spec.storage_class else edit
        yield DISK.error(path, message, f"or use {SHARED_KINDS}", edit)
    else:
        yield DISK.error(path, message, f"give each pool a claim of its own, or use {SHARED_KINDS}")


def _with_hyperdisk(plan: Draft, pools: list[PoolPlan]) -> Machine | None:
    """Returns a machine for the CPU pool that attaches a Hyperdisk, and is as large as all those in use."""
    used = [pool.machine for pool in plan.pools.values() if pool.path == pools[0].path and pool.machine]
    names = (f"{series}-standard-{cpus}" for series in ("n4", "c4") for cpus in (8, 16, 32, 48, 80, 96))
    for machine in filter(None, map(find_machine, names)):
        if sold_in(machine, plan.cluster.region) and all(
            machine.cpus >= each.cpus and machine.memory >= each.memory for each in used
        ):
            return machine
    return None


def _machines(pools: list[PoolPlan]) -> str:
    return listing((f"{pool.machine_type} (pool {pool.key})" for pool in pools), "and")


def _zone(plan: Draft, path: KeyPath, pools: list[PoolPlan]) -> Iterator[Finding]:
    # Autopilot puts a pod without a GPU in any zone, unless its pool names some.
    placed = [
        pool for pool in pools if pool.zones and (plan.cluster.kind == "standard" or pool.gpus or pool.spec.zones)
    ]
    if len({pool.zones for pool in placed}) < 2:
        return
    shared = sorted(set(placed[0].zones).intersection(*(pool.zones for pool in placed)))
    where = listing((f"{pool.key} is in {listing(pool.zones, 'and')}" for pool in placed), "and")
    if shared:
        edit: Edit = {(*pool.path, "zones"): shared for pool in placed if len(pool.zones) > len(shared)}
        message = f"the disk stays in the zone of its first pod, where other pods may not follow: {where}"
        yield ZONE.warning(path, message, f"or use {SHARED_KINDS}", edit)
    else:
        fix = f"give these pools one zone (the CPU pool's is a zone in cluster.location), or use {SHARED_KINDS}"
        yield ZONE.error(path, f"its disk is in one zone, but {where}", fix)
