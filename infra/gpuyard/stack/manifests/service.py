"""Pods that stay up, and the Services in front of them."""

from gpuyard.stack.manifests import Manifest, manifest, ordering
from gpuyard.stack.manifests.login import login_port
from gpuyard.stack.manifests.merge import merge
from gpuyard.stack.manifests.objects import UNAWAITED, Objects
from gpuyard.stack.manifests.pod import pod_labels
from gpuyard.stack.model.names import ROLE_LABEL
from gpuyard.stack.spec.workloads import Queued

_INTERNAL = {
    "networking.gke.io/load-balancer-type": "Internal",
    "service.beta.kubernetes.io/aws-load-balancer-internal": "true",
    "service.beta.kubernetes.io/azure-load-balancer-internal": "true",
}
_PRIVATE_RANGES = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"]


def add_server(
    objects: Objects,
    template: Manifest,
    port: int | None,
    *,
    role: str = "",
    expose: str = "none",
    awaited: bool = False,
    replicas: int = 1,
    login: bool = False,
) -> None:
    """Adds a Deployment, and a Service if it has a port.

    `awaited`: others need it, so `up` waits until it answers. `login`: the pods have `login_patch`.
    """
    cluster, workload = objects.cluster, objects.workload
    name = f"{workload.name}-{role}" if role else workload.name
    if workload.waits and not role:
        ordering.allow_waiting(objects, workload.account, may_start=False)
        template = merge(template, {"spec": {"initContainers": ordering.waiters(cluster, workload)}})
    spec = {
        # A workspace that can be put to sleep owns this field, and Kubernetes starts it with one pod.
        "replicas": replicas if workload.always_runs else None,
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": pod_labels(cluster, workload, role or "main")},
        "template": template,
    }
    queue = ordering.queue_labels(cluster, workload, workload.spec) if isinstance(workload.spec, Queued) else {}
    deployment = manifest("apps/v1", "Deployment", name, {"labels": {ROLE_LABEL: role or "main", **queue}}, spec=spec)
    objects.add(deployment, role, {"pulumi.com/timeoutSeconds": "1200"} if awaited else UNAWAITED)
    if port and login:
        _add_service(objects, role, "main", port, port, "none")
        add_balancer(objects, "main", port, expose, login)
    elif port:
        _add_service(objects, role, role or "main", port, port, expose)


def add_balancer(objects: Objects, pod_role: str, port: int, expose: str, login: bool) -> None:
    """Adds a load balancer beside a workload's own Service. With `login`, it leads only to that."""
    _add_service(objects, "exposed", pod_role, port, login_port(port) if login else port, expose)


def _add_service(objects: Objects, role: str, pod_role: str, port: int, target: int, expose: str) -> None:
    name = f"{objects.workload.name}-{role}" if role else objects.workload.name
    service = {
        "type": "ClusterIP" if expose == "none" else "LoadBalancer",
        "selector": pod_labels(objects.cluster, objects.workload, pod_role),
        "ports": [{"name": "main", "port": port, "targetPort": target if target != port else None}],
        # A provider that knows none of the annotations would otherwise make it public.
        "loadBalancerSourceRanges": _PRIVATE_RANGES if expose == "internal" else None,
    }
    annotations = {"pulumi.com/skipAwait": "true", **(_INTERNAL if expose == "internal" else {})}
    objects.add(manifest("v1", "Service", name, spec=service), role, annotations, outlives_cluster=expose != "none")
