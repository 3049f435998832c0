"""Compares what the last update prepared with what this one does, so that no run is ended without a word."""

import json
from collections.abc import Iterator

from gpuyard.migrations.provisions import as_key
from gpuyard.plan.guards.moves import moves
from gpuyard.stack.model.google_types import NODE_POOL
from gpuyard.stack.model.notices import Notice
from gpuyard.stack.model.plan import Plan
from gpuyard.stack.model.state import StackState
from gpuyard.stack.resolve.provisions import Provisions
from pulumi_gpuyard.assembly.run_edits import RunEdits

OUTPUT = "provisions"
"""The GpuStack's output that says what its last update had prepared for runs."""


def last_provisions(state: StackState, token: str, name: str) -> dict[str, Provisions] | None:
    """Returns what a component's last update had prepared in each namespace."""
    for text in (each.outputs.get(OUTPUT) for each in state.of_type(token) if each.name == name):
        if isinstance(text, str):
            return {where: {as_key(key): had[key] for key in had} for where, had in json.loads(text).items()}
    return None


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
        if had.get(thing := f"pool {key}", has[thing]) == has[thing]
    }
    return [each.physical_name for each in state.of_type(NODE_POOL) if each.physical_name not in unchanged]


def submitted_notices(
    plan: Plan, state: StackState, before: dict[str, Provisions] | None, after: dict[str, Provisions]
) -> Iterator[Notice]:
    """Yields what there is to say about the runs and the teams. A move to another cluster is refused elsewhere."""
    if state.is_up and not moves(plan, state):
        yield from RunEdits(plan, state, before, after).notices()
