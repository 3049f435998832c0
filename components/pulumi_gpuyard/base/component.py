"""The base class of the components, and slow work that a resource can wait for."""

import asyncio
import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

import pulumi

from gpuyard.base.errors import GpuyardError
from gpuyard.stack.model.state import StackState
from pulumi_gpuyard.base.diagnostics import for_pulumi
from pulumi_gpuyard.base.lookups import once

T = TypeVar("T")
After = pulumi.Resource | pulumi.Output[pulumi.Resource] | None
"""What a resource waits for. An Output stands for work that the program itself does first."""
SCOPE_PREFIX = "gpuyard:scope:"


class ProgramError(GpuyardError, pulumi.RunError):
    """A `GpuyardError` that Pulumi prints as a message, with no traceback."""

    def __init__(self, cause: str = "", fix: str = "") -> None:
        super().__init__(for_pulumi(cause), for_pulumi(fix))


class Component(pulumi.ComponentResource):
    token: ClassVar[str]
    """Its Pulumi type. That and the names of its children are part of their URNs, so neither ever changes."""

    def __init__(self, name: str, opts: pulumi.ResourceOptions | None = None, token: str | None = None) -> None:
        super().__init__(token or self.token, name, None, opts)
        if not (opts and isinstance(opts.parent, Component)):
            top_components().append(self)

    def child(self, *after: After, **options: Any) -> pulumi.ResourceOptions:
        """Returns options for a child that is created after, and deleted before, the given resources."""
        return pulumi.ResourceOptions(parent=self, depends_on=[each for each in after if each], **options)


class Scope(Component):
    """Holds one cluster's resources apart from another's.

    A URN has the types of a resource's ancestors but not their names. So this component has the name in its type.
    """

    def __init__(self, name: str, parent: Component) -> None:
        super().__init__(name, parent.child(), self.token_for(name))
        self.register_outputs({})

    @staticmethod
    def token_for(name: str) -> str:
        return SCOPE_PREFIX + re.sub(r"[^-\w]", "_", name)

    @classmethod
    def part_of(cls, state: StackState, name: str) -> StackState:
        """Returns the resources of a state that are in the scope of this name."""
        return StackState(tuple(each for each in state.resources if cls.token_for(name) in each.types))


def top_components() -> list[Component]:
    """Returns this program's components that are not part of another."""
    return once("top components", list)


@contextlib.contextmanager
def as_message() -> Iterator[None]:
    """Makes Pulumi print a `GpuyardError` without a traceback."""
    try:
        yield
    except GpuyardError as error:
        raise ProgramError(error.cause, error.fix) from None


def in_background(first: pulumi.Output[T], work: Callable[[T], object], then: pulumi.Resource) -> After:
    """Does slow work once `first` is known, while Pulumi goes on with whatever does not wait for it.

    `depends_on` takes only resources, so the result is `then`: one that the waiting side needs anyway.
    """

    async def run(value: T) -> pulumi.Resource:
        with as_message():
            await asyncio.to_thread(work, value)
        return then

    return first.apply(run)
