"""Looks after a namespace's submitted runs, so that no laptop has to, and deletes its own Job when there are none.

It starts each run of a sweep in its turn, saves logs before their node goes, records how runs end, and clears out old
records. All that it knows is in the records, so it can be killed at any time.
"""

from __future__ import annotations

import json
import os
import ssl
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpuyard.agent import submission as runs

Object = dict[str, Any]

LINGER = 30
"""Seconds that it stays after its last work, or after a client has said that more is coming."""
DAY = 86400
RECORD_DAYS, MOST_RECORDS, MOST_LOG_BYTES = 30, 2000, 250_000_000
_LEAVING = 300
"""Seconds for which the pods of a run that has ended keep its place in a sweep."""
_SAVE_EVERY = 600
"""Seconds between copies of a running pod's log, in case its node is lost."""
_TRIES = 5


class Refused(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"The cluster answered {status}: {text}")
        self.status = status


class InCluster:
    """The API server, as a pod reaches it."""

    def __init__(self) -> None:
        self._folder = Path(os.environ.get("GPUYARD_ACCOUNT", "/var/run/secrets/kubernetes.io/serviceaccount"))
        host, port = (os.environ[f"KUBERNETES_SERVICE_{part}"] for part in ("HOST", "PORT"))
        self._root = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        context = ssl.create_default_context(cafile=self._folder / "ca.crt")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13 refuses the certificates of older clusters
        handlers = urllib.request.HTTPSHandler(context=context), urllib.request.ProxyHandler({})
        self._opener = urllib.request.build_opener(*handlers)

    def call(self, method: str, path: str, body: Object | None = None, **query: str) -> Object:
        return dict(json.loads(self._send(method, path, body, query)))

    def lines(self, path: str, **query: str) -> Iterator[bytes]:
        return filter(None, self._send("GET", path, None, query).split(b"\n"))

    def _send(self, method: str, path: str, body: Object | None, query: dict[str, str]) -> bytes:
        headers = {
            "Authorization": f"Bearer {(self._folder / 'token').read_text()}",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        address, data = f"{self._root}{path}?{urllib.parse.urlencode(query)}", body and json.dumps(body).encode()
        try:
            with self._opener.open(
                urllib.request.Request(address, data or None, headers, method=method), None, 30
            ) as got:
                return bytes(got.read())
        except urllib.error.HTTPError as error:
            text = error.read().decode("utf-8", "replace")
            raise Refused(error.code, json.loads(text).get("message", text) if text[:1] == "{" else text) from None


class Keeper:
    def __init__(self, api: runs.Api, namespace: str, stack: str) -> None:
        self._api, self._namespace, self._ours = api, namespace, f"gpuyard.io/stack={stack}"
        self._saved: dict[str, dict[str, Object]] = defaultdict(dict)
        """By submission and pod: when its log was last saved, the size of that, and the tries since the pod ended."""

    def step(self) -> bool:
        """Moves every open submission on, and tells whether there is one."""
        submissions, now = list(self._records(f"{runs.STATE}=open")), time.time()
        watched = {each.name: _watched(each, now) for each in submissions}
        names = [each.runs[index] for each in submissions for index in watched[each.name]]
        jobs, pods = dict[str, Object](), defaultdict(list)
        for kind in {each.about["kind"] for each in submissions} if names else ():
            jobs |= {each["metadata"]["name"]: each for each in self._list(kind, runs.of_runs(names))}
        for pod in self._list("Pod", runs.of_runs(names)) if names else ():
            pods[pod["metadata"]["labels"][runs.WORKLOAD]].append(pod)
        for each in submissions:
            try:
                self._keep(each, watched[each.name], jobs, pods)
            except Exception as error:  # it must not hold up the others
                print(f"{each.name}: {error!r}")
        return bool(submissions)

    def tidy(self, patience: float) -> None:
        """Deletes old records, logs and RayJobs, and code that no submit has claimed within `patience` seconds."""
        now, log_bytes = time.time(), 0
        records = sorted(self._records(), key=lambda each: _age(each.record))
        closed = [(each, each.noted("closed", 0)) for each in records if each.noted("closed", 0)]
        for place, (each, closing) in enumerate(closed):
            log_bytes += closing["logBytes"]
            if place >= MOST_RECORDS or now - closing["at"] > RECORD_DAYS * DAY:
                self._delete(each.record)
            elif log_bytes > MOST_LOG_BYTES and closing["logBytes"]:
                logs = f"{runs.SUBMISSION}={each.name},{runs.PART}=log"
                self._api.call("DELETE", runs.path_of("ConfigMap", self._namespace), None, labelSelector=logs)
                each.note({"closed.0": closing | {"logBytes": 0}})
        in_use = {each.name for each in records} - {each.name for each, _ in closed}
        recent = in_use | {each.name for each, closing in closed if now - closing["at"] < DAY}
        ray = any(each.about["kind"] == "RayJob" for each in records)  # a Job has a time to live of its own
        for job in self._list("RayJob", runs.SUBMISSION) if ray else []:
            if job["metadata"]["labels"][runs.SUBMISSION] not in recent and runs.ending_of(job):
                self._delete(job)
        for code in self._list("ConfigMap", f"{runs.PART}=code"):
            if code["metadata"]["labels"][runs.SUBMISSION] not in in_use and _age(code) > patience:
                self._delete(code)

    def _keep(
        self, submission: runs.Submission, watched: list[int], jobs: dict[str, Object], pods: dict[str, list[Object]]
    ) -> None:
        leaving = 0
        for index in watched:
            name = submission.runs[index]
            unsaved = [pod for pod in pods[name] if not self._save(submission, pod)]
            if not submission.noted("end", index):
                _observe(submission, index, jobs.get(name), pods[name])
            if ended := submission.noted("end", index):
                if ended["phase"] == "stopped" and name in jobs:
                    submission.remove(index)
                leaving += bool(unsaved)
        for index in submission.due(leaving):
            submission.start(index)
        if not submission.unfinished() and not leaving:
            runs.unless(
                404, self._api, "DELETE", runs.path_of("ConfigMap", self._namespace, runs.code_name(submission.name))
            )
            size = sum(each["bytes"] for each in self._saved[submission.name].values())
            closing = {"closed.0": {"at": int(time.time()), "logBytes": size}}
            submission.note(closing, metadata={"labels": {runs.STATE: "closed"}}, binaryData={"objects": None})
            del self._saved[submission.name]

    def _save(self, submission: runs.Submission, pod: Object) -> bool:
        """Saves a pod's log if that is due, and tells whether there is no more to save."""
        new = {"at": time.time(), "bytes": 0, "tries": 0}
        saved, live = self._saved[submission.name].setdefault(pod["metadata"]["uid"], new), runs.is_active(pod)
        due = "deletionTimestamp" in pod["metadata"] or time.time() - saved["at"] > _SAVE_EVERY
        if (pod["status"]["phase"] == "Running" and due) or (not live and saved["tries"] < _TRIES):
            saved |= {"at": time.time(), "tries": saved["tries"] + (not live)}
            try:
                saved["bytes"] = submission.save_log(pod) or saved["bytes"]
                saved["tries"] = 0 if live else _TRIES
            except Exception as error:  # its node may have gone, or its container never started
                print(f"{pod['metadata']['name']}: {error!r}")
        return bool(saved["tries"] >= _TRIES)

    def _records(self, *selectors: str) -> Iterator[runs.Submission]:
        for record in self._list("ConfigMap", ",".join([f"{runs.PART}=record", *selectors])):
            try:
                yield runs.Submission(self._api, record)
            except (KeyError, TypeError, ValueError) as error:
                print(f"{record['metadata']['name']} cannot be read: {error!r}")

    def _list(self, kind: str, selector: str) -> list[Object]:
        return runs.listed(self._api, kind, self._namespace, f"{self._ours},{selector}")

    def _delete(self, item: Object) -> None:
        path = runs.path_of(item["kind"], self._namespace, item["metadata"]["name"])
        runs.unless(404, self._api, "DELETE", path, {"propagationPolicy": "Background"})


def _watched(submission: runs.Submission, now: float) -> list[int]:
    """Returns the runs that have started, and have not ended long ago."""
    started = (index for index in range(len(submission.runs)) if submission.noted("made", index))
    return [index for index in started if now - submission.noted("end", index).get("at", now) < _LEAVING]


def _observe(submission: runs.Submission, index: int, job: Object | None, pods: list[Object]) -> None:
    """Records a run's end, or else its clock. It never writes over a `stop` that came meanwhile."""
    as_read = {"resourceVersion": submission.record["metadata"]["resourceVersion"]}
    clock = submission.noted("clock", index)
    if ending := runs.ending_of(job) if job else None if submission.job(index) else ("stopped", "it was deleted"):
        submission.end({index: pods}, *ending, metadata=as_read)
    elif (later := runs.advanced(clock, pods, int(time.time()))) != clock:
        submission.note({f"clock.{index}": later}, metadata=as_read)


def _age(item: Object) -> float:
    return time.time() - runs.epoch(item["metadata"]["creationTimestamp"])


def main(namespace: str, name: str, stack: str) -> None:
    api, own = InCluster(), runs.path_of("Job", namespace, name)
    keeper, wanted, version, tidied = Keeper(api, namespace, stack), 0.0, None, time.time()
    while True:
        try:
            # A client edits this Job before it submits. So the deletion fails if a submit has begun since this read.
            seen = api.call("GET", own)["metadata"]["resourceVersion"]
            if keeper.step() or seen != version:
                wanted, version = time.time(), seen
            if time.time() - wanted > LINGER:
                keeper.tidy(patience=LINGER / 2)
                api.call("DELETE", own, {"preconditions": {"resourceVersion": seen}, "propagationPolicy": "Background"})
                return
            if time.time() - tidied > 3600:
                tidied = time.time()
                keeper.tidy(patience=3600)
        except Exception as error:  # the cluster may be out for a while
            print(repr(error))
        time.sleep(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
