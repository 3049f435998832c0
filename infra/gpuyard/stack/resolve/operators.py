"""Resolves the operators that a stack needs, down to their Helm values."""

import json
import re
from typing import Any

from gpuyard.stack.model.plan import Draft, OperatorPlan
from gpuyard.stack.resolve.shared_nodes import system_placement
from gpuyard.stack.spec.policies import Operator
from gpuyard.stack.spec.workloads import Ray

VERSIONS = {"kuberay": "1.6.0", "kueue": "0.17.0"}
SELECTORS = {"kuberay": "app.kubernetes.io/name=kuberay-operator", "kueue": "app.kubernetes.io/name=kueue"}
"""What finds each operator's Deployment."""
_IMAGES = {"kuberay": "quay.io/kuberay/operator", "kueue": "registry.k8s.io/kueue/kueue"}
_IMAGE_VALUE = {"kuberay": ("image",), "kueue": ("controllerManager", "manager", "image")}
"""Where each chart's values have the image's `repository` and `tag`."""
ADDON_KUBERAY = {"1.35": "1.5.0", "1.34": "1.4.0", "1.33": "1.3.0", "1.32": "1.2.0"}
"""GKE's add-on by GKE version, newest first. Only what these have is asked of it."""


def written_operator(plan: Draft, key: str) -> Operator:
    written: Operator | None = getattr(plan.spec.operators, key, None)
    return written or Operator.model_construct()


def operator_version(plan: Draft, key: str) -> str:
    written = written_operator(plan, key)
    if written.version:
        return written.version.removeprefix("v")
    if key == "kuberay" and written.install == "addon":
        offered = (addon for gke, addon in ADDON_KUBERAY.items() if plan.cluster.spec.is_at_least(gke))
        return next(offered, ADDON_KUBERAY["1.32"])
    return VERSIONS[key]


def resolve_operators(plan: Draft) -> dict[str, OperatorPlan]:
    ray = any(isinstance(workload.spec, Ray) for workload in plan.workloads.values())
    workspaces = any(workload.queue and not workload.ends for workload in plan.workloads.values())
    operators = [kuberay_operator(plan)] if ray else []
    operators += [kueue_operator(plan, ray, workspaces)] if plan.queues else []
    return {operator.key: operator for operator in operators}


def kuberay_operator(plan: Draft) -> OperatorPlan:
    # The chart's own limit, a tenth of a core, makes the operator slow to start a large cluster.
    resources = {"requests": {"cpu": "100m", "memory": "512Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
    values = {**system_placement(plan.cluster), **_image(plan, "kuberay"), **_pull_secrets(plan, "kuberay")}
    values["resources"] = resources
    if plan.cluster.kind == "autopilot":
        # Autopilot rejects the clean-up Job's tiny request, and the Ray cluster could then never be deleted.
        values["env"] = [{"name": "ENABLE_GCS_FT_REDIS_CLEANUP", "value": "false"}]
    return _operator(plan, "kuberay", "kuberay-operator", "https://ray-project.github.io/kuberay-helm/", values)


def kueue_operator(plan: Draft, ray: bool, workspaces: bool = False) -> OperatorPlan:
    frameworks = ["batch/job", *(["ray.io/rayjob", "ray.io/raycluster"] if ray else [])]
    # Only where they are needed, since these put Kueue's webhook before every pod of the cluster.
    frameworks += ["pod", "deployment"] if workspaces else []
    config = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": ":8081"},
        "metrics": {"bindAddress": ":8443"},
        "webhook": {"port": 9443},
        "leaderElection": {"leaderElect": True, "resourceName": "c1f6bfd2.kueue.x-k8s.io"},
        "integrations": {"frameworks": frameworks},
    }
    image = _image(plan, "kueue")
    values = {
        "controllerManager": {
            **system_placement(plan.cluster),
            **_pull_secrets(plan, "kueue"),
            **({"manager": image} if image else {}),
        },
        "managerConfig": {"controllerManagerConfigYaml": json.dumps(config)},
    }
    return _operator(plan, "kueue", "oci://registry.k8s.io/kueue/charts/kueue", None, values)


def _operator(plan: Draft, key: str, chart: str, repository: str | None, values: dict[str, Any]) -> OperatorPlan:
    written = written_operator(plan, key)
    if written.chart:
        chart, repository = written.chart, None
    values = _merged(values, written.values)
    version = operator_version(plan, key)
    given: Any = values
    for name in _IMAGE_VALUE[key]:
        given = given[name] if isinstance(given.get(name), dict) else {}
    source = f"{given.get('repository') or _IMAGES[key]}:{given.get('tag') or f'v{version}'}"
    image = written.image
    if plan.cluster.mirror:
        image = plan.cluster.pulled(source)
        over: Any = _repository_and_tag(image)
        for name in reversed(_IMAGE_VALUE[key]):
            over = {name: over}
        values = _merged(values, over)
    return OperatorPlan(key, written.install, version, f"{key}-system", chart, repository, image, values, source)


def _image(plan: Draft, key: str) -> dict[str, Any]:
    image = written_operator(plan, key).image
    return {"image": _repository_and_tag(image)} if image else {}


def _repository_and_tag(image: str) -> dict[str, str]:
    tagged = re.fullmatch(r"(.+?):([^/]+)", image)
    return {"repository": tagged[1], "tag": tagged[2]} if tagged else {"repository": image}


def _pull_secrets(plan: Draft, key: str) -> dict[str, Any]:
    private = [{"name": name} for name in plan.pull_secrets()]
    return (
        {"imagePullSecrets": private} if private and (written_operator(plan, key).image or plan.cluster.mirror) else {}
    )


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    nested = {k: _merged(base[k], v) for k, v in over.items() if isinstance(v, dict) and isinstance(base.get(k), dict)}
    return base | over | nested
