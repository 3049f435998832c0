"""Keeps a sweep from filling its queue, so that other runs get their turn.

Kueue admits the oldest job that fits. So a sweep has one run in line at a time. It also adds none while another run
waits, since a large one would never fit if each freed GPU went to the sweep's next run.
"""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gpuyard.agent.api import created, ending_of, true_condition
from gpuyard.agent.remake import QUEUE

if TYPE_CHECKING:
    from gpuyard.agent.api import Api, Object
    from gpuyard.agent.submission import Submission

_PRIORITY, _JOB_UID = "kueue.x-k8s.io/priority-class", "kueue.x-k8s.io/job-uid"
_ANSWER_SECONDS, _ASK_EVERY = 1.0, 0.1
"""For how long the keeper waits to see whether Kueue takes a run at once."""
_SETTLE_SECONDS = 5
"""How long Kueue is given to admit a run for which the sweeps have made room."""


@dataclass(frozen=True)
class _Place:
    """A run's job in a queue."""

    uid: str
    record: str
    is_swept: bool
    queue: str
    priority: int
    since: int
    waits: bool


class Turns:
    """One namespace's queues, as far as its runs are in them."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self._places: list[_Place] = []
        self._unhelped: dict[str, tuple[float, set[str]]] = {}
        """By the uid of a job that does not fit even with no sweep in its way: since when that is known, and the jobs
        that held quota then. The sweeps go on past it until one of those ends."""

    def see(self, jobs: Iterable[tuple[Submission, Object]]) -> None:
        """Takes in the jobs of all unfinished runs."""
        waited = {each.uid for each in self._places if each.waits}
        self._places = self._asked([_place(*each) for each in jobs if _queue(each[1]) and not ending_of(each[1])])
        earlier, self._unhelped = self._unhelped, {}
        for place in (each for each in self._places if each.waits):
            holders = [each for each in self._places if each.queue == place.queue and not each.waits]
            uids, known = {each.uid for each in holders}, earlier.get(place.uid)
            in_way = [e for e in holders if e.is_swept and e.record != place.record and e.priority <= place.priority]
            if known and known[1] <= uids and all(each.uid in known[1] or each.since > known[0] for each in in_way):
                self._unhelped[place.uid] = known
            elif not in_way or (place.uid not in waited and all(each.since > place.since for each in in_way)):
                self._unhelped[place.uid] = time.time(), uids

    def allows(self, submission: Submission, index: int, job: Object) -> bool:
        """Tells whether a run may now join its job's queue. Kueue gives a job that names none the queue `default`."""
        if not submission.made or index in submission.resumed:
            return True
        line = [each for each in self._places if each.waits and each.queue == (_queue(job) or "default")]
        others = [each for each in line if each.record != submission.name]
        peers = [each for each in others if each.priority >= _priority(job)]
        last_turn = max(each.at for each in submission.made.values())
        if any(self._needs_room(each) and (not each.is_swept or each.since < last_turn) for each in peers):
            return False
        # All of its runs must be in line if they are all to go before those of a lower priority.
        return len(others) == len(line) or (bool(others) and not peers)

    def follow(self, submission: Submission, index: int, job: Object) -> None:
        """Notes a job that has just been made. It waits a moment for Kueue, so that a free quota fills quickly."""
        if not _queue(job):
            return
        deadline = time.monotonic() + _ANSWER_SECONDS * bool(submission.about.sweep and submission.due())
        places = [_place(submission, job)]
        while places[0].waits and time.monotonic() < deadline:
            time.sleep(_ASK_EVERY)
            places = self._asked([_place(submission, submission.job(index) or job)])
        self._places += places

    def _needs_room(self, place: _Place) -> bool:
        found = self._unhelped.get(place.uid)
        return not found or time.time() - found[0] < _SETTLE_SECONDS

    def _asked(self, places: list[_Place]) -> list[_Place]:
        """Asks Kueue about the suspended jobs. One that has its quota may still wait for its nodes to be granted."""
        uids, reserved = [each.uid for each in places if each.waits], set[str]()
        path = f"/apis/kueue.x-k8s.io/v1beta2/namespaces/{self._namespace}/workloads"
        with contextlib.suppress(Exception):  # with no answer each counts as waiting, and the keeper goes on
            for start in range(0, len(uids), 100):
                found = self._api.call("GET", path, labelSelector=f"{_JOB_UID} in ({','.join(uids[start:][:100])})")
                taken = (each for each in found["items"] if true_condition(each, "QuotaReserved"))
                reserved |= {each["metadata"]["labels"][_JOB_UID] for each in taken}
        return [replace(each, waits=False) if each.uid in reserved else each for each in places]


def _place(submission: Submission, job: Object) -> _Place:
    is_swept, waits = len(submission.runs) > 1, bool(job["spec"].get("suspend"))
    return _Place(job["metadata"]["uid"], submission.name, is_swept, _queue(job), _priority(job), created(job), waits)


def _queue(job: Object) -> str:
    return str((job["metadata"].get("labels") or {}).get(QUEUE, "")) if job else ""


def _priority(job: Object) -> int:
    """Returns a job's priority, which is in the name of its class."""
    found = re.search(r"\.(minus-)?([0-9]{1,10})$", str(job["metadata"]["labels"].get(_PRIORITY, "")))
    return int(found[2]) * (-1 if found[1] else 1) if found else 0
