"""What GKE's labels say of the nodes that exist now."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from gpuyard.platforms.gke.catalog.hardware import find_machine
from gpuyard.platforms.gke.pools import GKE
from gpuyard.platforms.gke.rates import node_per_hour
from gpuyard.stack.model.money import Money
from gpuyard.stack.model.plan import Draft, PoolPlan

if TYPE_CHECKING:
    from gpuyard.clients.kube import Kube, Object


def node_pools(kube: "Kube") -> dict[str, str]:
    nodes = (each["metadata"] for each in kube.list("nodes"))
    return {each["name"]: each.get("labels", {}).get(f"{GKE}gke-nodepool", "") for each in nodes}


def nodes_per_hour(plan: Draft, nodes_of: "Callable[[PoolPlan], list[Object]]") -> Iterator[Money]:
    if plan.cluster.kind == "autopilot":
        yield Money.of(None, "Autopilot's premium, and its pods without a GPU")
    if plan.cluster.borrowed and any(pod.pool.key not in plan.pools for _, pod in plan.pods()):
        yield Money.of(None, "the cluster's own nodes, which hold some of the stack's pods")
    for pool in (each for each in plan.pools.values() if each.node_selector):
        for labels in (node["metadata"]["labels"] for node in nodes_of(pool)):
            machine = find_machine(labels.get("node.kubernetes.io/instance-type", ""))
            capacity = next((way for way in ("spot", "flex-start") if labels.get(f"{GKE}gke-{way}")), "on-demand")
            spec = pool.spec.model_copy(update={"capacity": capacity, "fallback": []})
            yield node_per_hour(plan.cluster, replace(pool, spec=spec), machine)
