"""How long `up` and `destroy` would wait, from the dependency graph in a stack's real state and assumed GKE times."""

import graphlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

Resource = dict[str, Any]


class Seconds(NamedTuple):
    up: int
    destroy: int


# These are assumptions about typical times, not measurements.
TYPICAL = {
    "gcp:Service": Seconds(30, 0),
    "gcp:Network": Seconds(20, 25),
    "gcp:Subnetwork": Seconds(20, 20),
    "gcp:Firewall": Seconds(10, 10),
    "gcp:Router": Seconds(10, 10),
    "gcp:RouterNat": Seconds(15, 15),
    "gcp:GlobalAddress": Seconds(10, 10),
    "gcp:Connection": Seconds(60, 0),
    "gcp:Account": Seconds(12, 2),
    "gcp:IAMMember": Seconds(8, 8),
    "gcp:BucketIAMMember": Seconds(5, 5),
    "gcp:RepositoryIamMember": Seconds(5, 5),
    "gcp:Instance": Seconds(600, 240),
    "gcp:Cluster": Seconds(540, 300),
    "gcp:NodePool": Seconds(90, 240),
    "kubernetes:Release": Seconds(45, 10),
}
OTHER = Seconds(1, 1)

_CLUSTER = ("gcp:Service", "gcp:Network", "gcp:Subnetwork", "gcp:Cluster")
# GKE taints a GPU pool only if a pool without GPUs exists before it.
_STANDARD = (*_CLUSTER, "gcp:NodePool", "gcp:NodePool", "kubernetes:Job")
UNAVOIDABLE_UP = {
    "gpu-dev": _STANDARD,
    "queued": _STANDARD,
    "h200": _STANDARD,
    "autopilot": (*_CLUSTER, "gcp:IAMMember", "kubernetes:Job"),
}
UNAVOIDABLE_DESTROY = ("gcp:Cluster", "gcp:Subnetwork", "gcp:Network")


def unavoidable(stack: str) -> Seconds:
    return Seconds(
        sum(TYPICAL.get(kind, OTHER).up for kind in UNAVOIDABLE_UP[stack]),
        sum(TYPICAL[kind].destroy for kind in UNAVOIDABLE_DESTROY),
    )


def waits(resources: list[Resource]) -> Seconds:
    """Pulumi creates each resource as soon as it can, but deletes in waves, each of which waits for its slowest."""
    finish: dict[str, int] = {}
    depth: dict[str, int] = {}
    waves: dict[int, int] = defaultdict(int)
    for resource, needs in _in_order(resources):
        urn, own = resource["urn"], _seconds(resource)
        finish[urn] = own.up + max((finish[other] for other in needs), default=0)
        depth[urn] = 1 + max((depth[other] for other in needs), default=0)
        if not (resource.get("deletedWith") or resource.get("retainOnDelete")):
            waves[depth[urn]] = max(waves[depth[urn]], own.destroy)
    return Seconds(max(finish.values()), sum(waves.values()))


def _in_order(resources: list[Resource]) -> Iterator[tuple[Resource, set[str]]]:
    by_urn = {each["urn"]: each for each in resources}
    graph = {
        urn: {*each.get("dependencies", []), each.get("parent"), each.get("provider", "").rpartition("::")[0]}
        & by_urn.keys()
        for urn, each in by_urn.items()
    }
    return ((by_urn[urn], graph[urn]) for urn in graphlib.TopologicalSorter(graph).static_order())


def _seconds(resource: Resource) -> Seconds:
    provider, _, name = resource["type"].split(":")
    return TYPICAL.get(f"{provider}:{name}", OTHER) if provider in ("gcp", "kubernetes") else Seconds(0, 0)
