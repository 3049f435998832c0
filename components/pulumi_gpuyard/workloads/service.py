"""A pod that stays up, and the Service in front of it."""

from gpuyard.plan.names import ROLE_LABEL
from pulumi_gpuyard.kube.target import Manifest, manifest
from pulumi_gpuyard.workloads.base import UNAWAITED, Workload
from pulumi_gpuyard.workloads.pod import pod_labels

_INTERNAL = {
    "networking.gke.io/load-balancer-type": "Internal",
    "service.beta.kubernetes.io/aws-load-balancer-internal": "true",
    "service.beta.kubernetes.io/azure-load-balancer-internal": "true",
}
_PRIVATE_RANGES = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"]


def add_server(
    component: Workload,
    template: Manifest,
    port: int | None,
    *,
    role: str = "",
    expose: str = "none",
    awaited: bool = False,
) -> None:
    """`awaited`: others need it, so `up` waits until it answers."""
    name = f"{component.name}-{role}" if role else component.name
    selector = pod_labels(component.cluster, component.plan, role or "main")
    spec = {
        "replicas": 1,
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": selector},
        "template": template,
    }
    deployment = manifest("apps/v1", "Deployment", name, {"labels": {ROLE_LABEL: role or "main"}}, spec=spec)
    component.add(deployment, role, {"pulumi.com/timeoutSeconds": "1200"} if awaited else UNAWAITED)
    if not port:
        return
    service = {
        "type": "ClusterIP" if expose == "none" else "LoadBalancer",
        "selector": selector,
        "ports": [{"name": "main", "port": port}],
        # A provider that knows none of the annotations would otherwise make it public.
        "loadBalancerSourceRanges": _PRIVATE_RANGES if expose == "internal" else None,
    }
    annotations = {"pulumi.com/skipAwait": "true", **(_INTERNAL if expose == "internal" else {})}
    component.add(manifest("v1", "Service", name, spec=service), role, annotations, outlives_cluster=expose != "none")
