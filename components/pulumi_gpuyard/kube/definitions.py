"""Brings KubeRay's custom resource definitions up to its chart's.

Helm installs a definition only if the cluster has none of that name. With an older one, the API server would drop the
fields that it does not know, such as the one that turns Ray's tokens on.
"""

import base64
import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pulumi

from gpuyard.stack.model.google_types import CLUSTER
from gpuyard.stack.model.plan import OperatorPlan
from pulumi_gpuyard.base.component import After, in_background
from pulumi_gpuyard.base.lookups import lookups
from pulumi_gpuyard.kube.chart import Login
from pulumi_gpuyard.kube.target import KubeTarget

if TYPE_CHECKING:
    from gpuyard.clients.kube import Kube

_RELEASE = "kubernetes:helm.sh/v3:Release"
_DEFINITIONS = "customresourcedefinitions"


def update_definitions(plan: OperatorPlan, target: KubeTarget, login: Login) -> After:
    """Returns what the release must wait for, or None if the cluster cannot have older definitions."""
    if not lookups().deploying or not _may_be_older(plan, target):
        return None
    existing = lookups().existing_cluster(target.stack_plan)

    def connect(kubeconfig: str | None) -> "Kube":
        from gpuyard.clients.kube import Kube  # slow to load

        return existing or Kube(json.loads(kubeconfig or ""))

    async def rendered(given: list[Any]) -> tuple["Kube", list[Any]]:
        kube = connect(given[0])
        found = kube.get(_DEFINITIONS, "rayclusters.ray.io")
        return kube, await _render(plan, target, given[1]) if found else []

    given = pulumi.Output.all(target.gke_kubeconfig, login)
    objects: pulumi.Output[Any] = given.apply(lambda both: rendered(both))
    return in_background(pulumi.Output.unsecret(objects), lambda both: _apply(*both), target.provider)


def _may_be_older(plan: OperatorPlan, target: KubeTarget) -> bool:
    """Tells whether the chart is new to a cluster that is not. A destroy leaves the definitions on the cluster."""
    state, cluster = lookups().state, target.plan
    releases = [each.inputs for each in state.of_type(_RELEASE) if each.inputs.get("name") == plan.key]
    if releases:
        return any((each.get("version"), each.get("chart")) != (plan.version, plan.chart) for each in releases)
    return not cluster.owned or any(each.inputs.get("name") == cluster.name for each in state.of_type(CLUSTER))


async def _render(plan: OperatorPlan, target: KubeTarget, login: dict[str, str]) -> list[Any]:
    """Has Pulumi's provider render the chart, which puts nothing into the state."""
    is_local = not plan.repository and "://" not in plan.chart
    with tempfile.TemporaryDirectory() as folder:
        options = {"path" if is_local else "chart": plan.chart, "version": plan.version, "release_name": plan.key}
        fetching = {"fetch_opts": {"repo": plan.repository, **login}}
        if login:  # an OCI registry's login is read only from a file
            pair = base64.b64encode("{username}:{password}".format(**login).encode()).decode()
            auths = {"auths": {plan.chart.partition("://")[2].partition("/")[0]: {"auth": pair}}}
            (file := Path(folder, "config.json")).write_text(json.dumps(auths))
            options["helm_registry_config"] = str(file)
        answer = await pulumi.runtime.invoke_async(
            "kubernetes:helm:template",
            {"jsonOpts": json.dumps(options | fetching | {"namespace": plan.namespace, "values": plan.values})},
            pulumi.InvokeOptions(provider=target.provider),
        )
    return [each for each in answer["result"] if each["kind"] == "CustomResourceDefinition"]


def _apply(kube: "Kube", definitions: list[Any]) -> None:
    for body in json.loads(json.dumps(definitions), parse_float=_number):
        if kube.get(_DEFINITIONS, body["metadata"]["name"]):
            kube.patch(_DEFINITIONS, body, {"spec": body["spec"]})
        else:
            kube.create(_DEFINITIONS, body)


def _number(text: str) -> int | float:
    """Pulumi hands every number over as a float."""
    return int(number) if (number := float(text)).is_integer() else number
