"""Kueue's objects."""

from gpuyard.base.keys import walk
from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.model.plan import ClusterPlan, QueuePlan, WorkloadPlan

KUEUE = "kueue.x-k8s.io"
QUEUE_LABEL = f"{KUEUE}/queue-name"
_API = f"{KUEUE}/v1beta2"
_AMPLE = "1P"
"""Kueue admits nothing that asks for a resource with no quota. Only GPUs are rationed."""
_AMPLE_CORES = "1M"
"""Kueue adds up the teams' millicores in 64 bits."""
NAMESPACE_LABEL = "kubernetes.io/metadata.name"
MAX_RUN_SECONDS = 7 * 86400
"""How long a flex-start or queued node lives."""


def priority_class(cluster: ClusterPlan, priority: int) -> str:
    return f"{cluster.names.prefix}.{priority}".replace(".-", ".minus-")


def priority(cluster: ClusterPlan, value: int) -> Manifest:
    return manifest(_API, "WorkloadPriorityClass", priority_class(cluster, value), value=value)


def flavor(name: str) -> Manifest:
    """Returns the stack's one ResourceFlavor. One is enough, since pods choose their nodes themselves."""
    return manifest(_API, "ResourceFlavor", name)


def admission_check(name: str) -> Manifest:
    parameters = {"apiGroup": KUEUE, "kind": "ProvisioningRequestConfig", "name": name}
    spec = {"controllerName": f"{KUEUE}/provisioning-request", "parameters": parameters}
    return manifest(_API, "AdmissionCheck", name, spec=spec)


def provisioning_config(name: str) -> Manifest:
    spec = {
        "provisioningClassName": "queued-provisioning.gke.io",
        # This leaves a Ray job's head and submitter out of the request, which takes one pod set.
        "managedResources": ["nvidia.com/gpu"],
        "retryStrategy": {"backoffLimitCount": 10, "backoffBaseSeconds": 60, "backoffMaxSeconds": 1800},
    }
    return manifest(_API, "ProvisioningRequestConfig", name, spec=spec)


def local_queue(prefix: str, queue: QueuePlan) -> Manifest:
    metadata = {"namespace": queue.team.namespace} if queue.team else {}
    return manifest(_API, "LocalQueue", queue.name, metadata, spec={"clusterQueue": f"{prefix}.{queue.key}"})


def cluster_queue(prefix: str, queue: QueuePlan, members: list[WorkloadPlan]) -> Manifest:
    pools = [queue.pool, *(pod.pool for workload in members for pod in workload.pods)]
    others = {"cpu", "memory", "ephemeral-storage"}
    others |= {resource for pool in pools for resource in (*pool.spec.extra_resources, *pool.network.resources)}
    others |= {resource for workload in members for pod in workload.pods for resource in _patched(pod.spec.pod_patch)}
    team, gpu = queue.team, queue.pool.spec.gpu_resource
    quotas = dict.fromkeys(sorted(others), _AMPLE) | ({"cpu": _AMPLE_CORES} if team else {}) | {gpu: str(queue.gpus)}
    limits = {gpu: {"borrowingLimit": "0"}} if team and not team.spec.borrow else {}
    resources = [{"name": key, "nominalQuota": quota, **limits.get(key, {})} for key, quota in quotas.items()]
    spec: Manifest = {
        "namespaceSelector": {},
        "resourceGroups": [{"coveredResources": list(quotas), "flavors": [{"name": prefix, "resources": resources}]}],
    }
    if team:  # every team lends what it does not use, and takes it back when it does
        spec["namespaceSelector"] = {"matchLabels": {NAMESPACE_LABEL: team.namespace}}
        spec |= {"cohortName": f"{prefix}.{queue.pool.key}", "preemption": {"reclaimWithinCohort": "Any"}}
    if queue.pool.spec.capacity == "queued":
        spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": prefix}]}
    return manifest(_API, "ClusterQueue", f"{prefix}.{queue.key}", spec=spec)


def _patched(patch: Manifest) -> set[str]:
    """Returns the resources that a `podPatch` asks for."""
    return {str(path[-1]) for path, _ in walk(patch) if path[-2:-1] in (("requests",), ("limits",))}
