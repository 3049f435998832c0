"""The longest chain of waits through a stack's real dependency graph."""

import graphlib
from typing import Any

from gpuyard.engine import token_of

# Seconds to create and to delete. They are assumptions about typical times, not measurements.
SECONDS = {
    "Service": (30, 0),
    "Network": (20, 25),
    "Subnetwork": (20, 20),
    "Router": (10, 10),
    "RouterNat": (15, 15),
    "Account": (12, 2),
    "IAMMember": (8, 8),
    "BucketIAMMember": (5, 5),
    "Cluster": (540, 300),
    "NodePool": (90, 240),
    "Release": (45, 10),
}
OTHER = (1, 1)
UNAVOIDABLE = {
    # The operator needs a node, and GKE taints a GPU pool only if a pool without GPUs exists before it.
    "up": ("Service", "Network", "Subnetwork", "Cluster", "NodePool", "NodePool", "RayJob"),
    "destroy": ("Cluster", "Subnetwork", "Network"),
}


def chains(resources: dict[str, dict[str, Any]]) -> dict[str, tuple[float, float]]:
    """For `up` and `destroy`: the longest chain in the graph, and the one that no program could avoid."""
    graph = {urn: {*each["dependencies"], each["provider"]} & resources.keys() for urn, each in resources.items()}
    result = {}
    for column, (command, kinds) in enumerate(UNAVOIDABLE.items()):
        finish: dict[str, float] = {}
        for urn in graphlib.TopologicalSorter(graph).static_order():
            skipped = command == "destroy" and (resources[urn]["deletedWith"] or resources[urn]["retained"])
            own = 0 if skipped else SECONDS.get(token_of(urn).rpartition(":")[2], OTHER)[column]
            finish[urn] = own + max((finish[other] for other in graph[urn]), default=0)
        result[command] = (max(finish.values()), sum(SECONDS.get(kind, OTHER)[column] for kind in kinds))
    return result
