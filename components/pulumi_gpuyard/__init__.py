"""gpuyard's Pulumi components. Each registers a part of a plan; `gpuyard.plan.plan_stack` makes one from plain data."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pulumi_gpuyard.gcp.bucket import Bucket as Bucket
    from pulumi_gpuyard.gcp.cluster import GkeCluster as GkeCluster
    from pulumi_gpuyard.gcp.filesystem import FileSystem as FileSystem
    from pulumi_gpuyard.gcp.identity import GoogleIdentity as GoogleIdentity
    from pulumi_gpuyard.gcp.network import Network as Network
    from pulumi_gpuyard.gcp.node_pool import GpuNodePool as GpuNodePool
    from pulumi_gpuyard.kube.operator import Operator as Operator
    from pulumi_gpuyard.kube.target import KubeTarget as KubeTarget
    from pulumi_gpuyard.kube.volumes import Claim as Claim
    from pulumi_gpuyard.program import main as main
    from pulumi_gpuyard.stack import GpuStack as GpuStack
    from pulumi_gpuyard.workloads.job import Job as Job
    from pulumi_gpuyard.workloads.mlflow import Mlflow as Mlflow
    from pulumi_gpuyard.workloads.ray_cluster import RayCluster as RayCluster
    from pulumi_gpuyard.workloads.ray_job import RayJob as RayJob
    from pulumi_gpuyard.workloads.torch_job import TorchJob as TorchJob
    from pulumi_gpuyard.workloads.workspace import Workspace as Workspace

# Imported on first use: Google's SDK takes seconds, and a stack on an existing cluster needs none of it.
_MODULES = {
    "Bucket": "gcp.bucket",
    "Claim": "kube.volumes",
    "FileSystem": "gcp.filesystem",
    "GkeCluster": "gcp.cluster",
    "GoogleIdentity": "gcp.identity",
    "GpuNodePool": "gcp.node_pool",
    "GpuStack": "stack",
    "Job": "workloads.job",
    "KubeTarget": "kube.target",
    "Mlflow": "workloads.mlflow",
    "Network": "gcp.network",
    "Operator": "kube.operator",
    "RayCluster": "workloads.ray_cluster",
    "RayJob": "workloads.ray_job",
    "TorchJob": "workloads.torch_job",
    "Workspace": "workloads.workspace",
    "main": "program",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
