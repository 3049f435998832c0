"""Says why a command of Pulumi's failed."""

import contextlib
from collections.abc import Iterator

from gpuyard.access.doctor import diagnose_output
from gpuyard.clients.engine import PulumiFailed
from gpuyard.lifecycle.console import Console
from gpuyard.stack.model.plan import Draft


@contextlib.contextmanager
def diagnosing(stack: str, plan: Draft | None, console: Console) -> Iterator[None]:
    """Reports the known errors in what a failed command printed, and lets the failure pass on."""
    try:
        yield
    except PulumiFailed as failure:
        for problem in diagnose_output(stack, failure.output, plan):
            console.problem(problem)
        raise
