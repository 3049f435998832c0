"""Volumes and mounts."""

from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import listing
from gpuyard.stack.model.plan import Draft, PodPlan, VolumePlan, WorkloadPlan
from gpuyard.stack.model.volume_kinds import VOLUME_KINDS
from gpuyard.stack.spec.entries import BAD_VALUE, MISSING_KEY

VOLUME_KEY = Rule("volume-key", "A key must apply to this kind of volume.", fatal=True)
VOLUME_SIZE = Rule("volume-size", "A file system or a disk comes only in certain sizes.")
MOUNT = Rule("mount", "A pod has one mount per path, and writes only where the volume allows it.", fatal=True)
SHARED = Rule("shared-claim", "A claim that one node mounts at a time cannot serve pods on several.")
DELETED = Rule("deleted-volume", "Nothing may use a volume that has `delete: true`.", fatal=True)

CLASS = Rule("storage-class", "A claim's storage class must exist, and allow the claim's access mode.")
SHARED_KINDS = "a bucket or filestore, which any node can mount"


def check(plan: Draft) -> Iterator[Finding]:
    for key, volume in plan.volumes.items():
        path = ("volumes", key)
        yield from _keys(plan, path, volume)
        if (
            volume.traits.in_cluster
            and not volume.spec.existing
            and volume.spec.storage_class in plan.cluster.disk_classes
        ):
            yield from one_node_only(volume)
    for volume in plan.deleted_volumes.values():
        yield from _deleted(plan, volume)
    for workload, pod in plan.pods():
        if not pod.helper:
            yield from _mounts(plan, workload, pod)


def _keys(plan: Draft, path: KeyPath, volume: VolumePlan) -> Iterator[Finding]:
    spec = volume.spec
    for key in spec.written():
        kinds = [name for name, each in VOLUME_KINDS.items() if key in each.keys]
        if kinds and key not in volume.traits.keys:
            message = f"this key is for a {listing(kinds)}, not a {spec.kind}"
            yield VOLUME_KEY.error((*path, key), message, edit={(*path, key): None})
    if spec.copy_as and not spec.copy_from:
        at = (*path, "copyAs")
        yield BAD_VALUE.error(at, "copyAs is only for copyFrom, and this volume has no copyFrom", edit={at: None})
    if spec.existing and not spec.name:
        yield MISSING_KEY.error((*path, "name"), f"an existing {spec.kind} needs its name", "add it")
    if volume.traits.in_cluster and not spec.existing and not spec.size:
        yield MISSING_KEY.error((*path, "size"), "a new claim needs a size", edit={(*path, "size"): "100Gi"})
    if spec.existing and volume.traits.in_cluster and plan.cluster.owned:
        at = (*path, "existing")
        yield VOLUME_KEY.error(at, "a cluster that the stack creates has no claim yet", edit={at: None})
    if spec.existing and spec.on_destroy == "delete":
        at = (*path, "onDestroy")
        yield VOLUME_KEY.error(at, "gpuyard never deletes what it did not create", edit={at: None})


def one_node_only(volume: VolumePlan) -> Iterator[Finding]:
    """Refuses to share a claim whose class makes a disk."""
    if not volume.one_node:
        at = ("volumes", volume.key, "accessMode")
        message = (
            f"{volume.spec.storage_class or 'the default class'} makes a disk, which only one node can mount at a time"
        )
        yield CLASS.error(at, message, f"or use {SHARED_KINDS}", {at: None})


def _deleted(plan: Draft, volume: VolumePlan) -> Iterator[Finding]:
    key, kind, at = volume.key, volume.spec.kind, ("volumes", volume.key, "delete")
    if volume.spec.existing:
        yield VOLUME_KEY.error(at, "gpuyard never deletes what it did not create", edit={at: None})
        return
    uses = [pod.at("volumes") for _, pod in plan.pods() if any(each.name == key for each in pod.spec.volumes)]
    uses += [("teams", name, "volumes") for name, team in plan.spec.teams.items() if key in team.volumes]
    uses += [("cluster", "codeVolume")] * (plan.cluster.spec.code_volume == key)
    for other in plan.volumes.values():
        if (other.spec.kind, other.name) == (kind, volume.name):
            uses.append(("volumes", other.key, "name"))
        if volume.traits.object_store and f"{other.spec.copy_from}/".startswith(f"gs://{volume.name}/"):
            uses.append(("volumes", other.key, "copyFrom"))
    for path in uses:
        message = f"this uses the {kind} of volumes.{key}, which has `delete: true`"
        yield DELETED.error(path, message, f"stop using it here, or remove volumes.{key}.delete")


def _mounts(plan: Draft, workload: WorkloadPlan, pod: PodPlan) -> Iterator[Finding]:
    at = pod.at("volumes")
    paths = {"/dev/shm": "shared memory"}
    if workload.code and workload.working_dir:
        paths[workload.working_dir] = "the code"
    for mount in pod.mounts:
        volume = mount.volume
        if mount.path in paths:
            message = f"{volume.key} and {paths[mount.path]} are both mounted at {mount.path}"
            yield MOUNT.error(at, message, "give one of them another mountPath")
        paths[mount.path] = volume.key
        if volume.spec.read_only and not mount.read_only and workload.path[0] == "workloads":
            yield MOUNT.error(at, f"{volume.key} is declared readOnly, and this mount writes", "drop readOnly: false")
        several = pod.replicas > 1 or len(workload.working_pods) > 1
        if volume.one_node and several and (plan.cluster.makes_nodes or not volume.spec.access_mode):
            message = f"one node at a time mounts {volume.key}, so pods on other nodes would never start"
            report = SHARED.error if plan.cluster.makes_nodes else SHARED.warning
            yield report(at, message, "give it a storageClass that many nodes can mount, or use another kind of volume")
