"""Compares what the last update prepared with what this one does, so that no run is ended without a word."""

from collections.abc import Iterator

from gpuyard.base.errors import GpuyardError
from gpuyard.plan.guards.moves import moves
from gpuyard.plan.guards.run_guard import has_changed, run_notices
from gpuyard.stack.model.google_types import NODE_POOL
from gpuyard.stack.model.notices import Notice
from gpuyard.stack.model.plan import Plan
from gpuyard.stack.model.state import StackState
from gpuyard.stack.resolve.provisions import Provisions

OUTPUT = "provisions"
"""The GpuStack's output that says what its last update had prepared for runs."""


def edited_pools(
    plan: Plan, state: StackState, before: dict[str, Provisions] | None, after: dict[str, Provisions]
) -> list[str]:
    """Returns the deployed node pools that an update removes, or edits in a way that may recreate their nodes."""
    had, has = next(iter((before or {}).values()), {}), after[plan.cluster.namespace]
    had = (before or {}).get(plan.cluster.namespace, had)
    unchanged = {
        pool.node_pool_name(capacity)
        for key, pool in plan.pools.items()
        for capacity in pool.capacities
        if had.get(thing := f"the pool {key}", has[thing]) == has[thing]
    }
    return [each.physical_name for each in state.of_type(NODE_POOL) if each.physical_name not in unchanged]


def submitted_notices(
    plan: Plan, state: StackState, before: dict[str, Provisions] | None, after: dict[str, Provisions]
) -> Iterator[Notice]:
    """Asks the cluster for its unfinished runs, but only if the update takes something away or changes it."""
    if not state.is_up or (before is not None and not has_changed(before, after)) or moves(plan, state):
        return
    from gpuyard.runs.unfinished import unfinished_in  # loads the Kubernetes client

    try:
        runs = unfinished_in(state)
    except GpuyardError as error:
        yield Notice(f"This update may end runs that were submitted, and the cluster cannot be asked for them. {error}")
    else:
        yield from run_notices(plan.config.address, runs, before or {}, after)
