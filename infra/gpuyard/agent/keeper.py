"""Looks after a namespace's runs, so that no laptop has to, and deletes its own Job when there are none.

It starts each run of a sweep in its turn, saves logs before their node goes, records how runs end, and clears out old
records. All that it knows is in the records, so it can be killed at any time.
"""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING

from gpuyard.agent.api import STACK, WORKLOAD, InCluster, created, ending_of, is_active, listed, path_of, unless
from gpuyard.agent.record import PART, STATE, SUBMISSION, Clock, Closing
from gpuyard.agent.submission import Submission, advanced, code_name, of_runs, readable

if TYPE_CHECKING:
    from gpuyard.agent.api import Api, Object

LINGER = 30
"""Seconds that it stays after its last work, or after a client has said that more is coming."""
DAY = 86400
RECORD_DAYS, MOST_RECORDS, MOST_LOG_BYTES = 30, 2000, 250_000_000
_LEAVING = 300
"""Seconds for which the pods of a run that has ended keep its place in a sweep."""
_SAVE_EVERY = 600
"""Seconds between copies of a running pod's log, in case its node is lost."""
_TRIES = 5


class Keeper:
    def __init__(self, api: Api, namespace: str, stack: str) -> None:
        self._api, self._namespace, self._ours = api, namespace, f"{STACK}={stack}"
        self._named: set[str] = set()
        """The garbled records that it has reported."""
        self._saved: dict[str, dict[str, Object]] = defaultdict(dict)
        """By submission and pod: when its log was last saved, the size of that, and the tries since the pod ended."""

    def step(self) -> bool:
        """Moves every open submission on, and tells whether any is worth staying for."""
        submissions, now = self._records(f"{STATE}=open"), time.time()
        watched = {each.name: _watched(each, now) for each in submissions}
        keys = [each.key(index) for each in submissions for index in watched[each.name]]
        jobs, pods = dict[tuple[str, str], "Object"](), defaultdict(list)
        for kind in {each.about.kind for each in submissions} if keys else ():
            jobs |= {(kind, each["metadata"]["name"]): each for each in self._list(kind, of_runs(keys))}
        for pod in self._list("Pod", of_runs(keys)) if keys else ():
            pods[pod["metadata"]["labels"][WORKLOAD]].append(pod)
        for each in submissions:
            try:
                self._keep(each, watched[each.name], jobs, pods)
            except Exception as error:  # it must not hold up the others
                print(f"{each.name}: {error!r}")
        return not all(map(_is_blocked, submissions))

    def tidy(self, patience: float) -> None:
        """Deletes old records, logs and RayJobs, and code that no submit has claimed within `patience` seconds."""
        now, log_bytes = time.time(), 0
        records = sorted(self._records(), key=lambda each: -created(each.record))
        closed = [(each, each.closing) for each in records if each.closing]
        # The newest record of a job from `up` is what keeps a stopped one stopped.
        latest = {each.about.workload: each for each in reversed(records) if each.is_from_up}.values()
        for place, (each, closing) in enumerate(closed):
            log_bytes += closing.log_bytes
            if (place >= MOST_RECORDS or now - closing.at > RECORD_DAYS * DAY) and each not in latest:
                self._delete(each.record)
            elif log_bytes > MOST_LOG_BYTES and closing.log_bytes:
                logs = f"{SUBMISSION}={each.name},{PART}=log"
                self._api.call("DELETE", path_of("ConfigMap", self._namespace), None, labelSelector=logs)
                each.note({"closed.0": replace(closing, log_bytes=0)})
        in_use = {each.name for each in records if not each.closing}
        recent = in_use | {each.name for each, closing in closed if now - closing.at < DAY}
        lasting = any(each.about.kind == "RayJob" for each in records)  # a Job has a time to live of its own
        for job in self._list("RayJob", SUBMISSION) if lasting else []:
            if job["metadata"]["labels"][SUBMISSION] not in recent and ending_of(job):
                self._delete(job)
        for code in self._list("ConfigMap", f"{PART}=code"):
            if code["metadata"]["labels"][SUBMISSION] not in in_use and now - created(code) > patience:
                self._delete(code)

    def _keep(
        self,
        submission: Submission,
        watched: list[int],
        jobs: dict[tuple[str, str], Object],
        pods: dict[str, list[Object]],
    ) -> None:
        leaving = 0
        for index in watched:
            job, labelled = jobs.get((submission.about.kind, submission.job_name(index))), pods[submission.key(index)]
            if index not in submission.ends:
                _observe(submission, index, job or submission.job(index), labelled)
            unsaved = [pod for pod in submission.own(labelled) if not self._save(submission, pod)]
            if ended := submission.ends.get(index):
                if ended.phase == "stopped" and job and submission.is_its(job) and not ending_of(job):
                    submission.remove(index)
                leaving += bool(unsaved)
        for index in submission.due(leaving):
            submission.start(index)
        if not submission.unfinished() and not leaving:
            unless(404, self._api, "DELETE", path_of("ConfigMap", self._namespace, code_name(submission.name)))
            closing = Closing(int(time.time()), sum(each["bytes"] for each in self._saved[submission.name].values()))
            submission.note({"closed.0": closing}, metadata={"labels": {STATE: "closed"}}, binaryData={"objects": None})
            del self._saved[submission.name]

    def _save(self, submission: Submission, pod: Object) -> bool:
        """Saves a pod's log if that is due, and tells whether there is no more to save."""
        new = {"at": time.time(), "bytes": 0, "tries": 0}
        saved, live = self._saved[submission.name].setdefault(pod["metadata"]["uid"], new), is_active(pod)
        due = "deletionTimestamp" in pod["metadata"] or time.time() - saved["at"] > _SAVE_EVERY
        if (pod["status"]["phase"] == "Running" and due) or (not live and saved["tries"] < _TRIES):
            saved |= {"at": time.time(), "tries": saved["tries"] + (not live)}
            try:
                saved["bytes"] = submission.save_log(pod) or saved["bytes"]
                saved["tries"] = 0 if live else _TRIES
            except Exception as error:  # its node may have gone, or its container never started
                print(f"{pod['metadata']['name']}: {error!r}")
        return bool(saved["tries"] >= _TRIES)

    def _records(self, *selectors: str) -> list[Submission]:
        garbled: dict[str, str] = {}
        found = list(readable(self._api, self._list("ConfigMap", ",".join([f"{PART}=record", *selectors])), garbled))
        for name in garbled.keys() - self._named:
            self._named.add(name)
            print(f"{name} is skipped: {garbled[name]}")
        return found

    def _list(self, kind: str, selector: str) -> list[Object]:
        return listed(self._api, kind, self._namespace, f"{self._ours},{selector}")

    def _delete(self, item: Object) -> None:
        path = path_of(item["kind"], self._namespace, item["metadata"]["name"])
        unless(404, self._api, "DELETE", path, {"propagationPolicy": "Background"})


def _watched(submission: Submission, now: float) -> list[int]:
    """Returns the runs that have started, and have not ended long ago."""
    started = (index for index in range(len(submission.runs)) if index in submission.made)
    return [index for index in started if index not in submission.ends or now - submission.ends[index].at < _LEAVING]


def _is_blocked(submission: Submission) -> bool:
    """Tells whether a job from `up` waits for one that failed or is gone. Only an update can change that."""
    awaited = submission.awaited().values() if submission.is_from_up and submission.unfinished() else ()
    return any(not each or (each["kind"] != "Deployment" and ending_of(each)) for each in awaited)


def _observe(submission: Submission, index: int, job: Object, pods: list[Object]) -> None:
    """Records a run's end, or else its clock. It never writes over a `stop` that came meanwhile."""
    as_read, clock = {"resourceVersion": submission.version}, submission.clocks.get(index, Clock())
    if job and not submission.is_its(job):
        own = submission.own(pods, before=created(job))
        submission.end({index: own}, "stopped", "an update started it again", at=created(job), metadata=as_read)
    elif ending := ending_of(job) if job else ("stopped", "it was deleted"):
        submission.end({index: submission.own(pods)}, *ending, metadata=as_read)
    elif (later := advanced(clock, submission.own(pods), int(time.time()))) != clock:
        submission.note({f"clock.{index}": later}, metadata=as_read)


def main(namespace: str, name: str, stack: str) -> None:
    api, own = InCluster(), path_of("Job", namespace, name)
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
