"""The Ray cluster of a `ray-job` or a `ray-cluster`."""

import shlex

from gpuyard.plan.model import PodPlan
from gpuyard.plan.operators import numbers
from gpuyard.spec.workloads import Ray
from pulumi_gpuyard.kube.target import Manifest
from pulumi_gpuyard.workloads.base import Workload
from pulumi_gpuyard.workloads.command import literal, preamble, shell
from pulumi_gpuyard.workloads.pod import pod_template

TOKEN_KEY = "auth_token"
"""KubeRay's name for it."""
_AGENT_HEALTH = {
    "httpGet": {"path": "/api/local_raylet_healthz", "port": 52365},
    "timeoutSeconds": 5,
    "periodSeconds": 5,
}


def cluster_spec(component: Workload) -> Manifest:
    """Also registers the cluster's token."""
    plan = component.plan
    head, *groups = plan.working_pods
    scales = any(group.min_replicas < group.replicas for group in groups)
    spec = {
        "rayVersion": plan.ray_version,
        "enableInTreeAutoscaling": scales or None,
        "headGroupSpec": _group(component, head),
        "workerGroupSpecs": [
            {
                "groupName": group.role,
                "replicas": None if scales else group.replicas,
                "minReplicas": group.min_replicas,
                "maxReplicas": group.replicas,
                **_group(component, group),
            }
            for group in groups
        ],
    }
    if plan.token_auth:
        token = component.generated_secret("token", TOKEN_KEY)
        spec["authOptions"] = {"mode": "token", "secretName": token["secretKeyRef"]["name"]}
    return spec


def auth_off(component: Workload) -> dict[str, str]:
    """For an operator that cannot hand out tokens: a newer Ray would otherwise demand one."""
    return {} if component.plan.token_auth else {"RAY_AUTH_MODE": "disabled"}


def _group(component: Workload, pod: PodPlan) -> Manifest:
    plan, spec = component.plan, component.plan.spec
    assert isinstance(spec, Ray)
    # KubeRay counts only GPUs whose resource name it knows. A head with workers stays free of tasks.
    idle_head = pod.role == "head" and not pod.gpus and len(plan.working_pods) > 1
    params = {"num-gpus": str(pod.gpus)}
    if idle_head or pod.requests.cpu:
        params["num-cpus"] = "0" if idle_head else str(max(pod.requests.cpu // 1000, 1))
    params |= {flag: literal(shlex.quote(value)) for flag, value in pod.spec.start_params.items()}
    start = [
        *preamble(component.cluster, pod),
        *([shlex.join(["python", "-m", "pip", "install", *spec.pip])] if spec.pip else []),
        'ulimit -n 65536 2>/dev/null || ulimit -n "$(ulimit -Hn)"',
        'eval "exec $KUBERAY_GEN_RAY_START_CMD"',
    ]
    probes = {}
    if numbers(plan.ray_version or "") < (2, 53) or plan.kuberay < (1, 6):  # KubeRay's own would need wget
        probes = {"readinessProbe": _AGENT_HEALTH, "livenessProbe": _AGENT_HEALTH | {"failureThreshold": 120}}
    if pod.spec.setup or spec.pip:  # the liveness probe must not count the time that these take
        probes["startupProbe"] = _AGENT_HEALTH | {"failureThreshold": 720}
    own_command = {"metadata": {"annotations": {"ray.io/overwrite-container-cmd": "true"}}}
    # On a busy node the dashboard gives up after 30 seconds, and the head then looks healthy without one.
    patience = {"RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "180", "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "240"}
    env = auth_off(component) | (patience if pod.role == "head" else {}) | {"GPUYARD_DOLLAR": "$"}  # see submit.py
    template = pod_template(component.cluster, plan, pod, shell(*start), env=env, main=probes, patch=own_command)
    return {"rayStartParams": params, "template": template}
