"""The workload kinds. Each module has a model of the kind's keys and a descriptor, which is listed in `KINDS`."""

from typing import Any

from gpuyard.kinds.descriptor import Kind
from gpuyard.kinds.job import JOB
from gpuyard.kinds.mlflow import MLFLOW
from gpuyard.kinds.ray import rules as ray_rules
from gpuyard.kinds.ray.cluster import RAY_CLUSTER
from gpuyard.kinds.ray.hooks import check_object_stores, on_ray
from gpuyard.kinds.ray.job import RAY_JOB
from gpuyard.kinds.service import SERVICE
from gpuyard.kinds.torch_job import TORCH_JOB
from gpuyard.kinds.workspace import WORKSPACE
from gpuyard.stack.manifests.objects import Objects
from gpuyard.stack.model.plan import ClusterPlan, WorkloadPlan

KINDS: dict[str, Kind[Any]] = {
    "job": JOB,
    "mlflow": MLFLOW,
    "ray-cluster": on_ray(RAY_CLUSTER),
    "ray-job": on_ray(RAY_JOB),
    "service": SERVICE,
    "torch-job": TORCH_JOB,
    "workspace": WORKSPACE,
}
CHECKS = (ray_rules.check, check_object_stores)
"""The rules that look at several workloads together."""


def objects_of(cluster: ClusterPlan, workload: WorkloadPlan) -> Objects:
    """Builds a workload's Kubernetes objects."""
    KINDS[workload.kind.name].build(workload.spec, objects := Objects(cluster, workload))
    return objects


def images_of(cluster: ClusterPlan, workload: WorkloadPlan) -> list[str]:
    """Returns what a workload runs on any of its entries, since a pool's fast network can add a container."""
    return list(dict.fromkeys(image for each in workload.entries for image in objects_of(cluster, each).images))
