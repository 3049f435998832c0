"""Applies edits to a deployed stack, and tells what they made anew."""

from gpuyard.clients.kube import label, name_of
from gpuyard.stack.model.names import ROLE_LABEL, WORKLOAD_LABEL
from tests.support import edited, until

JOB = {"kind": "job", "image": "busybox", "command": "x", "gpus": 0}
RAY_JOB = {"kind": "ray-job", "image": "rayproject/ray:2.54.0", "command": "x", "gpus": 0}
REGISTRY = {"kind": "private", "server": "harbor.example.com", "username": "u", "passwordSecret": "pw"}


class Editor:
    def __init__(self, stack, sections):
        self.stack, self.sections = stack, sections

    def list(self, plural):
        return self.stack.box.cluster.kube.list(plural)

    def workloads(self):
        """Each workload's main object."""
        found = (each for plural in ("jobs", "deployments", "rayjobs", "rayclusters") for each in self.list(plural))
        return {
            label(each, WORKLOAD_LABEL): each
            for each in found
            if label(each, WORKLOAD_LABEL)
            and label(each, ROLE_LABEL) in (None, "main")
            and not each["metadata"].get("ownerReferences")
        }

    def pod(self, key):
        return self.workloads()[key]["spec"]["template"]["spec"]

    def running(self):
        pods = (
            pod
            for pod in self.list("pods")
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        )
        return {label(pod, WORKLOAD_LABEL) for pod in pods} - {None}

    def uids(self, plural):
        return {name_of(each): each["metadata"]["uid"] for each in self.list(plural)}

    def apply(self, edits):
        """Applies edits, and returns the workloads that were made anew."""
        before = {each["metadata"]["uid"] for each in self.workloads().values()}
        self.sections = edited(self.sections, edits)
        self.stack.write(self.sections)
        self.said = self.stack.up()
        return {key for key, each in self.workloads().items() if each["metadata"]["uid"] not in before}

    def mounted_by(self, key):
        """The PersistentVolume that a workload mounts first, once it is bound."""
        claim = self.pod(key)["volumes"][0]["persistentVolumeClaim"]["claimName"]

        def bound():
            claims = (each for each in self.list("persistentvolumeclaims") if name_of(each) == claim)
            return [each["spec"]["volumeName"] for each in claims if each["status"]["phase"] == "Bound"]

        name = until(bound, 60)[-1]
        return self.stack.box.cluster.kube.get("persistentvolumes", name)["spec"]
