"""How much of a pool's hardware a pod holds."""

from gpuyard.stack.model.plan import PodPlan


def whole_gpus(pod: PodPlan) -> float:
    """Returns a pod's GPUs, with a time slice or a MIG partition counted as its fraction of one."""
    return pod.gpus * pod.pool.gpus / pod.pool.slots if pod.pool.slots else pod.gpus
