"""Kueue's objects for the plan's queues."""

import pulumi

from gpuyard.plan import Plan
from gpuyard.plan.model import ClusterPlan, QueuePlan, WorkloadPlan
from gpuyard.spec.workloads import Run
from pulumi_gpuyard.component import Component
from pulumi_gpuyard.kube.gpudirect import nic_resources
from pulumi_gpuyard.kube.target import KubeTarget, Manifest, manifest

KUEUE = "kueue.x-k8s.io"
QUEUE_LABEL = f"{KUEUE}/queue-name"
_API = f"{KUEUE}/v1beta2"
_AMPLE = "1P"
"""Kueue admits nothing that asks for a resource with no quota. Only GPUs are rationed."""


def priority_class(cluster: ClusterPlan, priority: int) -> str:
    return f"{cluster.names.prefix}.{priority}".replace(".-", ".minus-")


class Queues(Component):
    """Dependencies give the order of deletion that Kueue's finalizers demand: local queue, cluster queue, the rest."""

    def __init__(
        self, name: str, plan: Plan, *, target: KubeTarget, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(name, opts)
        prefix = plan.cluster.names.prefix
        shared = [target.add(self, name, manifest(_API, "ResourceFlavor", prefix))]
        if any(queue.pool.spec.capacity == "queued" for queue in plan.queues.values()):
            config = target.add(self, name, _provisioning_config(prefix))
            parameters = {"apiGroup": KUEUE, "kind": "ProvisioningRequestConfig", "name": prefix}
            spec = {"controllerName": f"{KUEUE}/provisioning-request", "parameters": parameters}
            shared.append(target.add(self, name, manifest(_API, "AdmissionCheck", prefix, spec=spec), [config]))
        for key, queue in plan.queues.items():
            members = [workload for workload in plan.workloads.values() if workload.queue is queue]
            quota = target.add(self, f"{name}.{key}", _cluster_queue(prefix, queue, members), shared)
            local = manifest(_API, "LocalQueue", queue.name, spec={"clusterQueue": f"{prefix}.{key}"})
            target.add(self, f"{name}.{key}", local, [quota])
        priorities = {each.spec.priority for each in plan.workloads.values() if isinstance(each.spec, Run)}
        for priority in sorted(filter(None, priorities)):
            body = manifest(_API, "WorkloadPriorityClass", priority_class(plan.cluster, priority), value=priority)
            target.add(self, f"{name}.{priority}", body)
        self.register_outputs({})


def _provisioning_config(name: str) -> Manifest:
    spec = {
        "provisioningClassName": "queued-provisioning.gke.io",
        # This leaves a Ray job's head and submitter out of the request, which takes one pod set.
        "managedResources": ["nvidia.com/gpu"],
        "retryStrategy": {"backoffLimitCount": 10, "backoffBaseSeconds": 60, "backoffMaxSeconds": 1800},
    }
    return manifest(_API, "ProvisioningRequestConfig", name, spec=spec)


def _cluster_queue(prefix: str, queue: QueuePlan, members: list[WorkloadPlan]) -> Manifest:
    pools = [queue.pool, *(pod.pool for workload in members for pod in workload.pods)]
    others = {"cpu", "memory", "ephemeral-storage"}
    others |= {resource for pool in pools for resource in (*pool.spec.extra_resources, *nic_resources(pool))}
    others |= {resource for workload in members for pod in workload.pods for resource in _patched(pod.spec.pod_patch)}
    quotas = dict.fromkeys(sorted(others), _AMPLE) | {queue.pool.spec.gpu_resource: str(queue.gpus)}
    flavor = {"name": prefix, "resources": [{"name": key, "nominalQuota": quota} for key, quota in quotas.items()]}
    spec: Manifest = {
        "namespaceSelector": {},
        "resourceGroups": [{"coveredResources": list(quotas), "flavors": [flavor]}],
    }
    if queue.pool.spec.capacity == "queued":
        spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": prefix}]}
    return manifest(_API, "ClusterQueue", f"{prefix}.{queue.key}", spec=spec)


def _patched(patch: object) -> set[str]:
    """The resources that a `podPatch` asks for."""
    if isinstance(patch, list):
        return set().union(*map(_patched, patch))
    if not isinstance(patch, dict):
        return set()
    asked = (name for key in ("requests", "limits") if isinstance(patch.get(key), dict) for name in patch[key])
    return {*asked, *_patched(list(patch.values()))}
