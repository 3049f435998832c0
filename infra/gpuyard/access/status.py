"""Nodes, GPUs in use, each workload's phase, and what it all costs now."""

from functools import partial
from typing import Any

from gpuyard.access.fronts import fronts
from gpuyard.access.phases import Namespace
from gpuyard.access.snapshot import Snapshot
from gpuyard.access.tries import describe
from gpuyard.agent.api import is_active
from gpuyard.clients.kube import Object, holds
from gpuyard.plan.cost import estimate
from gpuyard.platforms.live import live_platform
from gpuyard.stack.model.money import Money, total
from gpuyard.stack.model.plan import Draft, PoolPlan


def gpus_of(plan: Draft, pod: Object) -> int:
    """Returns the GPUs that a pod holds: none until it is placed, and none once it has ended."""
    names = {"nvidia.com/gpu", *(pool.spec.gpu_resource for pool in plan.pools.values())}
    limits = [each.get("resources", {}).get("limits", {}) for each in pod["spec"]["containers"]]
    placed = is_active(pod) and pod["spec"].get("nodeName")
    return sum(int(each[name]) for each in limits for name in names & each.keys()) if placed else 0


def nodes_of(snapshot: Snapshot, pool: PoolPlan) -> list[Object]:
    nodes = snapshot.all("nodes")
    if pool.gpus and not snapshot.live.plan.cluster.makes_nodes:  # such a pool may have no selector
        nodes = [node for node in nodes if pool.spec.gpu_resource in node["status"]["allocatable"]]
    return [node for node in nodes if pool.node_selector.items() <= node["metadata"].get("labels", {}).items()]


def cost_now(snapshot: Snapshot) -> Money:
    """Returns the cost per hour of the nodes that exist now."""
    plan = snapshot.live.plan
    parts = [line.idle for line in estimate(plan).lines if not line.item.startswith("pool ")]
    return total([*parts, *live_platform(plan.cluster).nodes_per_hour(plan, partial(nodes_of, snapshot))])


def overview(snapshot: Snapshot) -> dict[str, Any]:
    plan, cost = snapshot.live.plan, cost_now(snapshot)
    pools, pods = {}, snapshot.ours("pods")
    for team in plan.teams.values() if not plan.cluster.team else ():
        pods += Namespace(snapshot.live.kube, team.namespace).all("pods")
    for key, pool in plan.pools.items():
        nodes = {node["metadata"]["name"]: node for node in nodes_of(snapshot, pool)}
        pools[key] = {
            "nodes": len(nodes),
            "maxNodes": pool.max_nodes,
            "gpus": sum(int(node["status"]["allocatable"].get(pool.spec.gpu_resource, 0)) for node in nodes.values()),
            "gpusInUse": sum(gpus_of(plan, pod) for pod in pods if pod["spec"].get("nodeName") in nodes),
            "nodeNames": list(nodes),
        }
    exposed = fronts(snapshot)
    workloads = {
        key: {
            "kind": plan.workloads[key].spec.kind if key in plan.workloads else None,
            "phase": each.phase,
            "detail": each.detail,
            "podsReady": sum(holds(pod, "Ready") for pod in (*each.pods, *each.earlier)),
            "gpus": sum(gpus_of(plan, pod) for pod in (*each.pods, *each.earlier)),
            "queuePosition": each.queue_position,
            "tried": [describe(one) for one in each.history.tries] if each.history else [],
            "address": exposed[key].address if key in exposed else None,
            "open": exposed[key].is_open() if key in exposed else None,
            "dnsRecord": exposed[key].record if key in exposed else None,
        }
        for key, each in snapshot.workloads.items()
    }
    return {"pools": pools, "workloads": workloads, "costPerHour": cost.to_json(), "lowerBound": bool(cost.unknown)}
