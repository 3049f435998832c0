"""Finds the edits that put a stack on another cluster. No update can apply one: the old cluster must go first."""

from collections.abc import Iterator

from gpuyard.platforms.choice import PLATFORMS, platform_of
from gpuyard.stack.model.notices import Move, Place
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.model.state import StackState


def moves(plan: Draft, state: StackState) -> list[Move]:
    """Returns the keys that name another cluster than the state has. `state` is the plan's own part of a state."""
    return platform_of(plan.cluster).moves(plan, state, _places(state))


def deployed(state: StackState, key: str) -> str | None:
    """Returns the value that a stack was deployed with, such as that of `gcp:project`."""
    return next(filter(None, (each.get(key) for each in _places(state))), None)


def _places(state: StackState) -> Iterator[Place]:
    return (place for platform in dict.fromkeys(PLATFORMS.values()) for place in platform.deployed(state))
