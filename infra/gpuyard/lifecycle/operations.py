"""Runs an update or a destroy: again if only a cluster's silence made it fail, and otherwise with a diagnosis."""

import contextlib
from collections.abc import Callable, Iterator

from gpuyard.access.connection import providers_in
from gpuyard.access.doctor.diagnosis import diagnose_output
from gpuyard.clients.engine import Engine, PulumiFailed
from gpuyard.lifecycle.console import Console
from gpuyard.lifecycle.locks import unlocking
from gpuyard.lifecycle.lost_clusters import why_unreachable
from gpuyard.stack.model.plan import Draft

_RETRIES = 2


def through_outage(engine: Engine, console: Console, operation: Callable[[], None], seconds: float) -> None:
    """Runs an operation of Pulumi's, waiting up to `seconds` for the clusters before each further try."""
    for _ in range(_RETRIES):
        try:
            return unlocking(engine, console, operation)
        except PulumiFailed as failure:
            providers = providers_in(engine.state())
            blamed = any(each.name == "unreachable" for each in diagnose_output(engine.stack, failure.output))
            if not (blamed or any(map(why_unreachable, providers))):
                raise
            if any(why_unreachable(each, console, seconds) for each in providers):
                raise
        console.progress("A request to the cluster had failed. Running Pulumi again.")
    return unlocking(engine, console, operation)


@contextlib.contextmanager
def diagnosing(stack: str, plan: Draft | None, console: Console) -> Iterator[None]:
    """Reports the known errors in what a failed command printed, and lets the failure pass on."""
    try:
        yield
    except PulumiFailed as failure:
        for problem in diagnose_output(stack, failure.output, plan):
            console.problem(problem)
        raise
