"""A pool's `fallback`, as a GKE ComputeClass and the limit on its nodes."""

from gpuyard.platforms.gke.pools import GKE
from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.model.plan import ClusterPlan, PoolPlan
from gpuyard.stack.spec.pools import Sharing


def compute_class(pool: PoolPlan, cluster: ClusterPlan) -> Manifest:
    """Returns the ComputeClass for a pool's `fallback`.

    On Standard it ranks the pool's node pools, which keep their sizes and identity. Autopilot makes its own.
    """
    priorities = [
        _autopilot_priority(pool, capacity)
        if cluster.kind == "autopilot"
        else {"nodepools": [pool.node_pool_name(capacity)]}
        for capacity in pool.capacities
    ]
    spec: Manifest = {"priorities": priorities, "whenUnsatisfiable": "DoNotScaleUp"}
    if cluster.kind == "autopilot":
        spec["nodePoolAutoCreation"] = {"enabled": True}
    return manifest("cloud.google.com/v1", "ComputeClass", pool.compute_class or pool.key, spec=spec)


def capacity_quota(pool: PoolPlan) -> Manifest:
    """Returns the autoscaler's limit on the nodes of all of a pool's capacities together. It removes no node."""
    spec = {
        "selector": {"matchLabels": {f"{GKE}compute-class": pool.compute_class}},
        "limits": {"resources": {"nodes": pool.max_nodes}},
    }
    return manifest("autoscaling.x-k8s.io/v1beta1", "CapacityQuota", pool.name, spec=spec)


def _sharing(sharing: Sharing) -> Manifest:
    return {
        "sharingStrategy": "TIME_SHARING" if sharing.time_slices else None,
        "maxSharedClientsPerGPU": sharing.time_slices,
        "gpuPartitionSize": sharing.mig,
    }


def _autopilot_priority(pool: PoolPlan, capacity: str) -> Manifest:
    gpu = {
        "type": pool.gpu_type,
        "count": pool.gpus,
        "driverVersion": "latest" if pool.spec.driver == "latest" else None,
        "gpuSharing": _sharing(pool.spec.sharing) if pool.spec.sharing else None,
    }
    priority: Manifest = {"gpu": gpu} if pool.gpus else {"machineFamily": "e2"}
    if capacity == "flex-start":
        return priority | {"flexStart": {"enabled": True}}
    if capacity == "reservation" and (reservation := pool.spec.reservation):
        block = {"name": reservation.block} if reservation.block else None
        specific = [{"name": reservation.name, "project": reservation.project, "reservationBlock": block}]
        return priority | {
            "machineType": pool.machine_type,
            "reservations": {"affinity": "Specific", "specific": specific},
        }
    return priority | {"spot": capacity == "spot"}
