"""Ray's answers to what the resolver asks of any kind."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from packaging.version import Version

from gpuyard.base.findings import Finding
from gpuyard.base.units import size
from gpuyard.base.versions import release_of
from gpuyard.kinds.descriptor import Kind
from gpuyard.kinds.ray.pods import ray_version
from gpuyard.stack.model.plan import Draft, OperatorPlan, PodPlan, WorkloadPlan
from gpuyard.stack.resolve.operators import image_values, operator_version, pull_secrets_values, resolve_operator
from gpuyard.stack.resolve.shared_nodes import system_placement
from gpuyard.stack.rules.pod_size import SHM
from gpuyard.stack.spec.workloads import Workload


def on_ray(kind: Kind[Any]) -> Kind[Any]:
    """Returns a kind's descriptor with the answers that Ray's kinds share."""
    return replace(kind, operator="kuberay", install=_kuberay, complete=with_versions, facts=_facts)


def with_versions(workload: WorkloadPlan, home: Workload, plan: Draft) -> WorkloadPlan:
    version, kuberay = ray_version(home), release_of(operator_version(plan, "kuberay"))
    token_auth = release_of(version or "") >= Version("2.52") and kuberay >= Version("1.6")
    return replace(workload, ray_version=version, token_auth=token_auth, kuberay_version=kuberay)


def _facts(workload: WorkloadPlan, pod: PodPlan | None) -> dict[str, Any]:
    if not pod:
        return {"oldKuberay": not workload.ray_cluster and workload.ends and workload.kuberay_version < Version("1.6")}
    borrows = pod.helper and workload.ray_cluster
    return {"rayCluster": [pod.spec.reference, pod.spec.setup], "rayInstall": list(pod.pip)} if borrows else {}


def _kuberay(plan: Draft) -> OperatorPlan:
    # The chart's own limit, a tenth of a core, makes the operator slow to start a large cluster.
    resources = {"requests": {"cpu": "100m", "memory": "512Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
    values = {**system_placement(plan.cluster), **image_values(plan, "kuberay"), **pull_secrets_values(plan, "kuberay")}
    values["resources"] = resources
    if plan.cluster.sizes_nodes:
        # Autopilot rejects the clean-up Job's tiny request, and the Ray cluster could then never be deleted.
        values["env"] = [{"name": "ENABLE_GCS_FT_REDIS_CLEANUP", "value": "false"}]
    return resolve_operator(plan, "kuberay", "kuberay-operator", "https://ray-project.github.io/kuberay-helm/", values)


def check_object_stores(plan: Draft) -> Iterator[Finding]:
    for workload, pod in plan.pods():
        memory, store = pod.requests.memory, pod.spec.start_params.get("object-store-memory", "")
        if not (store.isdecimal() and 0 < memory <= int(store)) or "plasma-directory" in pod.spec.start_params:
            continue
        if pod.spec.memory or (pod.pool.valid and workload.path not in plan.spec.incomplete):
            at = (*pod.at("startParams"), "object-store-memory")
            message = f"an object store of {size(int(store))} does not fit the {size(memory)} memory limit"
            yield SHM.error(at, message, "or raise memory", {at: str(pod.shm)})
