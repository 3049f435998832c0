"""Stops runs."""

import contextlib
from collections.abc import Iterable

from gpuyard.access.phases import STOPPED
from gpuyard.agent.saved_logs import save_log
from gpuyard.agent.submission import Submission
from gpuyard.base.errors import GpuyardError
from gpuyard.clients.kube import Kube, Object
from gpuyard.runs.listing import RunStatus, statuses


def stop(kube: Kube, submission: Submission, indexes: list[int], user: str) -> list[RunStatus]:
    """Stops those of the runs that have not ended, and returns how each of them all stood before.

    The record comes first, so that no waiting run takes a freed place, and the keeper finishes a stop that is killed.
    """
    before = [each for each in statuses(kube, [submission]) if each.index in set(indexes)]
    ending = [each for each in before if not each.has_ended]
    save_logs(submission, (pod for each in ending for pod in each.pods))
    if ending:
        submission.end({each.index: each.pods for each in ending}, STOPPED, f"by {user}", asked_for=True)
    # One that is not on record as started may be starting at this moment, but only if its turn has come.
    for place, each in enumerate(ending):
        if place < submission.about.parallel or each.index in submission.made:
            submission.remove(each.index)
    return before


def save_logs(submission: Submission, pods: Iterable[Object]) -> None:
    """Saves what can be saved. A container may not have started, and a member may have garbled the earlier copy."""
    for pod in pods:
        with contextlib.suppress(GpuyardError, LookupError, TypeError, ValueError, RecursionError):
            save_log(submission, pod)
