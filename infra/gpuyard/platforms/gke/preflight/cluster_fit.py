"""Asks a GKE cluster that a stack only uses about its operators, and returns all that it lacks for the stack."""

import json

from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import Finding
from gpuyard.clients.kube import Kube, KubeError, label
from gpuyard.platforms.gke.rules.cluster_lacks import UNUSABLE, lacks, out_of_reach
from gpuyard.stack.model.cluster_facts import ClusterFacts
from gpuyard.stack.model.google_sign_in import PLUGIN, lacks_plugin
from gpuyard.stack.model.names import OWNER_LABEL
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.resolve.operators import SELECTORS


def fit_findings(plan: Draft, facts: ClusterFacts) -> list[Finding]:
    """Returns what the cluster lacks. One that cannot be reached is still judged by what Google says of it."""
    if not facts.endpoint or facts.at("status") in ("PROVISIONING", "STOPPING"):
        return lacks(plan, facts)
    if lacks_plugin(facts.kubeconfig):
        message = f"{PLUGIN} is not on PATH, so the cluster cannot be used from here"
        return [
            *lacks(plan, facts),
            UNUSABLE.error(("cluster", "name"), message, f"gcloud components install {PLUGIN}"),
        ]
    try:
        kube = Kube(json.loads(facts.kubeconfig))
        kube.call("GET", "/api")
        return lacks(plan, facts, _foreign_operators(plan, kube))
    except GpuyardError as error:
        return [*lacks(plan, facts), out_of_reach(facts, error.cause)]


def _foreign_operators(plan: Draft, kube: Kube) -> dict[str, str | None]:
    """Returns the namespace in which somebody else runs each operator. It is empty if the user may not look."""

    def is_foreign(namespace: str) -> bool:
        found = kube.get("namespaces", namespace)
        return bool(found and label(found, OWNER_LABEL) != plan.cluster.names.owner)

    def namespace_of(key: str) -> str | None:
        running = kube.list("deployments", labelSelector=SELECTORS[key])
        return next(filter(is_foreign, (each["metadata"]["namespace"] for each in running)), None)

    try:
        return {key: namespace_of(key) for key in plan.operators}
    except KubeError as error:
        if error.status != 403:
            raise
        return {}
