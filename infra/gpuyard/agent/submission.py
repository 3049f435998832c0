"""The record of one `gpuyard submit`, and the steps that start and end its runs. Client and keeper both use this.

The record is one ConfigMap. It holds the objects of its runs, so making it is the one write that submits them all.
Every later step can be taken twice, by either side, with no harm.
"""

from __future__ import annotations

import base64
import calendar
import json
import math
import re
import secrets
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

Object = dict[str, Any]

RECORD_FORMAT = 1
SUBMISSION, PART, STATE = "gpuyard.io/submission", "gpuyard.io/part", "gpuyard.io/state"
WORKLOAD, ROLE = "gpuyard.io/workload", "gpuyard.io/role"
RANK = "batch.kubernetes.io/job-completion-index"
ROOTS = {"Job": "/apis/batch/v1", "RayJob": "/apis/ray.io/v1"}
AWAITED = {**ROOTS, "Deployment": "/apis/apps/v1"}
LOG_BYTES, SWEEP_LOG_BYTES, LEAST_LOG_BYTES = 900_000, 100_000_000, 16_000
"""How much compressed log is saved: for one run, for a whole sweep, and at the least for one pod."""


class Api(Protocol):
    """The API server. A refusal is an exception that has a `status`."""

    def call(self, method: str, path: str, body: Object | None = None, **query: str) -> Object: ...

    def lines(self, path: str, **query: str) -> Iterator[bytes]: ...


def unless(status: int, api: Api, method: str, path: str, body: Object | None = None, **query: str) -> Object:
    """Makes a request, and returns an empty object if it is refused with this status."""
    try:
        return api.call(method, path, body, **query)
    except Exception as error:
        if getattr(error, "status", None) != status:
            raise
        return {}


def path_of(kind: str, namespace: str, name: str = "") -> str:
    return f"{AWAITED.get(kind, '/api/v1')}/namespaces/{namespace}/{kind.lower()}s/{name}".rstrip("/")


def listed(api: Api, kind: str, namespace: str, selector: str) -> list[Object]:
    found = unless(404, api, "GET", path_of(kind, namespace), labelSelector=selector)
    return [each | {"kind": kind} for each in found.get("items") or []]


def of_runs(names: Iterable[str]) -> str:
    """Returns a selector for the objects of these runs. For many runs, it selects those of all."""
    few = list(names)
    return f"{WORKLOAD} in ({','.join(few)})" if len(few) <= 100 else SUBMISSION


def owned_by(*owners: Object) -> list[Object]:
    """Returns the references by which Kubernetes deletes an object once all of its owners have gone."""
    return [
        {"apiVersion": each["apiVersion"], "kind": each["kind"], **{k: each["metadata"][k] for k in ("name", "uid")}}
        for each in owners
    ]


def packed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def unpacked(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def epoch(stamp: str) -> int:
    return calendar.timegm((*map(int, re.findall(r"\d+", stamp)[:6]), 0, 0, 0))


def record_name(name: str) -> str:
    return f"gpuyard-run-{name}"


def code_name(name: str) -> str:
    return f"gpuyard-code-{name}"


def stand_ins(name: str, variables: int) -> list[str]:
    """Returns what the record's objects have in place of a sweep's run name, and of each of its values."""
    return [f"{name}-nnn", *(f"<{name}:{index}>" for index in range(variables))]


def is_active(pod: Object) -> bool:
    return pod["status"]["phase"] in ("Pending", "Running")


def ending_of(job: Object) -> tuple[str, str] | None:
    """Returns the phase in which a Job or a RayJob ended, with the reason, or None if it has not."""
    status = job.get("status", {})
    for each in status.get("conditions") or [] if job["kind"] == "Job" else []:
        if each["type"] in ("Complete", "Failed") and each["status"] == "True":
            return ("failed", each.get("reason", "")) if each["type"] == "Failed" else ("succeeded", "")
    if status.get("jobDeploymentStatus") in ("Complete", "Failed", "ValidationFailed"):
        succeeded = status.get("jobStatus") == "SUCCEEDED"
        return ("succeeded", "") if succeeded else ("failed", status.get("reason") or status.get("jobStatus", ""))
    return None


def span_of(pod: Object) -> tuple[int, int | None]:
    """Returns from when and until when a pod that has started held its node. The end is None while it still does."""
    states = (each["state"].get("terminated", {}) for each in pod["status"].get("containerStatuses", []))
    ends = [epoch(each["finishedAt"]) for each in states if each.get("finishedAt")]
    start = epoch(pod["status"]["startTime"])
    return start, None if is_active(pod) else max(ends, default=start)


def is_done_or_ready(item: Object) -> bool:
    if item["kind"] != "Deployment":
        return ending_of(item) == ("succeeded", "")
    return bool(item.get("status", {}).get("availableReplicas", 0) >= item["spec"]["replicas"])


def advanced(clock: Object, pods: list[Object], now: int, over: bool = False) -> Object:
    """Returns a run's clock, moved on by what its pods show. It counts the time in which any of them holds a node.

    `seconds` have been counted, up to `until`. `since` is set while the clock runs.
    """
    until, spans = clock.get("until", 0), []
    for pod in (each for each in pods if each["status"].get("startTime")):
        start, end = span_of(pod)
        if end is None or end > until:
            spans.append((max(start, until), end))
    if not (since := clock.get("since") or min((start for start, _ in spans), default=None)):
        return clock
    clock = {"started": since, "seconds": 0, **clock, "since": since}
    if not over and any(end is None for _, end in spans):
        return clock
    end = max(since, *(end or now for _, end in spans or [(0, now)]))
    return clock | {"since": None, "until": end, "seconds": clock["seconds"] + end - since}


class Submission:
    """One record. Under `made.N`, `clock.N` and `end.N` it says how far its run N has come."""

    def __init__(self, api: Api, record: Object) -> None:
        self.api = api
        self.record: Object = record | {"apiVersion": "v1", "kind": "ConfigMap"}
        self.about: Object = json.loads(record["data"]["about"])
        self.name: str = self.about["name"]
        self.namespace: str = record["metadata"]["namespace"]
        count = math.prod(len(values) for _, values in self.about["sweep"])
        self.runs = [f"{self.name}-{index}" for index in range(count)] if self.about["sweep"] else [self.name]

    def values(self, index: int) -> dict[str, str]:
        """Returns the sweep's values for one run. The last variable changes fastest."""
        chosen = []
        for name, values in reversed(self.about["sweep"]):
            index, place = divmod(index, len(values))
            chosen.append((name, values[place]))
        return dict(reversed(chosen))

    def noted(self, what: str, index: int) -> Object:
        text = self.record["data"].get(f"{what}.{index}")
        return dict(json.loads(text)) if text else {}

    def note(self, notes: Object, **more: Object) -> None:
        patch = {"data": {key: value and json.dumps(value) for key, value in notes.items()}, **more}
        self.record |= self.api.call("PATCH", path_of("ConfigMap", self.namespace, record_name(self.name)), patch)

    def unfinished(self) -> list[int]:
        return [index for index in range(len(self.runs)) if f"end.{index}" not in self.record["data"]]

    def awaited(self) -> list[str]:
        """Returns what `after` and `needs` still wait for. Nothing is held back once a run has started."""
        if any(key.startswith("made.") for key in self.record["data"]):
            return []
        jobs = {place[-1]: unless(404, self.api, "GET", path_of(*place)) for place in self.about["after"]}
        return [name for name, job in jobs.items() if not job or not is_done_or_ready(job)]

    def due(self, leaving: int = 0) -> list[int]:
        """Returns the runs whose turn has come. `leaving` runs have ended, and still have pods."""
        within = self.unfinished()[: max(self.about["parallel"] - leaving, 0)]
        waiting = [index for index in within if not self.noted("made", index)]
        return [] if waiting and self.awaited() else waiting

    def objects(self, index: int) -> list[Object]:
        """Returns a run's objects, its Job or RayJob first."""
        # Kubernetes turns $$ into $, and would expand $(NAME).
        values = [self.runs[index], *(each.replace("$", "$$") for each in self.values(index).values())]
        given = {mark: values[place] for place, mark in enumerate(stand_ins(self.name, len(values) - 1))}
        text = unpacked(self.record["binaryData"]["objects"]).decode()
        return list(json.loads(re.sub("|".join(given), lambda found: json.dumps(given[found[0]])[1:-1], text)))

    def start(self, index: int) -> None:
        """Makes a run's objects. One that the cluster refuses ends the run."""
        first, *others = self.objects(index)
        try:
            job = unless(409, self.api, "POST", path_of(first["kind"], self.namespace), first) or self.job(index)
            for body in others if job else []:
                body["metadata"]["ownerReferences"] = owned_by(job)
                if body["kind"] == "Secret":
                    body["stringData"] = {key: secrets.token_hex(24) for key in body["stringData"]}
                unless(409, self.api, "POST", path_of(body["kind"], self.namespace), body)
        except Exception as error:
            if getattr(error, "status", None) not in (400, 403, 404, 422):
                raise
            self.end({index: []}, "failed", str(error)[:500])
        else:
            self.note({f"made.{index}": {"at": int(time.time())}})
        if self.noted("end", index):  # refused, or stopped meanwhile
            self.remove(index)

    def job(self, index: int) -> Object:
        return unless(404, self.api, "GET", path_of(self.about["kind"], self.namespace, self.runs[index]))

    def remove(self, index: int) -> None:
        path = path_of(self.about["kind"], self.namespace, self.runs[index])
        unless(404, self.api, "DELETE", path, {"propagationPolicy": "Background"})

    def end(self, runs: dict[int, list[Object]], phase: str, detail: str, **more: Object) -> None:
        """Records that runs have ended. `runs` has the pods of each."""
        now, notes = int(time.time()), dict[str, Any]()
        for index, pods in runs.items():
            clock = advanced(self.noted("clock", index), pods, now, over=True)
            times = {"at": now, "started": clock.get("started"), "seconds": clock.get("seconds", 0)}
            notes |= {f"end.{index}": {"phase": phase, "detail": detail, **times}, f"clock.{index}": None}
        self.note(notes, **more)

    def save_log(self, pod: Object) -> int:
        """Copies the end of a pod's log into a ConfigMap, and returns the size of that."""
        about, role = pod["metadata"], pod["metadata"]["labels"].get(ROLE)
        if role not in ("main", "head", "submitter"):
            return 0
        room = max(min(LOG_BYTES, SWEEP_LOG_BYTES // len(self.runs)) // self.about["logs"], LEAST_LOG_BYTES)
        query = {"container": "main", "timestamps": "true", "tailLines": str(room // 10)}
        lines = list(self.api.lines(path_of("Pod", self.namespace, about["name"]) + "/log", **query))
        if lines and not lines[0][:4].isdigit():  # the kubelet's own word that the container has gone
            return 0
        cut = len(lines) >= room // 10
        while len(content := packed(b"\n".join(lines))) > room * 4 // 3:
            lines, cut = lines[len(lines) // 4 + 1 :], True
        rank = about.get("annotations", {}).get(RANK, "0") if role == "main" else role
        labels = {SUBMISSION: self.name, PART: "log", WORKLOAD: about["labels"][WORKLOAD]}
        metadata: Object = {
            "name": f"gpuyard-log-{about['uid']}",
            "labels": labels,
            "ownerReferences": owned_by(self.record),
        }
        data = {"about": json.dumps({"rank": rank, "pod": about["uid"], "cut": cut, "final": not is_active(pod)})}
        body = {"metadata": metadata, "data": data, "binaryData": {"log": content}}
        if lines and not unless(409, self.api, "POST", path_of("ConfigMap", self.namespace), body):
            self.api.call("PATCH", path_of("ConfigMap", self.namespace, metadata["name"]), body)
        return len(content) * 3 // 4
