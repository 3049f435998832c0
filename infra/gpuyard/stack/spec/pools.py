"""The `pools` section."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WrapValidator

from gpuyard.stack.spec.base import (
    AnyCase,
    Count,
    Cpu,
    LabelKey,
    LabelValue,
    Lower,
    Model,
    Name,
    Number,
    OneOrMore,
    Size,
    Word,
)

Capacity = Annotated[Literal["on-demand", "spot", "flex-start", "queued", "reservation"], AnyCase]
OrEmpty = WrapValidator(lambda value, validate: value if value == "" else validate(value))
"""A label's value may be empty, at Google and in Kubernetes."""
_Labels = dict[LabelKey, Annotated[LabelValue, OrEmpty]]
_Price = Annotated[
    float, Field(ge=0, lt=100_000, allow_inf_nan=False), BeforeValidator(lambda value: str(value).removeprefix("$"))
]


def _one_of(*words: str) -> BeforeValidator:
    """Accepts Kubernetes' spelling and Google's (`NO_SCHEDULE`) alike."""
    by_fold = {word.lower(): word for word in words}
    return BeforeValidator(lambda text: by_fold.get(str(text).strip().lower().replace("_", ""), text))


Effect = Annotated[
    Literal["NoSchedule", "PreferNoSchedule", "NoExecute"], _one_of("NoSchedule", "PreferNoSchedule", "NoExecute")
]


class Taint(Model):
    """A taint on the pool's nodes. The stack's own pods tolerate it."""

    key: LabelKey
    """The taint's key."""
    value: LabelValue = ""
    """The taint's value."""
    effect: Effect = "NoSchedule"
    """The taint's effect."""


class Toleration(Model):
    """A Kubernetes toleration."""

    key: LabelKey | None = None
    """The taint key to match. Default: every key."""
    operator: Annotated[Literal["Equal", "Exists"], _one_of("Equal", "Exists")] | None = None
    """How to match the value. Default: `Equal` if there is a value, else `Exists`."""
    value: LabelValue | None = None
    """The value to match."""
    effect: Effect | None = None
    """The taint effect to match. Default: every effect."""


class Reservation(Model):
    """A Compute Engine reservation. You can write just its name instead of `{name: ...}`."""

    name: Name
    """The reservation's name."""
    project: Word | None = None
    """The project that owns a shared reservation."""
    block: Name | None = None
    """Use only this block of the reservation."""
    placement_policy: Name | None = None
    """The compact placement policy that the reservation was made with. The nodes must name the same one."""


class Sharing(Model):
    """Lets several pods use one GPU. Each then asks for `gpus: 1`."""

    time_slices: Annotated[int, Field(ge=2, le=48)] | None = None
    """How many pods take turns on each GPU."""
    mig: Lower | None = None
    """A MIG partition size, such as `1g.10gb`."""


def named(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


class Pool(Model):
    """A group of identical nodes that grows and shrinks with demand."""

    gpu: Lower | None = None
    """The GPU, by Google's name or a short one, in upper or lower case: `nvidia-a100-80gb`, `A100-80GB`, `t4`. See
    `gpuyard gpus`. On an existing cluster it needs a `nodeSelector`."""
    gpus_per_node: Number = 1
    """GPUs on each node; 0 makes a CPU pool. If you give only `machineType`, that machine's count is used."""
    machine_type: Lower | None = None
    """The machine type. Default: chosen by GPU and count, from a table that upgrades of gpuyard do not change."""
    zones: Annotated[list[Lower], OneOrMore] = []
    """The zones for the nodes. Default: those in `cluster.location` that offer the machine, from a table that upgrades
    of gpuyard do not change."""
    min_nodes: Number = 0
    """The number of nodes that always stay, counted over all zones."""
    max_nodes: Count = 1
    """The most nodes that the pool can grow to, counted over all zones and capacities."""
    capacity: Capacity = "on-demand"
    """How the nodes are obtained."""
    reservation: Annotated[Reservation, BeforeValidator(named)] | None = None
    """The reservation to use, for `capacity: reservation`."""
    fallback: Annotated[list[Capacity], OneOrMore] = []
    """Other kinds of capacity to try, in order, when `capacity` has no node."""
    disk_size: Size | None = None
    """The boot disk's size. Default: 200Gi."""
    local_ssds: Number | None = None
    """Local SSDs for scratch space and caches. Default: those that the machine comes with."""
    driver: Annotated[Literal["default", "latest", "none"], AnyCase] = "default"
    """The NVIDIA driver that GKE installs. Changing it replaces the pool."""
    labels: _Labels = {}
    """Kubernetes labels for the nodes."""
    taints: list[Taint] = []
    """Taints for the nodes, in addition to the one that GKE puts on GPU nodes."""
    sharing: Sharing | None = None
    """Lets several pods share a GPU. Default: each pod gets whole GPUs."""
    fast_network: bool = False
    """Set up GPUDirect between nodes (TCPX, TCPXO or RDMA, depending on the machine). The pool must be in one zone."""
    compact: bool | None = None
    """Place the nodes close together, in one zone. Default: on with `fastNetwork`, if the capacity allows it."""
    patch: dict[str, Any] = {}
    """Fields of Pulumi's `gcp.container.NodePool`, merged over gpuyard's."""
    node_selector: _Labels = {}
    """For an existing cluster: the labels of this pool's nodes."""
    tolerations: list[Toleration] = []
    """For an existing cluster: the tolerations that pods need to run on these nodes."""
    node_cpu: Cpu | None = None
    """For an existing cluster: the CPU that a node has free for pods. Pods are sized and checked against it."""
    node_memory: Size | None = None
    """For an existing cluster: the memory that a node has free for pods."""
    price: _Price | None = None
    """For an existing cluster: what a node costs for an hour, in dollars. Budgets and `gpuyard cost` count with it."""
    gpu_resource: LabelKey = "nvidia.com/gpu"
    """For an existing cluster: the Kubernetes resource name of a GPU."""
    extra_resources: dict[LabelKey, Count] = {}
    """For an existing cluster: extra resources that each pod requests, such as `rdma/hca: 1`."""
