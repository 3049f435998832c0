"""What Ray and KubeRay demand. docs/limits-ray.md lists each constraint with its source."""

from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.stack.model.plan import Draft, WorkloadPlan
from gpuyard.stack.rules import kuberay, ray_start, ray_versions
from gpuyard.stack.spec.workloads import Ray

KEYS = Rule("ray-keys", "A Ray workload's keys must agree with each other.", fatal=True)
VERSION = ray_versions.VERSION


def check(plan: Draft) -> Iterator[Finding]:
    with_jobs = {each.ray_cluster or each.key for each in plan.workloads.values() if each.ends}
    for workload in plan.workloads.values():
        if isinstance(workload.spec, Ray) and not workload.ray_cluster:
            runs_jobs = workload.key in with_jobs
            yield from _groups(workload, workload.spec)
            yield from ray_versions.of_cluster(workload, workload.spec)
            yield from ray_start.of_cluster(workload, runs_jobs)
            yield from kuberay.of_cluster(plan, workload, workload.spec, runs_jobs)
        elif cluster := plan.workloads.get(workload.ray_cluster or ""):
            yield from ray_versions.of_guest(workload, cluster)


def _groups(workload: WorkloadPlan, spec: Ray) -> Iterator[Finding]:
    for key in ("nodes", "minNodes"):
        if spec.worker_groups and key in spec.written():
            at = (*workload.path, key)
            yield KEYS.error(at, "with workerGroups, each group has its own size", edit={at: None})
    for pod in workload.pods:
        if pod.min_replicas > pod.replicas:
            message = f"{pod.min_replicas} is more than nodes, {pod.replicas}"
            yield KEYS.error((*pod.path, "minNodes"), message, edit={(*pod.path, "nodes"): pod.min_replicas})
