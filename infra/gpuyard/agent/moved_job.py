"""A run's job on another entry of its `pool`, and the note of that in its record."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from gpuyard.agent.api import annotations_of
from gpuyard.agent.entries import Entry, entries_of, job_of, place_of
from gpuyard.agent.record import Clock
from gpuyard.agent.submission import Submission, advanced

if TYPE_CHECKING:
    from gpuyard.agent.api import Object

_KUEUE, _REQUEST, _RUN = "kueue.x-k8s.io/", "provreq.kueue.x-k8s.io/", "gpuyard.io/run"
EXPIRES, ZONES = f"{_REQUEST}ValidUntilSeconds", f"{_REQUEST}capacitySearchStrategy"
"""The annotations that Kueue makes parameters of its request for a job's nodes."""


def moved(submission: Submission, index: int, job: Object, to: Entry, one_zone: bool) -> Object:
    """Returns a job as it would be on an entry. It keeps all of its metadata but what tells Kueue where it runs."""
    entries = entries_of(submission, index)
    assert entries
    new, old = job_of(submission, index, entries.each.index(to)), job["metadata"]
    # An update leaves a job its hash, by which its Service finds the pods.
    planned, kept = (json.dumps(annotations_of(each).get(_RUN)) for each in (new, job))
    labels = {key: text for key, text in old["labels"].items() if not key.startswith(_KUEUE)}
    labels |= {key: text for key, text in new["metadata"].get("labels", {}).items() if key.startswith(_KUEUE)}
    annotations = {key: text for key, text in annotations_of(job).items() if key not in (EXPIRES, ZONES)}
    annotations |= {key: text for key, text in annotations_of(new).items() if key.startswith(_REQUEST)}
    if one_zone:
        annotations.pop(ZONES, None)
    spec = json.loads(json.dumps(new["spec"]).replace(planned, kept))
    return {"kind": job["kind"], "metadata": old | {"labels": labels, "annotations": annotations}, "spec": spec}


def note_place(submission: Submission, index: int, to: Entry, now: int) -> None:
    """Closes the account of the entry that a run has left. It fails if a `stop` or an update has come meanwhile."""
    clock = advanced(submission.clocks.get(index, Clock()), [], now, over=True)
    parts: Object = {f"place.{index}": place_of(submission, index).then(to, clock.seconds)}
    parts |= {f"clock.{index}": clock} if index in submission.clocks else {}
    submission.note(parts, metadata={"resourceVersion": submission.version})
