"""The Job that is one submitted run of a workspace or a service. To queues, policies and the keeper it is any job."""

from collections.abc import Sequence
from typing import Any

from gpuyard.agent.api import STOPS_AT_LIMIT, STOPS_WHEN_DONE
from gpuyard.base.units import duration
from gpuyard.stack.manifests.batch import add_job
from gpuyard.stack.manifests.objects import Objects
from gpuyard.stack.spec.workloads import Run

MOST_CRASHES = 5
"""How often it is started again. One that crashes for ever would hold its GPUs for ever."""


def add_server_job(objects: Objects, run: Run, argv: Sequence[str], done: str = "", **more: Any) -> None:
    """Adds the Job. `done` says why it has stopped if it exits with 0, and `more` goes to `add_job`.

    `timeLimit` is the Job's own deadline, so that it covers all restarts together.
    """
    first = len(objects.parts)
    add_job(objects, restarting(run), argv, activeDeadlineSeconds=run.time_limit, **more)
    notes = objects.parts[first].body["metadata"]["annotations"]
    notes |= {STOPS_WHEN_DONE: done} if done else {}
    notes |= {STOPS_AT_LIMIT: f"its timeLimit of {duration(run.time_limit)} is up"} if run.time_limit else {}


def restarting(run: Run) -> Run:
    """Returns the limits of one attempt."""
    return run.model_copy(update={"time_limit": None, "retries": MOST_CRASHES})
