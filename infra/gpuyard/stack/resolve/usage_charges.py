"""Names what a stack is billed for by use, which no estimate can count."""

from collections.abc import Iterator

from gpuyard.base.units import duration
from gpuyard.platforms.gke.catalog import prices
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.spec.workloads import Service


def usage_charges(plan: Draft) -> list[str]:
    if not plan.cluster.on_gke:
        return ["whatever the cluster's provider bills for storage, network traffic, logs and metrics", "taxes"]
    return [*_telemetry(plan), *_network(plan), *_storage(plan), "taxes"]


def _telemetry(plan: Draft) -> Iterator[str]:
    yield "logs in Cloud Logging, which include all that jobs print"
    if plan.cluster.found:
        yield "the metrics that the cluster's owner has switched on, such as GPU metrics"
        return
    yield "pod, container and kubelet metrics in Cloud Monitoring"
    if plan.cluster.spec.gpu_metrics:
        yield "GPU metrics in Cloud Monitoring (cluster.gpuMetrics: false switches them off)"


def _network(plan: Draft) -> Iterator[str]:
    if plan.cluster.spec.private_nodes:
        yield f"downloads and uploads through Cloud NAT, such as images and models, at ${prices.NAT_PER_GIB} per GiB"
    yield "network traffic between zones, to other regions and to the internet"
    if any(isinstance(each.spec, Service) and each.spec.expose != "none" for each in plan.workloads.values()):
        yield "traffic through load balancers"


def _storage(plan: Draft) -> Iterator[str]:
    buckets = [each for each in plan.volumes.values() if each.spec.kind == "bucket"]
    if buckets or any(store.bucket for store in plan.code_stores()):
        yield "what buckets hold, and each request to them"
    for each in buckets:
        if each.soft_delete:
            yield f"soft delete on {each.key}: each deleted or overwritten byte, for {duration(each.soft_delete)}"
    if any(each.spec.existing or (each.spec.soft_delete is None and not each.soft_delete) for each in buckets):
        yield "soft delete on a bucket that already has it: each deleted or overwritten byte, by default for 7d"
    if any(each.spec.kind == "artifact-registry" for each in plan.registries.values()):
        yield "the images in Artifact Registry"
    if plan.cluster.spec.kms_key:
        yield "each use of cluster.kmsKey"
