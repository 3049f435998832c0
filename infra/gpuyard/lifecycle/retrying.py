"""Runs an update or a destroy again if it failed only because a cluster did not answer."""

from collections.abc import Callable

from gpuyard.access.connection import providers_in
from gpuyard.access.doctor import diagnose_output
from gpuyard.clients.engine import Engine, PulumiFailed
from gpuyard.lifecycle.console import Console
from gpuyard.lifecycle.locks import unlocking
from gpuyard.lifecycle.lost_clusters import why_unreachable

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
