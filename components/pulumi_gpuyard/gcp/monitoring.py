"""Which metrics a cluster sends to Cloud Monitoring."""

import pulumi_gcp as gcp

from gpuyard.platforms.gke.patch import Patch, value_at
from gpuyard.stack.model.google_types import CLUSTER
from gpuyard.stack.model.plan import ClusterPlan
from pulumi_gpuyard.base.lookups import lookups

_SYSTEM, _GPUS = "SYSTEM_COMPONENTS", "DCGM"
_DEFAULT = (_SYSTEM, "STORAGE", "HPA", "POD", "DAEMONSET", "DEPLOYMENT", "STATEFULSET", "CADVISOR", "KUBELET", _GPUS)
"""What GKE gives a new cluster, but for JOBSET, which needs 1.32.1-gke.1357001."""


def monitoring(plan: ClusterPlan, patch: Patch) -> gcp.container.ClusterMonitoringConfigArgsDict | None:
    """Returns the cluster's metrics with those of GPUs switched on or off, or None if a patch chooses the metrics.

    Google takes only the whole list. So a cluster that is up keeps the rest of its own, and a new one gets GKE's.
    """
    chosen = ("monitoringService", "monitoringConfig.enableComponents")
    if any(value_at(patch, each) is not None for each in chosen):
        return None
    if value_at(patch, "monitoringConfig.managedPrometheus.enabled") is False:
        return None
    deployed = (each.outputs for each in lookups().state.of_type(CLUSTER) if each.inputs.get("name") == plan.name)
    if current := next(deployed, {}).get("monitoringConfig"):
        components = list(current.get("enableComponents") or ())
        prometheus = bool(value_at(current, "managedPrometheus.enabled"))
    else:
        has_job_sets = not plan.spec.version or plan.spec.is_at_least("1.32.2")
        components, prometheus = [*_DEFAULT, *["JOBSET"] * has_job_sets], True
    if not plan.spec.gpu_metrics:
        others = [each for each in components if each != _GPUS]
        return {"enable_components": others, "managed_prometheus": {"enabled": prometheus}}
    # GPU metrics need the system's, and travel through Managed Prometheus.
    lacking = [each for each in (_SYSTEM, _GPUS) if each not in components]
    return {"enable_components": components + lacking, "managed_prometheus": {"enabled": True}}
