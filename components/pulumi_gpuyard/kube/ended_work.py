"""Names the running jobs and the awake workspaces that an update ends, in a preview too."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from gpuyard.base.errors import GpuyardError
from gpuyard.stack.model.names import STACK_LABEL, WORKLOAD_LABEL
from gpuyard.stack.model.state import Resource, Step
from pulumi_gpuyard.base.deployed import is_main
from pulumi_gpuyard.base.diagnostics import warn
from pulumi_gpuyard.base.lookups import lookups, once
from pulumi_gpuyard.base.program_end import at_the_end

if TYPE_CHECKING:
    from gpuyard.lifecycle.running_work import Loss, Work


class EndedWork:
    """Asks the cluster once, and only if the update replaces or deletes something that can run."""

    def __init__(self) -> None:
        self._declared: set[tuple[str | None, str | None]] = set()
        self._named: set[str] = set()
        if any(map(is_main, lookups().state.resources)):
            at_the_end("ended", self._announce_removed)

    @classmethod
    def of_program(cls) -> "EndedWork":
        return once("ended work", cls)

    def declare(self, prefix: str, key: str) -> None:
        self._declared.add((prefix, key))

    def announce(self, steps: Sequence[Step]) -> None:
        if steps:
            from gpuyard.lifecycle.running_work import ended_by  # loads the Kubernetes client

            self._name("This update ends", ended_by(steps, self._work))

    def announce_pools(self, edited: Collection[str]) -> None:
        """Names the work on these node pools. Only Google's provider knows which edits recreate the nodes."""
        if edited:
            from gpuyard.lifecycle.running_work import Loss

            hit = (each for each in self._work if each.pools & set(edited) and not each.account)
            self._name("This update can end", (Loss(each, "its pool is edited or removed") for each in hit))

    async def _announce_removed(self, failure: BaseException | None) -> None:
        deployed = [] if failure else filter(is_main, lookups().state.resources)
        gone = (
            each
            for each in deployed
            if (each.labels.get(STACK_LABEL), each.labels[WORKLOAD_LABEL]) not in self._declared
        )
        self.announce([Step("delete", each, Resource(each.urn)) for each in gone])

    def _name(self, opening: str, losses: Iterable["Loss"]) -> None:
        for loss in losses:
            if (text := f"{opening} work: {loss}.") not in self._named:
                self._named.add(text)
                warn(text)

    @cached_property
    def _work(self) -> list["Work"]:
        from gpuyard.lifecycle.running_work import running_work

        try:
            return running_work(lookups().state)
        except GpuyardError as error:
            warn(f"This update may end jobs and workspaces, and the cluster cannot be asked which. {error}")
            return []
