"""A pool, as a typed component. An argument without a description is the stack file's key of that name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pulumi

from gpuyard.base.errors import GpuyardError
from gpuyard.stack.spec.pools import Capacity, Effect
from pulumi_gpuyard.assembly.arguments import keys_of, merged
from pulumi_gpuyard.assembly.site import TypedComponent, after_all, wired
from pulumi_gpuyard.base.component import as_message
from pulumi_gpuyard.gke.cluster import Cluster


@dataclass(frozen=True, kw_only=True)
class ReservationArgs:
    name: str
    project: str | None = None
    block: str | None = None
    placement_policy: str | None = None


@dataclass(frozen=True, kw_only=True)
class SharingArgs:
    time_slices: int | None = None
    mig: str | None = None


@dataclass(frozen=True, kw_only=True)
class TaintArgs:
    key: str
    value: str | None = None
    effect: Effect | None = None


@dataclass(frozen=True, kw_only=True)
class TolerationArgs:
    key: str | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: str | None = None
    effect: Effect | None = None


@dataclass(frozen=True, kw_only=True)
class NodePoolArgs:
    cluster: Cluster
    gpu: str | None = None
    gpus_per_node: int | None = None
    machine_type: str | None = None
    zones: Sequence[str] | None = None
    min_nodes: int | None = None
    max_nodes: int | None = None
    capacity: Capacity | None = None
    reservation: str | ReservationArgs | None = None
    fallback: Sequence[Capacity] | None = None
    disk_size: str | None = None
    local_ssds: int | None = None
    driver: Literal["default", "latest", "none"] | None = None
    labels: Mapping[str, str] | None = None
    taints: Sequence[TaintArgs] | None = None
    sharing: SharingArgs | None = None
    fast_network: bool | None = None
    compact: bool | None = None
    patch: Mapping[str, Any] | None = None
    node_selector: Mapping[str, str] | None = None
    tolerations: Sequence[TolerationArgs] | None = None
    node_cpu: float | str | None = None
    node_memory: str | None = None
    price: float | None = None
    gpu_resource: str | None = None
    extra_resources: Mapping[str, int] | None = None


class NodePool(TypedComponent):
    """One kind of node. On Autopilot and on an existing cluster it makes no nodes, and says how pods ask for them."""

    token = "gpuyard:gke:NodePool"
    name: pulumi.Output[str]
    machine_type: pulumi.Output[str | None]
    zones: pulumi.Output[list[str]]
    node_selector: pulumi.Output[dict[str, str]]
    """With `tolerations`, this puts a pod of your own on the pool."""
    tolerations: pulumi.Output[list[dict[str, str]]]

    @as_message()
    def __init__(self, name: str, args: NodePoolArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        self.cluster = wired(args.cluster, Cluster, name, "cluster")
        site, own = self.cluster.site, {"pools": {name: keys_of(args, "cluster")}}
        self.sections = merged(self.cluster.sections, own)
        pool = site.planner.now(self.sections, own=("pools", name)).pools[name]
        if pool.fast_network and "multi-network" not in site.plan.cluster.features:
            raise GpuyardError(f"The pool {name} has fast_network. Give the cluster {site.name} fast_network=True too.")
        self.join(site, "pools", name)
        super().__init__(name, opts)
        parts = site.wiring.add_pool(pool, self)
        nodes = site.wiring.cloud.pools.get(name) if site.wiring.cloud else None
        self.name = after_all([*parts, *(nodes.resources if nodes else ())], name)
        self.machine_type = self.name.apply(lambda _: pool.machine_type)
        self.zones = self.name.apply(lambda _: list(pool.zones))
        self.node_selector = self.name.apply(lambda _: dict(pool.node_selector))
        self.tolerations = self.name.apply(lambda _: list(pool.tolerations))
        self.finish(own, name=self.name, machineType=self.machine_type, zones=self.zones)
