"""The copies of pods' logs: in the cluster, or moved from there to the stack's bucket."""

import base64
import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from gpuyard.access.fanout.member import UNREACHED, LogLine, Member, Result
from gpuyard.access.pods import timed
from gpuyard.agent.api import STACK, WORKLOAD, annotations_of
from gpuyard.agent.archive import ARCHIVED, folder_name, log_name
from gpuyard.agent.ledger import load
from gpuyard.agent.record import PART, SUBMISSION, read
from gpuyard.agent.saved_logs import Copy, copy_in
from gpuyard.agent.submission import Submission, of_runs, record_name, unpacked
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import decode
from gpuyard.clients.kube import Kube, label
from gpuyard.runs.history import History, PastRun, bucket_shelf, reading

if TYPE_CHECKING:
    from gpuyard.agent.shelves import Readable


class SavedLog:
    """The copy of one pod's log, as a member of its run. `content` returns it, packed."""

    address = ""

    def __init__(self, copy: Copy, prefix: str, content: Callable[[], str]) -> None:
        self.copy, self._content, self.name = copy, content, prefix + copy.rank

    def run(self, argv: Sequence[str], timeout: float | None) -> Result:
        return Result(UNREACHED, "its pod has gone\n")

    def lines(self, follow: bool, tail: int | None) -> Iterator[LogLine]:
        try:
            lines, last = decode(unpacked(self._content())).split("\n"), ""
        except (GpuyardError, ValueError, zlib.error) as error:
            yield LogLine("", self.name, f"gpuyard: the saved log cannot be read. {' '.join(str(error).split())}")
            return
        if self.copy.cut and (tail is None or tail > len(lines)):
            yield LogLine("", self.name, "gpuyard: only the end of this log was saved")
        for line in lines[max(len(lines) - tail, 0) if tail is not None else 0 :]:
            yield (found := timed(line, self.name, last))
            last = found.time


def prefixes_of(submission: Submission, indexes: Sequence[int]) -> dict[str, str]:
    """Returns, by workload label, what the names of each run's logs start with."""
    return {submission.key(index): f"{submission.runs[index]}/" * (len(indexes) > 1) for index in indexes}


def saved_logs(kube: Kube, submission: Submission, prefixes: dict[str, str]) -> Iterator[SavedLog]:
    """Yields the copies in the cluster, and then those that have moved. In this order, none is missed as it moves."""
    namespace, selector = submission.namespace, f"{PART}=log,{SUBMISSION}={submission.name},{of_runs(prefixes)}"
    for stored in kube.list("configmaps", namespace, labelSelector=selector):
        if copy := copy_in(stored):
            prefix = prefixes.get(label(stored, WORKLOAD) or "", "")
            yield SavedLog(copy, prefix, partial(str, stored["binaryData"]["log"]))
    record = kube.get("configmaps", record_name(submission.name), namespace) or submission.record
    if ARCHIVED not in annotations_of(record):
        return
    try:
        with reading():
            shelf = bucket_shelf(label(record, STACK) or "", kube.sign_in)
            folder = load(shelf, folder_name(namespace, submission.name))
            yield from _shelved(shelf, PastRun(namespace, submission.name, folder), prefixes) if folder else ()
    except GpuyardError as error:  # the pods may still have their own
        yield SavedLog(Copy("history", "", cut=False, final=True), "", partial(_raise, error))


def past_logs(history: History, name: str) -> list[Member]:
    """Returns the logs that the bucket has of a run, a sweep or a job from `up`."""
    if not (past := history.find(name)):
        return []
    submission = past.submission
    indexes = [index for index, run in enumerate(submission.runs) if name in (run, past.name) or submission.is_from_up]
    with reading():
        return list(_shelved(history.shelf, past, prefixes_of(submission, indexes)))


def _shelved(shelf: "Readable", past: PastRun, prefixes: dict[str, str]) -> Iterator[SavedLog]:
    def content(pod: str) -> str:
        return base64.b64encode(shelf.get(log_name(past.namespace, past.name, pod)) or b"").decode()

    for about in past.folder["logs"].values():
        if about["key"] in prefixes:
            copy = read(Copy, json.dumps(about))
            yield SavedLog(copy, prefixes[about["key"]], partial(content, copy.pod))


def _raise(error: GpuyardError) -> str:
    raise error
