"""Typed components for each kind of workload, and for a queue."""

from pulumi_gpuyard.workloads.args import (
    CodeArgs,
    FaultToleranceArgs,
    JobArgs,
    MlflowArgs,
    MountArgs,
    PoolEntryArgs,
    RayClusterArgs,
    RayGroupArgs,
    RayHeadArgs,
    RayJobArgs,
    ServiceArgs,
    TorchJobArgs,
    Workload,
    WorkspaceArgs,
)
from pulumi_gpuyard.workloads.kinds import Job, Mlflow, RayCluster, RayJob, Service, TorchJob, Workspace
from pulumi_gpuyard.workloads.queue import Queue, QueueArgs

__all__ = [
    "CodeArgs",
    "FaultToleranceArgs",
    "Job",
    "JobArgs",
    "Mlflow",
    "MlflowArgs",
    "MountArgs",
    "PoolEntryArgs",
    "Queue",
    "QueueArgs",
    "RayCluster",
    "RayClusterArgs",
    "RayGroupArgs",
    "RayHeadArgs",
    "RayJob",
    "RayJobArgs",
    "Service",
    "ServiceArgs",
    "TorchJob",
    "TorchJobArgs",
    "Workload",
    "Workspace",
    "WorkspaceArgs",
]
