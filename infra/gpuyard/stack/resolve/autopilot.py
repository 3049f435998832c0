"""How pods are sized on Autopilot, which gives a container no more than it requests."""

from dataclasses import replace

from gpuyard.base.keys import walk
from gpuyard.base.units import GIB, MIB, Resources
from gpuyard.stack.model.plan import ClusterPlan, PodPlan
from gpuyard.stack.resolve.pod_patch import Part, containers, part
from gpuyard.stack.spec.workloads import Pod

FUSE_SIDECAR = Resources(500, GIB, 5 * GIB)
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
"""With the value "false", this annotation asks Autopilot for an extended duration."""

_SHARED_WITH_FUSE = 9 * GIB - 64 * MIB
"""Of the 10Gi of a pod without a GPU, what is left beside Ray's autoscaler and the prefetch sidecar."""
_MEMORY_FOR_WHEELS = 6 * GIB
_BUILT_IN_CLASSES = ("Accelerator", "Balanced", "Performance", "Scale-Out")


def disk_for(spec: Pod, gpus: int, code_size: int) -> int:
    """Returns the main container's disk. Autopilot evicts a pod that writes more."""
    if spec.disk:
        return spec.disk
    code = code_size // GIB * GIB
    if gpus:
        return 50 * GIB + code
    return max((4 if _takes_disk(spec.pod_patch) else 8) * GIB, code + GIB)


def fuse_sidecar(gpus: int, main_disk: int) -> Resources:
    """Returns the FUSE sidecar's size.

    Without a GPU it takes the disk that the main container leaves. Its buffers count toward the whole pod's disk, so
    a small share of its own does not confine them.
    """
    left = (_SHARED_WITH_FUSE - main_disk) // MIB * MIB
    return FUSE_SIDECAR if gpus else replace(FUSE_SIDECAR, disk=min(max(left, 512 * MIB), FUSE_SIDECAR.disk))


def downloads_to_memory(cluster: ClusterPlan, pod: PodPlan) -> bool:
    """Tells whether pip keeps its downloads in memory. PyTorch and its wheels do not fit in 10Gi of disk together."""
    return cluster.kind == "autopilot" and bool(pod.pip) and not pod.gpus and pod.requests.memory >= _MEMORY_FOR_WHEELS


def bars_extended_duration(pod_spec: Part) -> str | None:
    """Returns what in a pod's spec Autopilot does not allow together with an extended duration."""
    selector, affinity = part(pod_spec, "nodeSelector"), part(pod_spec, "affinity")
    if affinity.get("podAffinity") or affinity.get("podAntiAffinity"):
        return "pod affinity"
    if selector.get("cloud.google.com/gke-spot") == "true":
        return "Spot"
    if selector.get("cloud.google.com/compute-class") not in (None, *_BUILT_IN_CLASSES):
        return "a custom ComputeClass"
    return None


def _takes_disk(patch: Part) -> bool:
    """Tells whether a patch adds a container or sizes a disk, for which room must be left."""
    added = any(each.get("name") != "main" for each in containers(part(patch, "spec")))
    return added or any("ephemeral-storage" in str(path[-1]) for path, _ in walk(patch) if path)
