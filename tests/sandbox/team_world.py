"""Two teams on a sandbox's cluster, and the objects that their members might write by hand."""

import contextlib
import itertools
from collections import Counter

from kubernetes.utils import parse_quantity

from gpuyard.clients.kube import KubeError, label, name_of, url
from gpuyard.sandbox.nodes import requests
from gpuyard.sandbox.session import Sandbox
from tests.members import TwoTeams, principal
from tests.support import make_project, until

QUEUE, GPU = "kueue.x-k8s.io/queue-name", "nvidia.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NODE = {"gpusPerNode": 8, "maxNodes": 4, "nodeCpu": 160, "nodeMemory": "800Gi", "price": 80}
JOB = {"kind": "job", "start": "manual", "image": "x", "command": "true"}
STACK = {
    "cluster": {"kind": "existing", "context": "sandbox"},
    "pools": {key: NODE | {"nodeSelector": {"pool": key}} for key in ("h100", "a100")},
    "volumes": {"disk": {"kind": "claim", "size": "1Gi", "onDestroy": "delete"}},
    "secrets": {"token": {"secure": "x"}},
    "workloads": {
        "train": JOB | {"pool": "h100", "gpus": 1, "volumes": ["disk"], "secretEnv": {"TOKEN": "token"}},
        "ray": JOB | {"kind": "ray-job", "image": "rayproject/ray:2.54.0", "pool": "h100"},
        "prepare": JOB | {"gpus": 0, "cpu": 2},
        "wide": JOB | {"pool": "a100", "gpus": 1, "memory": "500Gi"},
    },
    "teams": {
        "a": {
            "members": [principal("ann")],
            "gpus": {"h100": 8, "a100": 16},
            "cpus": 4,
            "volumes": ["disk"],
            "workloads": ["train", "ray", "prepare"],
        },
        "b": {"members": [principal("bob")], "gpus": {"a100": 8}, "workloads": ["prepare", "wide"]},
    },
}
_numbers = itertools.count()


class World(TwoTeams):
    def __init__(self, project, box, folder):
        super().__init__(project, box, folder)
        self.ann.namespace, self.bob.namespace = self.a, self.b

    def pods(self, namespace):
        """Those that hold a place on a node, but for the keeper's."""
        placed = (pod for pod in self.kube.list("pods", namespace) if pod["spec"].get("nodeName"))
        live = (pod for pod in placed if pod["status"]["phase"] in ("Pending", "Running"))
        return [pod for pod in live if label(pod, "gpuyard.io/role") != "keeper"]

    def held(self, namespace):
        """Adds up what a team's pods ask of each pool, by the nodes that they are on. Other nodes are the pool None."""
        pools, total = {name_of(node): label(node, "pool") for node in self.kube.list("nodes")}, Counter()
        for pod in self.pods(namespace):
            for name, amount in {**requests(pod["spec"]), "pods": 1}.items():
                total[pools.get(pod["spec"]["nodeName"]), name] += parse_quantity(amount)
        return total

    def is_waiting(self, namespace, name):
        """Tells whether Kueue has looked at a job, and found no room for it."""
        owned = (each for each in self.kube.list("workloads", namespace) if name in str(each["metadata"]))
        said = (each for workload in owned for each in workload.get("status", {}).get("conditions", ()))
        return any("insufficient" in each["message"] and each["status"] == "False" for each in said)

    def clear(self):
        def is_clear(namespace):
            jobs = [(plural, each) for plural in ("rayjobs", "jobs") for each in self.kube.list(plural, namespace)]
            for plural, each in (pair for pair in jobs if name_of(pair[1]) != "gpuyard-runs"):
                with contextlib.suppress(KubeError):
                    self.kube.delete(plural, each, propagationPolicy="Background")
            return not self.pods(namespace) and all("gpuyard-runs" in name_of(each) for _, each in jobs)

        until(lambda: is_clear(self.a) and is_clear(self.b))


@contextlib.contextmanager
def deployed(folder):
    project = make_project(folder / "stack", dev=STACK)
    with Sandbox(project, project.stack_files()) as box:
        world = World(project, box, folder)
        world.up()
        for member in (world.ann, world.bob):
            member.connect()
        yield world


def refusal(member, body, keep=False):
    """Sends an object as a member, and returns why the cluster refuses it, or nothing. With `keep` it is made."""
    try:
        path = url(f"{body['kind'].lower()}s", member.namespace)
        member.kube.call("POST", path, body, **({} if keep else {"dryRun": "All"}))
    except KubeError as error:
        return str(error)
    return ""


def make(member, body):
    assert refusal(member, body, keep=True) == ""
    return name_of(body)


def pod(gpus=0, pool=None, asks=None, main=None, **spec):
    """A pod's template. With GPUs, it has what it takes to get onto its pool."""
    container = {
        "name": "main",
        "image": "x",
        "resources": {"limits": {GPU: gpus} if gpus else {}, "requests": asks or {}},
    }
    placed = {"nodeSelector": {"pool": pool}, "tolerations": [{"operator": "Exists"}]} if pool else {}
    return {"spec": {"restartPolicy": "Never", "containers": [container | (main or {})], **placed, **spec}}


def about(kind, version, queue=None, **metadata):
    named = {"name": f"by-hand-{next(_numbers)}-x", "labels": {QUEUE: queue} if queue else {}}
    return {"apiVersion": version, "kind": kind, "metadata": named | metadata}


def job(template, queue=None, metadata=None, **spec):
    return about("Job", "batch/v1", queue, **(metadata or {})) | {"spec": {"template": template, **spec}}


def ray_job(workers, queue=None, head=None, group=None, **spec):
    size = {"groupName": "w", "replicas": 1, "minReplicas": 1, "maxReplicas": 1, "rayStartParams": {}}
    cluster = {
        "rayVersion": "2.54.0",
        "headGroupSpec": {"rayStartParams": {}, "template": head or pod()},
        "workerGroupSpecs": [size | {"template": workers} | (group or {})],
    }
    own = {"entrypoint": "true", "shutdownAfterJobFinishes": True, "rayClusterSpec": cluster}
    return about("RayJob", "ray.io/v1", queue) | {"spec": own | spec}


def on_nodes(key, operator, *values, by="matchExpressions"):
    term = {by: [{"key": key, "operator": operator, "values": list(values)}]}
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}


APART = {"podAntiAffinity": {REQUIRED: [{"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}]}}
SPREAD = [{"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}]
