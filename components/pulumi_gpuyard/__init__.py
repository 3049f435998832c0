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
    from pulumi_gpuyard.workload import Job as Job
    from pulumi_gpuyard.workload import Mlflow as Mlflow
    from pulumi_gpuyard.workload import RayCluster as RayCluster
    from pulumi_gpuyard.workload import RayJob as RayJob
    from pulumi_gpuyard.workload import TorchJob as TorchJob
    from pulumi_gpuyard.workload import Workload as Workload
    from pulumi_gpuyard.workload import Workspace as Workspace

# Imported on first use: Google's SDK takes seconds, and a stack on an existing cluster needs none of it.
_MODULES = {
    "Bucket": "gcp.bucket",
    "Claim": "kube.volumes",
    "FileSystem": "gcp.filesystem",
    "GkeCluster": "gcp.cluster",
    "GoogleIdentity": "gcp.identity",
    "GpuNodePool": "gcp.node_pool",
    "GpuStack": "stack",
    "Job": "workload",
    "KubeTarget": "kube.target",
    "Mlflow": "workload",
    "Network": "gcp.network",
    "Operator": "kube.operator",
    "RayCluster": "workload",
    "RayJob": "workload",
    "TorchJob": "workload",
    "Workload": "workload",
    "Workspace": "workload",
    "main": "program",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
