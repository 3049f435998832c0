"""Starts a small pod for one command, such as the one that mounts a volume for a copy, and removes it afterwards."""

import contextlib
import copy
import os
import threading
import time
from collections.abc import Iterator

from gpuyard.access.pods import PodMember
from gpuyard.access.transfer.pod import PodStore
from gpuyard.agent.api import is_active
from gpuyard.base.errors import GpuyardError
from gpuyard.clients.kube import Kube, Object, condition, label, name_of
from gpuyard.clients.team_queue import in_queue
from gpuyard.plan.helper_job import HEARTBEAT
from gpuyard.stack.manifests.team_queues import HELPER_QUEUE
from gpuyard.stack.model.names import REPLACES_CLAIM_LABEL, SIMULATED_VARIABLE
from gpuyard.stack.resolve.team_pods import HOSTNAME

_FATAL_REASONS = ("ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError", "ErrImageNeverPull")


@contextlib.contextmanager
def volume_store(kube: Kube, job: Object, patience: int = 600) -> Iterator[PodStore]:
    """Yields a volume as a store, through a pod that it starts and removes.

    `job` is from `helper_job`. `patience` is in seconds: a node may have to be made first.
    """
    if os.environ.get(SIMULATED_VARIABLE):
        raise GpuyardError("The sandbox runs no containers, so it has files only in buckets.")
    with helper_pod(kube, _beside_its_user(kube, job), "copies to and from the volume", patience) as member:
        yield PodStore(member, shared=True)


@contextlib.contextmanager
def helper_pod(kube: Kube, job: Object, task: str, patience: int = 600) -> Iterator[PodMember]:
    """Yields the running pod of one of `gpuyard.plan.helper_job`'s Jobs. `task` says what it does, for an error."""
    made, finished = kube.create("jobs", in_queue(kube, job, HELPER_QUEUE)), threading.Event()
    try:
        member = PodMember(kube, _running_pod(kube, made, task, patience), "helper")
        threading.Thread(target=_keep_alive, args=(member, finished), daemon=True).start()
        yield member
    finally:
        finished.set()
        with contextlib.suppress(GpuyardError):  # it also ends by itself
            kube.delete("jobs", made, propagationPolicy="Background")


def replacement_claims(kube: Kube, namespace: str) -> dict[str, str]:
    """Returns the claims that pods mount in place of planned ones, by the planned name."""
    claims = kube.list("persistentvolumeclaims", namespace, labelSelector=REPLACES_CLAIM_LABEL)
    current = (each for each in claims if "deletionTimestamp" not in each["metadata"])
    return {label(each, REPLACES_CLAIM_LABEL) or "": name_of(each) for each in current}


def _beside_its_user(kube: Kube, job: Object) -> Object:
    """Returns the Job, with the claim that workloads mount now, and on the node that has its disk mounted.

    A disk that one node has mounted can be reached on that node only.
    """
    job, namespace = copy.deepcopy(job), job["metadata"]["namespace"]
    spec = job["spec"]["template"]["spec"]
    name = spec["volumes"][0]["persistentVolumeClaim"]["claimName"]
    if not (claim := kube.get("persistentvolumeclaims", name, namespace)):
        raise GpuyardError(
            f"The cluster has no claim {name} in {namespace}. If the stack makes it, run pulumi up first."
        )
    spec["volumes"][0]["persistentVolumeClaim"]["claimName"] = replacement_claims(kube, namespace).get(name, name)
    if "ReadWriteOnce" in claim["spec"]["accessModes"] and "ReadWriteMany" not in claim["spec"]["accessModes"]:
        in_team = in_queue(kube, job, HELPER_QUEUE) != job
        for pod in filter(is_active, kube.list("pods", namespace, fieldSelector="spec.nodeName!=")):
            claims = [each.get("persistentVolumeClaim", {}).get("claimName") for each in pod["spec"].get("volumes", [])]
            if name in claims:
                # A team's member may put a pod beside one of the team's own, and not on any node by its name.
                term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": pod["metadata"].get("labels")}}
                beside = {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
                named = {"affinity": {}, "nodeName": pod["spec"]["nodeName"]}
                spec |= {"nodeSelector": {}, **(beside if in_team else named)}
                spec["tolerations"] = pod["spec"].get("tolerations", [])
    return job


def _running_pod(kube: Kube, job: Object, task: str, patience: int) -> Object:
    namespace, deadline, why = job["metadata"]["namespace"], time.monotonic() + patience, "it is still being made"
    while time.monotonic() < deadline:
        pods = kube.list("pods", namespace, labelSelector=f"job-name={name_of(job)}")
        if pods and pods[0]["status"]["phase"] == "Running":
            return pods[0]
        fatal, said = _trouble(pods[0]) if pods else _refusal(kube, job)
        why = said or why
        if fatal:
            break
        time.sleep(0.3)
    raise GpuyardError(
        f"The pod that {task} did not start: {why}",
        "Its image is cluster.helperImage."
        + " It is scheduled like a workload that mounts the volume." * ("persistentVolumeClaim" in str(job)),
    )


def _trouble(pod: Object) -> tuple[bool, str | None]:
    state = (pod["status"].get("containerStatuses") or [{}])[0].get("state", {})
    about = state.get("waiting") or state.get("terminated") or condition(pod, "PodScheduled")
    fatal = about.get("reason") in _FATAL_REASONS or pod["status"]["phase"] == "Failed"
    return fatal, about.get("message") or about.get("reason") or pod["status"].get("message")


def _refusal(kube: Kube, job: Object) -> tuple[bool, str | None]:
    """Tells whether a Job's lack of a pod is final, and why it has none."""
    namespace, name = job["metadata"]["namespace"], name_of(job)
    if not kube.get("jobs", name, namespace):
        return True, "it ended at once"
    events = kube.list("events", namespace, fieldSelector=f"involvedObject.name={name},reason=FailedCreate")
    said = events[-1]["message"] if events else None
    return bool(said and "service account" not in said), said  # a new namespace gets its account a moment later


def _keep_alive(member: PodMember, finished: threading.Event) -> None:
    while not finished.wait(60):
        with contextlib.suppress(GpuyardError):
            member.run(["touch", HEARTBEAT], 30)
