"""What Ray and KubeRay demand."""

from collections.abc import Iterator

from gpuyard.findings import Finding, Rule, listing
from gpuyard.plan.model import Plan, WorkloadPlan
from gpuyard.plan.workloads import ray_version_of
from gpuyard.spec.stack import MISSING_KEY
from gpuyard.spec.workloads import Ray, RayJob

VERSION = Rule("ray-version", "Every node of a Ray cluster runs the version that `rayVersion` names.")
KEYS = Rule("ray-keys", "A Ray workload's keys must agree with each other.", fatal=True)

_CLUSTER_KEYS = (
    "pool gpus cpu memory shm disk volumes capabilities schedulerName podPatch nodes minNodes startParams head "
    "workerGroups faultTolerance retries queue priority"
)


def check(plan: Plan) -> Iterator[Finding]:
    for workload in plan.workloads.values():
        spec = workload.spec
        if isinstance(spec, RayJob) and spec.ray_cluster:
            for key in (key for key in spec.written() if key in _CLUSTER_KEYS.split()):
                message = f"this job runs on {spec.ray_cluster} as it is, so it cannot have this key"
                yield KEYS.error((*workload.path, key), message, edit={(*workload.path, key): None})
        elif isinstance(spec, Ray):
            yield from _versions(workload, spec)
            yield from _groups(workload, spec)
        if isinstance(spec, RayJob) and spec.entrypoint_gpus:
            pods = plan.workloads.get(spec.ray_cluster or "", workload).pods
            if spec.entrypoint_gpus > (most := max(pod.gpus for pod in pods)) and all(pod.pool.sound for pod in pods):
                at = (*workload.path, "entrypointGpus")
                yield KEYS.error(at, f"no Ray pod has {spec.entrypoint_gpus} GPUs", edit={at: most})


def _versions(workload: WorkloadPlan, spec: Ray) -> Iterator[Finding]:
    at = (*workload.path, "rayVersion")
    if not workload.ray_version:
        if workload.pods[0].spec.image:
            fix = 'add the version in the image, in quotes: rayVersion: "2.53.0"'
            yield MISSING_KEY.error(at, "the image's tag does not tell which Ray it has", fix)
        return
    for pod in workload.working_pods:
        tagged = ray_version_of(pod.spec.image)
        if tagged and tagged != workload.ray_version:
            message = f"the cluster runs Ray {workload.ray_version}, but {pod.spec.image} has {tagged}"
            if pod.spec.image == workload.pods[0].spec.image:
                yield VERSION.error(at, message, edit={at: tagged})
            else:
                yield VERSION.error(pod.at("image"), message, "use one Ray version in every image")
    own = [package for package in spec.pip if package.replace("[", "=").split("=")[0].strip().lower() == "ray"]
    if own := [package for package in own if not package.endswith(f"=={workload.ray_version}")]:
        rest = [
            package.split("=")[0] + f"=={workload.ray_version}" if package in own else package for package in spec.pip
        ]
        message = f"{listing(own)} may install another Ray than {workload.ray_version}"
        yield VERSION.warning((*workload.path, "pip"), message, edit={(*workload.path, "pip"): rest})


def _groups(workload: WorkloadPlan, spec: Ray) -> Iterator[Finding]:
    for key in ("nodes", "minNodes"):
        if spec.worker_groups and key in spec.written():
            at = (*workload.path, key)
            yield KEYS.error(at, "with workerGroups, each group has its own size", edit={at: None})
    for pod in workload.pods:
        if pod.min_replicas > pod.replicas:
            message = f"{pod.min_replicas} is more than nodes, {pod.replicas}"
            yield KEYS.error((*pod.path, "minNodes"), message, edit={(*pod.path, "nodes"): pod.min_replicas})
    tolerance = spec.fault_tolerance
    if tolerance and tolerance.password_secret and not tolerance.address:
        at = (*workload.path, "faultTolerance", "address")
        yield MISSING_KEY.error(at, "a password belongs to a Redis that exists", "add its host:port")
    if tolerance and isinstance(spec, RayJob):
        at = (*workload.path, "faultTolerance")
        yield KEYS.error(at, "a job's driver dies with its head, whatever Redis keeps", "and use retries", {at: None})
