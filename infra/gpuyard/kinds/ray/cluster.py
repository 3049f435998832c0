"""A RayCluster, with a Redis for its head's state if it asks for one."""

from collections.abc import Iterator

from gpuyard.base.findings import Finding
from gpuyard.base.keys import KeyPath
from gpuyard.kinds.descriptor import Kind
from gpuyard.kinds.ray.keys import FaultTolerance, Ray
from gpuyard.kinds.ray.manifests import cluster_spec
from gpuyard.kinds.ray.pods import cluster_pods, dashboard
from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.manifests.objects import Objects
from gpuyard.stack.manifests.pod import from_secret, pod_template
from gpuyard.stack.manifests.service import add_server
from gpuyard.stack.model.kind import Page
from gpuyard.stack.model.plan import Draft, PodPlan, WorkloadPlan
from gpuyard.stack.resolve.pods import PodResolver
from gpuyard.stack.spec.entries import MISSING_KEY

_REDIS_PORT = 6379


class RayCluster(Ray):
    """A Ray cluster that keeps running until the stack is destroyed."""


def _pods(spec: RayCluster, resolver: PodResolver, path: KeyPath) -> list[PodPlan]:
    pods = cluster_pods(spec, resolver, path)
    if spec.fault_tolerance and not spec.fault_tolerance.address:
        pods.append(resolver.helper("redis", pods[0].spec, path, image=spec.fault_tolerance.image))
    return pods


def _check(spec: RayCluster, plan: Draft, workload: WorkloadPlan) -> Iterator[Finding]:
    if spec.fault_tolerance and spec.fault_tolerance.password_secret and not spec.fault_tolerance.address:
        at = (*workload.path, "faultTolerance", "address")
        yield MISSING_KEY.error(at, "a password is only for an existing Redis, named in address", "add its host:port")


def _page(spec: RayCluster, workload: WorkloadPlan) -> Page:
    return dashboard(workload)


def _build(spec: RayCluster, objects: Objects) -> None:
    body = cluster_spec(objects, spec)
    if spec.fault_tolerance:
        body["gcsFaultToleranceOptions"] = _redis(objects, spec.fault_tolerance)
    objects.add(manifest("ray.io/v1", "RayCluster", objects.workload.name, spec=body))


def _redis(objects: Objects, tolerance: FaultTolerance) -> Manifest:
    """Returns the cluster's Redis settings, adding a Redis if need be.

    That comes first, so it is still there when KubeRay cleans up.
    """
    cluster, workload = objects.cluster, objects.workload
    if tolerance.address:
        address = tolerance.address
        password = tolerance.password_secret and from_secret(cluster.secrets_name, tolerance.password_secret)
    else:
        address, password = f"{workload.name}-redis:{_REDIS_PORT}", objects.generated_secret("redis", "password")
        argv = ["sh", "-c", 'exec redis-server --save "" --requirepass "$PASSWORD"']
        ready = {"readinessProbe": {"tcpSocket": {"port": _REDIS_PORT}, "periodSeconds": 2}}
        template = pod_template(cluster, workload, workload.pods[-1], argv, env={"PASSWORD": password}, main=ready)
        add_server(objects, template, _REDIS_PORT, role="redis", awaited=True)
    return {"redisAddress": address, "redisPassword": {"valueFrom": password} if password else None}


RAY_CLUSTER = Kind(
    name="ray-cluster",
    token="gpuyard:index:RayCluster",
    model=RayCluster,
    name_limit=53,
    pods=_pods,
    check=_check,
    page=_page,
    build=_build,
)
