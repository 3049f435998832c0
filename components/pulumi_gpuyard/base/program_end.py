"""Does work once the program's own code has run, and before Pulumi deletes anything."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any

import pulumi

Work = Callable[[BaseException | None], Awaitable[None]]
"""It is given the error with which the program is failing, if it is."""


class _AtTheEnd(pulumi.Output[None]):
    """A stack output with no value. Pulumi applies a function to each output at that moment, and drops a None."""

    def __init__(self, work: Work) -> None:
        self._work = work

    def apply(self, func: Any, run_with_unknowns: bool = False) -> pulumi.Output[Any]:
        return pulumi.Output.from_input(self._work(sys.exception()))


def at_the_end(name: str, work: Work) -> None:
    """Has the work done. A second call with the same name takes the place of the first."""
    pulumi.export(f"gpuyard:{name}", _AtTheEnd(work))
