"""What a run waits for before it starts: other runs, by their records, and the stack's jobs and services."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from gpuyard.agent.api import JOB_KINDS, STACK, ending_of, epoch, is_done_or_ready, path_of, unless
from gpuyard.agent.record import BLOCKED, RUN_NAME, Garbled
from gpuyard.agent.submission import Submission, latest_of_jobs, record_name

if TYPE_CHECKING:
    from gpuyard.agent.api import Object

_VERDICT_SECONDS = 20
"""For this long after a job has failed, its keeper may still make it again."""
_ENDED = {"failed": "failed", "stopped": "was stopped", BLOCKED: "never started"}


class Awaiting:
    """The cluster at one moment: each thing is asked for once. `known` has records that need no asking."""

    def __init__(self, known: Iterable[Submission] = ()) -> None:
        self._records: dict[tuple[str, str], Submission | str] = {(each.namespace, each.name): each for each in known}
        self._objects: dict[tuple[str, ...], Object] = {}
        self._verdicts: dict[tuple[str, ...], str | None] = {}

    def of(self, submission: Submission, index: int) -> dict[str, str]:
        """Returns what a run still waits for, by name. Each has why that can no longer succeed, or else no text."""
        found = {name: self.of_run(submission, name) for name in submission.runs_before(index)}
        found |= self._of_objects(submission, index)
        return {name: why for name, why in found.items() if why is not None}

    def is_blocked(self, submission: Submission) -> bool:
        """Tells whether a job from `up` waits for one that failed or is gone. Only an update can change that."""
        places = submission.objects_before(0) if submission.is_from_up and submission.unfinished() else ()
        objects = [self._object(submission, place) for place in places]
        return any(not each or _has_failed(each) for each in objects)

    def record(self, beside: Submission, run: str) -> Submission | str:
        """Returns the record of a run or a sweep in the same namespace, or else what has become of it."""
        name = parts[1] if (parts := RUN_NAME.fullmatch(run)) else ""
        if (key := (beside.namespace, name)) not in self._records:
            found = unless(404, beside.api, "GET", path_of("ConfigMap", beside.namespace, record_name(name)))
            try:
                self._records[key] = Submission(beside.api, found) if found else "has been deleted"
            except Garbled:
                self._records[key] = "cannot be read"
        return self._records[key]

    def of_run(self, beside: Submission, name: str) -> str | None:
        """Returns why a run or a sweep can no longer succeed, no text if it still may, or None if it has."""
        if (key := (beside.namespace, name)) not in self._verdicts:
            other = self.record(beside, name)
            self._verdicts[key] = f"the record of {name} {other}" if isinstance(other, str) else self._fate(other, name)
        return self._verdicts[key]

    def _fate(self, other: Submission, name: str) -> str | None:
        if not (indexes := other.named(name)):
            return f"there is no run {name}"
        for index in indexes:
            if (end := other.ends.get(index)) and end.phase != "succeeded":
                first_cause = f", since {end.detail.rpartition(', since ')[2]}" if end.phase == BLOCKED else ""
                return f"{other.runs[index]} {_ENDED[end.phase]}{first_cause}"
        if all(index in other.ends for index in indexes):
            return None
        # A job from `up` has no end on record while it waits for one that failed.
        why = next(filter(None, self._of_objects(other, 0).values()), "") if other.is_from_up else ""
        return why and f"{name} never started, since {why}"

    def _of_objects(self, submission: Submission, index: int) -> dict[str, str | None]:
        places = [tuple(each) for each in submission.objects_before(index)]
        for place in (each for each in places if each not in self._verdicts):
            self._verdicts[place] = self._of_object(submission, place)
        return {place[-1]: self._verdicts[place] for place in places}

    def _of_object(self, beside: Submission, place: tuple[str, ...]) -> str | None:
        kind, namespace, name = place
        if found := self._object(beside, place):
            if (ending := _has_failed(found)) and time.time() - _ended_at(found) > _VERDICT_SECONDS:
                return f"{name} {_ENDED[ending]}"
            return None if is_done_or_ready(found) else ""
        if kind in JOB_KINDS and namespace == beside.namespace:  # `stop` deletes a job, and so does an update
            latest = latest_of_jobs(beside.api, namespace, beside.labels.get(STACK, "")).values()
            if any(each.about.job_name == name and each.ends and each.ends[0].asked_for for each in latest):
                return f"{name} was stopped"
        return ""

    def _object(self, beside: Submission, place: Iterable[str]) -> Object:
        """Returns an object, or an empty one if there is none that this user may see."""
        if (key := tuple(place)) not in self._objects:
            self._objects[key] = unless((403, 404), beside.api, "GET", path_of(*key))
        return self._objects[key]


def _has_failed(item: Object) -> str:
    """Returns the phase of a job that has ended without success, or else no text."""
    ending = ending_of(item) if item["kind"] in JOB_KINDS else None
    return ending[0] if ending and ending[0] != "succeeded" else ""


def _ended_at(job: Object) -> int:
    status = job["status"]
    stamps = [status.get("endTime"), *(each.get("lastTransitionTime") for each in status.get("conditions") or [])]
    return max(map(epoch, filter(None, stamps)), default=0)
