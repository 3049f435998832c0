"""Keeps `run` from ending a job or an awake workspace without showing that and asking."""

from collections.abc import Collection, Sequence

from gpuyard.access.outage import patiently
from gpuyard.base.errors import GpuyardError
from gpuyard.clients.engine import Engine
from gpuyard.lifecycle.console import Console
from gpuyard.lifecycle.running_work import Loss, Work, ended_by, ended_by_destroy, running_work
from gpuyard.stack.model.state import StackState


class WorkGuard:
    """`unasked` takes each question as answered with yes. `spared` has the uids of the work that need no question."""

    def __init__(self, engine: Engine, console: Console, unasked: bool) -> None:
        self._engine, self._console, self._unasked = engine, console, unasked

    def before_update(self, spared: Collection[str | None]) -> None:
        """Raises GpuyardError unless the update ends no work, or the user agrees to that."""
        agreed = set(spared)
        while jobs := self._jobs(self._engine.state(), agreed):
            self._console.progress("The stack is in use. Previewing what the update does to that work.")
            if not (losses := ended_by(self._engine.preview(), jobs)):
                return
            if not self._agrees("This update", losses):
                advice = "If the work is someone else's, use a stack file that includes it. To end it, pass --yes."
                raise GpuyardError("Nothing was changed.", advice)
            if self._unasked:
                return
            agreed |= {each.work.uid for each in losses}  # another may have started while the question was open

    def before_destroy(self, spared: Collection[str | None]) -> bool:
        """Tells whether the destroy may go on. Raises GpuyardError if it would end work and nobody can be asked."""
        agreed = set(spared)
        while losses := ended_by_destroy(state := self._engine.state(), self._jobs(state, agreed)):
            change = f"{self._engine.stack} bills until it is destroyed, and destroying it"
            if (answer := self._agrees(change, losses)) is None:
                raise GpuyardError("Nothing was destroyed, since the stack is still in use.")
            if not answer or self._unasked:
                return answer
            agreed |= {each.work.uid for each in losses}
        return True

    def _jobs(self, state: StackState, but: Collection[str | None]) -> list[Work]:
        jobs = patiently(lambda: running_work(state), self._console.progress)
        return [each for each in jobs if each.uid not in but]

    def _agrees(self, change: str, losses: Sequence[Loss]) -> bool | None:
        self._console.progress("\n  ".join([f"{change} ends work:", *map(str, losses)]))
        return self._unasked or self._console.confirm("End it?")
