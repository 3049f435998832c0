"""Kubernetes's API as a pod reaches it, and what the client and the pods both read from its objects."""

from __future__ import annotations

import calendar
import json
import os
import re
import ssl
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuyard.agent.report import LATE, NEVER_WHOLE, OUT_OF_TIME

if TYPE_CHECKING:
    from typing import Protocol

    Object = dict[str, Any]

    class Api(Protocol):
        """The API server. A refusal is an exception that has a `status`."""

        def call(self, method: str, path: str, body: Object | None = None, **query: str) -> Object: ...

        def lines(self, path: str, **query: str) -> Iterator[bytes]: ...


STACK, WORKLOAD, ROLE = "gpuyard.io/stack", "gpuyard.io/workload", "gpuyard.io/role"
RANK = "batch.kubernetes.io/job-completion-index"
POD_INDEX = "apps.kubernetes.io/pod-index"
"""The label that holds the rank of a service's pod."""
JOB_KINDS, SERVER_KINDS = ("Job", "RayJob"), ("Deployment", "StatefulSet")
API_ROOTS = {"Job": "/apis/batch/v1", "RayJob": "/apis/ray.io/v1", **dict.fromkeys(SERVER_KINDS, "/apis/apps/v1")}
WAITERS = ("after-", "rolled-")
"""How the names of the init containers begin that wait for other workloads."""
NEVER_STARTED = "never started"
STOPS_WHEN_DONE, STOPS_AT_LIMIT = "gpuyard.io/stops-when-done", "gpuyard.io/stops-at-limit"
"""On the Job of a workspace or a service, whose end is no success and no failure: why it has then stopped."""
STOPPED_REASON = "Stopped"
"""The reason in the status of a job that someone stopped, and that an update then made again without running it."""


ENDED_FOR = "gpuyard.io/ended-for"
"""The annotation that says why the keeper ended a job."""
MADE_AGAIN = "gpuyard.io/made-again"
"""On a job that the keeper made again: the uid of the first."""


class Refused(OSError):
    def __init__(self, status: int, text: str, who: str = "The cluster") -> None:
        super().__init__(f"{who} answered {status}: {text}")
        self.status = status


class InCluster:
    """The API server, as a pod reaches it."""

    def __init__(self) -> None:
        self._folder = Path(os.environ.get("GPUYARD_ACCOUNT", "/var/run/secrets/kubernetes.io/serviceaccount"))
        host, port = (os.environ[f"KUBERNETES_SERVICE_{part}"] for part in ("HOST", "PORT"))
        self._root = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        context = ssl.create_default_context(cafile=str(self._folder / "ca.crt"))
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


def unless(
    status: int | tuple[int, ...], api: Api, method: str, path: str, body: Object | None = None, **query: str
) -> Object:
    """Makes a request, and returns an empty object if it is refused with this status, or one of these."""
    try:
        return api.call(method, path, body, **query)
    except Exception as error:
        if getattr(error, "status", None) not in (status if isinstance(status, tuple) else (status,)):
            raise
        return {}


def path_of(kind: str, namespace: str, name: str = "") -> str:
    return f"{API_ROOTS.get(kind, '/api/v1')}/namespaces/{namespace}/{kind.lower()}s/{name}".rstrip("/")


def listed(api: Api, kind: str, namespace: str, selector: str) -> list[Object]:
    found = unless(404, api, "GET", path_of(kind, namespace), labelSelector=selector)
    return [each | {"kind": kind} for each in found.get("items") or []]


def owned_by(*owners: Object) -> list[Object]:
    """Returns the references by which Kubernetes deletes an object once all of its owners have gone."""
    return [
        {"apiVersion": each["apiVersion"], "kind": each["kind"], **{k: each["metadata"][k] for k in ("name", "uid")}}
        for each in owners
    ]


def epoch(stamp: str) -> int:
    return calendar.timegm((*map(int, re.findall(r"\d+", stamp)[:6]), 0, 0, 0))


def created(item: Object) -> int:
    return epoch(item["metadata"]["creationTimestamp"])


def is_active(pod: Object) -> bool:
    return pod["status"]["phase"] in ("Pending", "Running")


def ending_of(job: Object) -> tuple[str, str] | None:
    """Returns the phase in which a Job or a RayJob ended, with the reason, or None if it has not."""
    status = job.get("status", {})
    if job["kind"] == "Job":
        ends = [each for each in status.get("conditions") or [] if each["type"] in ("Complete", "Failed")]
        end: Object | None = next((each for each in ends if each["status"] == "True"), None)
    else:
        end = status if status.get("jobDeploymentStatus") in ("Complete", "Failed", "ValidationFailed") else None
    if not end:
        return None
    why = {"Complete": STOPS_WHEN_DONE, "DeadlineExceeded": STOPS_AT_LIMIT}
    if said := annotations_of(job).get(why.get(end.get("type", "")) or why.get(end.get("reason", ""), "")):
        return "stopped", said[:200]
    if end.get("type") == "Complete" or end.get("jobStatus") == "SUCCEEDED":
        return "succeeded", ""
    if end.get("reason") == STOPPED_REASON:
        return "stopped", end.get("message", "")
    reason = end.get("reason") or end.get("jobStatus", "")
    exited = re.search(r"exit code (\d+)", end.get("message", "")) if reason == "PodFailurePolicy" else None
    if exited:
        reason = {OUT_OF_TIME: LATE, NEVER_WHOLE: NEVER_STARTED}.get(int(exited[1]), exited[0])
    return "failed", annotations_of(job).get(ENDED_FOR) or reason


def annotations_of(item: Object) -> dict[str, str]:
    return dict(item.get("metadata", {}).get("annotations") or {})


def first_uid(job: Object) -> str:
    """Returns the uid that a job had before the keeper made it again."""
    return annotations_of(job).get(MADE_AGAIN) or str(job["metadata"]["uid"])


def true_condition(item: Object, kind: str) -> Object:
    """Returns an object's condition of this type if that is true, or else an empty one."""
    found = item.get("status", {}).get("conditions") or []
    return next((each for each in found if each["type"] == kind and each["status"] == "True"), {})


def ended_earlier(job: Object) -> bool:
    """Tells whether an update made a job again with the ending that it had. It then started before it was made."""
    started = job.get("status", {}).get("startTime")
    return bool(started and ending_of(job) and epoch(started) < created(job))


def span_of(pod: Object) -> tuple[int, int | None]:
    """Returns from when and until when a pod that has started held its node. The end is None while it still does."""
    states = (each["state"].get("terminated", {}) for each in pod["status"].get("containerStatuses", []))
    ends = [epoch(each["finishedAt"]) for each in states if each.get("finishedAt")]
    start = epoch(pod["status"]["startTime"])
    return start, None if is_active(pod) else max(ends, default=start)


def version_of(pod: Object) -> str:
    """Returns what tells a service's pod, or their template, from those of another edit."""
    return f"{pod['metadata']['labels'].get('gpuyard.io/run')}.{annotations_of(pod).get('gpuyard.io/surroundings')}"


def is_done_or_ready(item: Object) -> bool:
    """Tells whether a job has succeeded, or all pods of a service are ready and of its last edit."""
    if item["kind"] not in SERVER_KINDS:
        return ending_of(item) == ("succeeded", "")
    status, wanted = item.get("status", {}), item["spec"]["replicas"]
    counts = {status.get(key, 0) for key in ("replicas", "updatedReplicas", "availableReplicas")}
    return bool(wanted) and counts == {wanted} and status.get("observedGeneration") == item["metadata"]["generation"]
