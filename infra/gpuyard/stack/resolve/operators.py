"""Resolves the operators that a stack needs, down to their Helm values."""

import json
import re
from typing import Any

from gpuyard.stack.model.plan import Draft, OperatorPlan
from gpuyard.stack.resolve.kind import Kinds
from gpuyard.stack.resolve.shared_nodes import system_placement
from gpuyard.stack.spec.policies import Operator

VERSIONS = {"kuberay": "1.6.0", "kueue": "0.17.8"}
SELECTORS = {"kuberay": "app.kubernetes.io/name=kuberay-operator", "kueue": "app.kubernetes.io/name=kueue"}
"""What finds each operator's Deployment."""
_IMAGES = {"kuberay": "quay.io/kuberay/operator", "kueue": "registry.k8s.io/kueue/kueue"}
_IMAGE_VALUE = {"kuberay": ("image",), "kueue": ("controllerManager", "manager", "image")}
"""Where each chart's values have the image's `repository` and `tag`."""


def written_operator(plan: Draft, key: str) -> Operator:
    written: Operator | None = getattr(plan.spec.operators, key, None)
    return written or Operator.model_construct()


def operator_version(plan: Draft, key: str) -> str:
    written = written_operator(plan, key)
    if written.version:
        return written.version.removeprefix("v")
    return plan.cluster.addons.get(key, VERSIONS[key]) if written.install == "addon" else VERSIONS[key]


def resolve_operators(plan: Draft, kinds: Kinds) -> dict[str, OperatorPlan]:
    installs = dict.fromkeys(kinds[workload.kind.name].install for workload in plan.workloads.values())
    operators = [install(plan) for install in installs if install]
    workspaces = any(workload.queue and not workload.ends for workload in plan.workloads.values())
    if plan.queues or plan.teams:
        operators.append(kueue_operator(plan, any(each.key == "kuberay" for each in operators), workspaces))
    return {operator.key: operator for operator in operators}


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
    image = image_values(plan, "kueue")
    values = {
        "controllerManager": {
            **system_placement(plan.cluster),
            **pull_secrets_values(plan, "kueue"),
            **({"manager": image} if image else {}),
        },
        "managerConfig": {"controllerManagerConfigYaml": json.dumps(config)},
    }
    return resolve_operator(plan, "kueue", "oci://registry.k8s.io/kueue/charts/kueue", None, values)


def resolve_operator(plan: Draft, key: str, chart: str, repository: str | None, values: dict[str, Any]) -> OperatorPlan:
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


def image_values(plan: Draft, key: str) -> dict[str, Any]:
    image = written_operator(plan, key).image
    return {"image": _repository_and_tag(image)} if image else {}


def _repository_and_tag(image: str) -> dict[str, str]:
    tagged = re.fullmatch(r"(.+?):([^/]+)", image)
    return {"repository": tagged[1], "tag": tagged[2]} if tagged else {"repository": image}


def pull_secrets_values(plan: Draft, key: str) -> dict[str, Any]:
    private = [{"name": name} for name in plan.pull_secrets()]
    return (
        {"imagePullSecrets": private} if private and (written_operator(plan, key).image or plan.cluster.mirror) else {}
    )


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    nested = {k: _merged(base[k], v) for k, v in over.items() if isinstance(v, dict) and isinstance(base.get(k), dict)}
    return base | over | nested
