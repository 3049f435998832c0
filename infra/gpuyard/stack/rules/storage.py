"""Volumes and mounts."""

from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import listing
from gpuyard.base.units import duration, size
from gpuyard.platforms.gke.catalog.filesystems import TIERS
from gpuyard.stack.model.plan import Draft, PodPlan, VolumePlan, WorkloadPlan
from gpuyard.stack.resolve.claims import disk_of
from gpuyard.stack.resolve.volumes import option_name, patched_soft_delete
from gpuyard.stack.spec.entries import BAD_VALUE, MISSING_KEY

VOLUME_KEY = Rule("volume-key", "A key must apply to this kind of volume.", fatal=True)
VOLUME_SIZE = Rule("volume-size", "A file system or a disk comes only in certain sizes.")
OPTION = Rule("mount-option", "The FUSE driver refuses some options, and parallel downloads without a cache.")
MOUNT = Rule("mount", "A pod has one mount per path, and writes only where the volume allows it.", fatal=True)
SHARED = Rule("shared-claim", "A claim that one node mounts at a time cannot serve pods on several.")
DELETED = Rule("deleted-volume", "Nothing may use a volume that has `delete: true`.", fatal=True)

_SOFT_DELETE = range(7 * 86400, 90 * 86400 + 1)
_FILE_SYSTEMS = ("filestore", "lustre")
_KEYS = {
    "size": (*_FILE_SYSTEMS, "claim"),
    "tier": _FILE_SYSTEMS,
    "zone": _FILE_SYSTEMS,
    "ipRange": ("filestore",),
    "storageClass": ("claim",),
    "accessMode": ("claim",),
    "profile": ("bucket",),
    "softDelete": ("bucket",),
    "copyFrom": (*_FILE_SYSTEMS, "claim"),
    "mountOptions": (*_FILE_SYSTEMS, "bucket"),
}
_BANNED = ("temp-dir", "foreground", "log-file", "log-format", "key-file", "token-url", "reuse-token-from-url")
_DISCARDED = ("o", "cache-dir", "config-file", "prometheus-port", "kernel-params-file")
"""The driver mounts without these, and tells only its own log."""


def check(plan: Draft) -> Iterator[Finding]:
    for key, volume in plan.volumes.items():
        path = ("volumes", key)
        yield from _keys(plan, path, volume)
        yield from _on_destroy(plan, path, volume)
        if volume.spec.kind == "bucket":
            yield from _options(path, volume)
            yield from _soft_delete(path, volume)
    for volume in plan.deleted_volumes.values():
        yield from _deleted(plan, volume)
    for workload, pod in plan.pods():
        if not pod.helper:
            yield from _mounts(plan, workload, pod)


def _keys(plan: Draft, path: KeyPath, volume: VolumePlan) -> Iterator[Finding]:
    spec = volume.spec
    for key in spec.written():
        if spec.kind not in _KEYS.get(key, (spec.kind,)):
            message = f"this key is for a {listing(_KEYS[key])}, not a {spec.kind}"
            yield VOLUME_KEY.error((*path, key), message, edit={(*path, key): None})
    if spec.copy_from and not plan.cluster.on_gke:
        message = "only on GKE can gpuyard give the copy a Google identity"
        yield VOLUME_KEY.error(
            (*path, "copyFrom"), message, "and copy in a job that others name in `after`", {(*path, "copyFrom"): None}
        )
    if spec.existing and not spec.name:
        yield MISSING_KEY.error((*path, "name"), f"an existing {spec.kind} needs its name", "add it")
    if spec.kind == "claim" and not spec.existing and not spec.size:
        yield MISSING_KEY.error((*path, "size"), "a new claim needs a size", edit={(*path, "size"): "100Gi"})
    if spec.existing and spec.kind == "claim" and plan.cluster.owned:
        at = (*path, "existing")
        yield VOLUME_KEY.error(at, "a cluster that the stack creates has no claim yet", edit={at: None})
    if spec.existing and spec.kind in TIERS and not plan.cluster.spec.network and not plan.cluster.found:
        message = f"an existing {spec.kind} is reachable only from its own network"
        yield MISSING_KEY.error(("cluster", "network"), message, "name that network and a subnet")


def _on_destroy(plan: Draft, path: KeyPath, volume: VolumePlan) -> Iterator[Finding]:
    spec, at = volume.spec, (*path, "onDestroy")
    if spec.existing:
        if spec.on_destroy == "delete":
            yield VOLUME_KEY.error(at, "gpuyard never deletes what it did not create", edit={at: None})
    elif spec.kind == "claim" and plan.cluster.owned and volume.keep and not disk_of(plan, volume):
        message = f"only a disk outlives the stack's cluster, and {spec.storage_class} is not one of GKE's disk classes"
        yield VOLUME_KEY.error(at, message, "or to keep the data, use a bucket or filestore", {at: "delete"})
    elif spec.kind in TIERS and not spec.on_destroy:
        message = f"set onDestroy to keep or delete: a kept {spec.kind} of {size(volume.size)} bills every month"
        yield MISSING_KEY.error(at, message, "or delete", {at: "keep"})


def _soft_delete(path: KeyPath, volume: VolumePlan) -> Iterator[Finding]:
    spec, at, seconds = volume.spec, (*path, "softDelete"), volume.soft_delete
    if spec.soft_delete is not None and spec.existing:
        yield VOLUME_KEY.error(at, "gpuyard never changes a bucket that is `existing`", edit={at: None})
    elif spec.soft_delete is not None and patched_soft_delete(spec) is not None:
        yield VOLUME_KEY.error(at, "this bucket's patch sets soft delete too", "or remove it there", {at: None})
    elif seconds and seconds not in _SOFT_DELETE:
        message = f"Google's soft delete is off, or lasts from 7d to 90d, not {duration(seconds)}"
        if spec.soft_delete is None:
            yield BAD_VALUE.error((*path, "patch"), message, "remove softDeletePolicy, and use the key softDelete")
        else:
            yield BAD_VALUE.error(at, message, "or 0s for off", {at: "7d" if seconds < _SOFT_DELETE[0] else "90d"})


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
        if kind == "bucket" and f"{other.spec.copy_from}/".startswith(f"gs://{volume.name}/"):
            uses.append(("volumes", other.key, "copyFrom"))
    for path in uses:
        message = f"this uses the {kind} of volumes.{key}, which has `delete: true`"
        yield DELETED.error(path, message, f"stop using it here, or remove volumes.{key}.delete")


def _options(path: KeyPath, volume: VolumePlan) -> Iterator[Finding]:
    at, options = (*path, "mountOptions"), volume.spec.mount_options
    names = [option_name(option) for option in options]
    if discarded := [name for name in names if name in _DISCARDED]:
        rest = [option for option in options if option_name(option) not in _DISCARDED]
        yield OPTION.warning(at, f"the FUSE driver ignores {listing(discarded, 'and')}", edit={at: rest or None})
    if any(not each.partition("=")[2].isdecimal() for each in options if option_name(each) == "read_ahead_kb"):
        rest = [option for option in options if option_name(option) != "read_ahead_kb"]
        yield OPTION.error(at, "read_ahead_kb takes a whole number", edit={at: [*rest, "read_ahead_kb=1024"]})
    if banned := [name for name in names if name in _BANNED]:
        rest = [option for option in options if option_name(option) not in _BANNED]
        yield OPTION.error(at, f"the driver does not allow {listing(banned)}", edit={at: rest or None})
    elif "file-cache:enable-parallel-downloads:true" in options and "file-cache:max-size-mb" not in names:
        message = "parallel downloads without a file cache stop the pod from starting"
        yield OPTION.error(at, message, edit={at: [*options, "file-cache:max-size-mb:-1"]})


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
        if volume.one_node and several and (plan.cluster.on_gke or not volume.spec.access_mode):
            message = f"one node at a time mounts {volume.key}, so pods on other nodes would never start"
            report = SHARED.error if plan.cluster.on_gke else SHARED.warning
            yield report(at, message, "give it a storageClass that many nodes can mount, or use another kind of volume")
