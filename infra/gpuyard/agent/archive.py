"""Copies a namespace's records, attempts and saved logs to the bucket, and takes the logs out of the cluster.

What is there stays: deleting a record or a log in the cluster deletes no copy, and a finished log is never replaced.
"""

from __future__ import annotations

import base64
import contextlib
from typing import TYPE_CHECKING

from gpuyard.agent.api import STACK, WORKLOAD, path_of, unless
from gpuyard.agent.changes import DELETED, PRESENT, Changes
from gpuyard.agent.ledger import load, store
from gpuyard.agent.record import JOB, PART, RUN_NAME, SUBMISSION
from gpuyard.agent.saved_logs import copy_in
from gpuyard.agent.submission import Submission, readable, record_name

if TYPE_CHECKING:
    from gpuyard.agent.api import Api, Object
    from gpuyard.agent.shelves import Shelf

ARCHIVED = "gpuyard.io/archived"
"""The annotation of a record that has logs in the bucket."""
_MOST_PARTS = 20_000
"""The logs, and the runs with attempts, that are kept for one record."""


def folder_name(namespace: str, submission: str) -> str:
    """Returns the name of the object that has a record, its attempts, and the list of its logs."""
    return f"{namespace}/runs/{submission}/record"


def log_name(namespace: str, submission: str, pod: str) -> str:
    return f"{namespace}/runs/{submission}/{pod}"


def latest_name(namespace: str, job: str) -> str:
    """Returns the name of the object that names the newest run of a job from `up`."""
    return f"{namespace}/jobs/{job}"


class Archivist:
    def __init__(self, api: Api, shelf: Shelf, stack: str, namespace: str) -> None:
        self._api, self._shelf, self._stack, self._namespace = api, shelf, stack, namespace
        self._maps = Changes(api, "ConfigMap", namespace, f"{PART} in (record,log,attempts)", 20)
        self._touched: dict[str, set[str]] = {}
        """The submissions that have changed, each with the names of its attempts and logs that have."""
        self._copied: dict[str, dict[str, tuple[str, bool]]] = {}
        """By submission and name: the version of each log that is in both places, and whether it is finished."""

    def step(self) -> None:
        for what, item in self._maps.poll():
            about = item.get("metadata", {})
            name = about.get("labels", {}).get(SUBMISSION, "")
            if what == DELETED:
                self._copied.get(name, {}).pop(about["name"], None)
            elif what == PRESENT and RUN_NAME.fullmatch(name):
                self._touched.setdefault(name, set()).update({about["name"]} - {record_name(name)})
        failure = None
        for name in list(self._touched):
            try:
                self._copy(name, self._touched[name])
            except OSError as error:  # it is tried again, and must not hold up the others
                failure = error
                continue
            except Exception as error:
                print(f"{name} is skipped: {error!r}")
            del self._touched[name]
        if failure:
            raise failure

    def _copy(self, name: str, parts: set[str]) -> None:
        """Brings a submission's copy up to date. `parts` names the ConfigMaps of it that have changed."""
        submission = next(readable(self._api, filter(None, [self._get(record_name(name))])), None)
        if not submission or submission.record["metadata"].get("labels", {}).get(STACK) != self._stack:
            return
        about, place = submission.record["metadata"], folder_name(self._namespace, name)
        before = load(self._shelf, place) or {"uid": about["uid"], "record": None, "attempts": {}, "logs": {}}
        if before["uid"] != about["uid"]:  # someone has made another record under an old name
            return
        data = {key: text for key, text in submission.record["data"].items() if not key.startswith("clock.")}
        record = {"metadata": {key: about[key] for key in ("name", "namespace", "labels")}, "data": data}
        folder = before | {"record": record, "attempts": dict(before["attempts"]), "logs": dict(before["logs"])}
        copied = dict(self._copied.get(name, {}))
        for part in filter(None, map(self._get, sorted(parts))):
            key, text = part["metadata"]["name"], part.get("data", {}).get("history")
            if text and len(folder["attempts"]) < _MOST_PARTS:
                folder["attempts"][key] = text
            elif (copy := copy_in(part)) and len(folder["logs"]) < _MOST_PARTS:
                if not folder["logs"].get(copy.pod, {}).get("final"):
                    content = base64.b64decode(part["binaryData"]["log"])
                    self._shelf.put(log_name(self._namespace, name, copy.pod), content)
                    folder["logs"][copy.pod] = vars(copy) | {"key": part["metadata"]["labels"].get(WORKLOAD, "")}
                copied[key] = part["metadata"]["resourceVersion"], copy.final
        if not before["record"] and submission.is_from_up:
            self._note_latest(submission)
        if folder != before:
            store(self._shelf, place, folder)
        self._copied[name] = copied
        if folder["logs"] and ARCHIVED not in about.get("annotations", {}):
            marked = {"metadata": {"annotations": {ARCHIVED: "true"}}}
            unless(404, self._api, "PATCH", self._path(record_name(name)), marked)
        self._clear(name, bool(submission.closing))

    def _note_latest(self, submission: Submission) -> None:
        place = latest_name(self._namespace, submission.record["metadata"]["labels"].get(JOB, ""))
        latest = [submission.about.submitted, submission.name]
        store(self._shelf, place, max(latest, load(self._shelf, place) or latest))

    def _clear(self, name: str, is_closed: bool) -> None:
        """Deletes the logs that will not grow. The keeper of runs adds to the others."""
        for key, (version, is_final) in list(self._copied[name].items()):
            if is_final or is_closed:
                with contextlib.suppress(OSError):  # if it has changed, it comes again
                    self._api.call("DELETE", self._path(key), {"preconditions": {"resourceVersion": version}})
                del self._copied[name][key]
        if not self._copied[name]:
            del self._copied[name]

    def _get(self, name: str) -> Object:
        return unless(404, self._api, "GET", self._path(name))

    def _path(self, name: str) -> str:
        return path_of("ConfigMap", self._namespace, name)
