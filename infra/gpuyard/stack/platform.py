"""What gpuyard asks of a platform. `gpuyard.platforms` has the answers, and `gpuyard.plan` hands them down.

What is simply true of a cluster is no question: `cluster` and `pool` write it into the plan, for any code to read.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuyard.base.findings import Finding
from gpuyard.base.units import Resources
from gpuyard.stack.model.hardware import Availability
from gpuyard.stack.model.money import CostLine, Money
from gpuyard.stack.model.notices import Move, Notice, Place
from gpuyard.stack.model.plan import ClusterPlan, Draft, PodPlan, PoolPlan, VolumePlan
from gpuyard.stack.model.state import StackState
from gpuyard.stack.spec.config import StackConfig
from gpuyard.stack.spec.stack import StackSpec
from gpuyard.stack.spec.workloads import Pod

Copies = list[tuple[PodPlan, int]]
"""Pods, each with its number of copies."""


@dataclass(frozen=True, kw_only=True)
class Platform:
    """A default answer is that of a platform that makes no nodes and no storage."""

    # Resolving
    availability: Callable[[Path], Availability] = lambda project_root: Availability()
    cluster: Callable[[StackSpec, StackConfig, Availability], ClusterPlan]
    pool: Callable[[PoolPlan, ClusterPlan, Availability], PoolPlan]
    """Fills in a pool's nodes, and how pods get onto them."""
    general_pools: Callable[[ClusterPlan], list[PoolPlan]]
    """Returns the pools that a pod with no `pool` can go to, smallest first."""
    volume: Callable[[VolumePlan, Draft], VolumePlan] = lambda volume, draft: volume
    """Fills in a volume that is not in the cluster."""
    pod_room: Callable[[ClusterPlan, Pod, int, int], tuple[int, Resources]] = lambda cluster, spec, gpus, code: (
        spec.disk or 0,
        Resources(),
    )
    """Returns a pod's disk and what mounting buckets adds, given its GPUs and the bytes of code that it unpacks."""
    complete: Callable[[Draft, list[PoolPlan]], Draft] = lambda draft, general_pools: draft
    """Adds what the resolved workloads turn out to need."""
    beside_volume: Callable[[Draft, VolumePlan, PoolPlan], dict[str, Any]]
    """Returns the fields of a pod spec that place a small pod where a pool's pods can mount the volume too."""

    # Judging
    check: Callable[[Draft], Iterable[Finding]]
    grants: Callable[[Draft], list[dict[str, str]]] = lambda draft: []
    """Returns what an administrator must grant before the first `up`."""

    # Pricing
    pods_per_hour: Callable[[ClusterPlan, PoolPlan, Copies, int], Money]
    """Returns the cost of the nodes that hold these pods, or of a least number of nodes if that is more."""
    pod_rates: Callable[[ClusterPlan], tuple[Money, Money] | None] = lambda cluster: None
    """Returns the hourly cost of a core and of a GiB, where a pod without GPUs is billed by itself."""
    volume_per_month: Callable[[Draft, VolumePlan], Money]
    own_costs: Callable[[Draft], Iterable[CostLine]]
    """Returns what bills by the hour beside pools, volumes and charts."""
    by_use: Callable[[Draft], list[str]]
    """Names what bills by use, which no estimate can count."""

    # Guarding an update
    deployed: Callable[[StackState], Iterable[Place]]
    """Returns what a state says of a cluster of this platform. An update that failed early may have left only part."""
    moves: Callable[[Draft, StackState, Iterable[Place]], list[Move]]
    """Returns the keys that name another cluster than was deployed, on whichever platform that was."""
    volume_notices: Callable[[VolumePlan, Draft, StackState, str | None], Iterable[Notice]] = lambda *_: ()
    """Reports the edits that a volume's storage cannot take, given the name of the cluster's network if it is known."""
