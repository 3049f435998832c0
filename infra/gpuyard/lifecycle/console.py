"""How the lifecycle tells the user what is happening, and asks."""

from typing import Protocol

from gpuyard.access.doctor.diagnosis import Problem
from gpuyard.access.fanout.member import LogLine


class Console(Protocol):
    def progress(self, text: str) -> None: ...

    def result(self, text: str) -> None: ...

    def problem(self, problem: Problem) -> None: ...

    def log_line(self, line: LogLine) -> None: ...

    def confirm(self, question: str) -> bool | None:
        """Returns the answer, or None if nobody is there to ask."""

    def need_passphrase(self, stack: str) -> None:
        """Makes sure that Pulumi will find the stack's passphrase in the environment."""
