"""What GKE needs of a pod: the sidecar that mounts buckets, and on Autopilot a size for all that it uses."""

from dataclasses import replace

from gpuyard.base.keys import walk
from gpuyard.base.units import GIB, MIB, Resources
from gpuyard.platforms.gke import fast_network
from gpuyard.stack.manifests.merge import merge
from gpuyard.stack.model.plan import ClusterPlan, PodPlan, PodSettings
from gpuyard.stack.resolve.pod_patch import Part, containers, part
from gpuyard.stack.spec.workloads import Pod

FUSE_SIDECAR = Resources(250, 256 * MIB, 5 * GIB)
_ON_AUTOPILOT = Resources(500, GIB, 5 * GIB)

_SHARED_WITH_FUSE = 9 * GIB - 64 * MIB
"""Of the 10Gi of a pod without a GPU, what is left beside Ray's autoscaler and the prefetch sidecar."""
_BUILT_IN_CLASSES = ("Accelerator", "Balanced", "Performance", "Scale-Out")


def room(cluster: ClusterPlan, spec: Pod, gpus: int, code_size: int) -> tuple[int, Resources]:
    disk = _disk_on_autopilot(spec, gpus, code_size) if cluster.kind == "autopilot" else spec.disk or 0
    return disk, _fuse_sidecar(cluster, gpus, disk)


def settings(cluster: ClusterPlan, pod: PodPlan, reads_bucket: bool) -> PodSettings:
    autopilot, annotations = cluster.kind == "autopilot", {}
    if reads_bucket:
        annotations["gke-gcsfuse/volumes"] = "true"
        for name, amount in _fuse_sidecar(cluster, pod.gpus, pod.requests.disk).quantities().items():
            # "0" is no limit: a sidecar that is killed at one takes the mount with it for good.
            annotations[f"gke-gcsfuse/{name}-request"] = amount
            annotations[f"gke-gcsfuse/{name}-limit"] = amount if autopilot else "0"

    def may_evict(template: Part, pod_patch: Part) -> bool:
        """Autopilot takes the opposite as a request for an extended duration, which only on-demand nodes offer."""
        return autopilot and (
            pod.pool.capacities != ["on-demand"] or _bars_extended_duration(part(merge(template, pod_patch), "spec"))
        )

    zones = pod.pool.zones if autopilot and pod.pool.spec.zones else ()
    network = fast_network.settings(pod, in_team=bool(cluster.team))
    return replace(network, annotations=annotations, zones=zones, may_evict=may_evict)


def _disk_on_autopilot(spec: Pod, gpus: int, code_size: int) -> int:
    """Returns the main container's disk. Autopilot evicts a pod that writes more."""
    if spec.disk:
        return spec.disk
    code = code_size // GIB * GIB
    if gpus:
        return 50 * GIB + code
    return max((4 if _takes_disk(spec.pod_patch) else 8) * GIB, code + GIB)


def _fuse_sidecar(cluster: ClusterPlan, gpus: int, main_disk: int) -> Resources:
    """Returns the FUSE sidecar's size.

    On Autopilot, without a GPU, it takes the disk that the main container leaves. Its buffers count toward the whole
    pod's disk, so a small share of its own does not confine them.
    """
    if cluster.kind != "autopilot":
        return FUSE_SIDECAR
    left = (_SHARED_WITH_FUSE - main_disk) // MIB * MIB
    return _ON_AUTOPILOT if gpus else replace(_ON_AUTOPILOT, disk=min(max(left, 512 * MIB), _ON_AUTOPILOT.disk))


def _bars_extended_duration(pod_spec: Part) -> bool:
    """Tells whether a pod has pod affinity, Spot or a custom ComputeClass."""
    selector, affinity = part(pod_spec, "nodeSelector"), part(pod_spec, "affinity")
    return (
        bool(affinity.get("podAffinity") or affinity.get("podAntiAffinity"))
        or selector.get("cloud.google.com/gke-spot") == "true"
        or selector.get("cloud.google.com/compute-class") not in (None, *_BUILT_IN_CLASSES)
    )


def _takes_disk(patch: Part) -> bool:
    """Tells whether a patch adds a container or sizes a disk, for which room must be left."""
    added = any(each.get("name") != "main" for each in containers(part(patch, "spec")))
    return added or any("ephemeral-storage" in str(path[-1]) for path, _ in walk(patch) if path)
