"""Edits that reshape pods or their volumes, applied to a real API server while the workloads run."""

import copy

import pytest

from gpuyard.base.errors import GpuyardError
from gpuyard.clients.kube import label, name_of
from gpuyard.stack.model import google_types
from gpuyard.stack.model.names import WORKLOAD_LABEL
from tests.sandbox.editor import JOB, RAY_JOB, REGISTRY, Editor
from tests.support import ROOT, edited, until

pytestmark = pytest.mark.e2e

IMAGE = "harbor.example.com/a:1"
EXISTING = {
    "cluster": {"kind": "existing", "context": "sandbox"},
    "pools": {"p": {"gpusPerNode": 8, "nodeCpu": 160, "nodeMemory": "1800Gi"}},
    "secrets": {"pw": {"secure": "x"}},
    "volumes": {"home": {"kind": "claim", "size": "10Gi"}},
    "workloads": {
        "prep": dict(JOB),
        "train": JOB | {"after": ["prep"]},
        "gpu": {"kind": "job", "image": IMAGE, "command": "x"},
        "lab": {"kind": "workspace", "ide": "shell", "image": IMAGE, "volumes": ["home"]},
        "w": dict(JOB),
    },
}
AS_RELEASED = """
import pulumi

def as_release_0_1_0_wrote_it(args):
    metadata = args.props.get("metadata") if args.type_.startswith("kubernetes:") else None
    if metadata:
        metadata.get("annotations", {}).pop("gpuyard.io/surroundings", None)

pulumi.ComponentResource.register_outputs = lambda self, outputs: None

pulumi.runtime.register_stack_transformation(as_release_0_1_0_wrote_it)
"""


def test_edits_reach_the_pods_of_an_upgraded_stack_and_a_kind_can_change(sandboxed):
    stack = sandboxed(EXISTING, ray=edited(EXISTING, {"workloads.w": RAY_JOB, "pools": None, "workloads.gpu": None}))
    editor, program = Editor(stack, EXISTING), (ROOT / "__main__.py").read_text()
    stack.write_program(AS_RELEASED + program)
    stack.up()
    stack.write_program(program)
    assert stack.changes() == []
    until(lambda: editor.running() == {"prep", "gpu", "lab", "w"})
    accounts, claims = editor.uids("serviceaccounts"), editor.uids("persistentvolumeclaims")

    # The first edit comes with the upgrade, and the second after it.
    assert editor.apply({"workloads.prep.enabled": False, "pools.p.nodeMemory": "900Gi"}) == {"train", "gpu"}
    assert not editor.workloads()["train"]["spec"]["suspend"]
    assert editor.pod("gpu")["containers"][0]["resources"]["requests"]["memory"] == "900Gi"
    torch = {"workloads.w.kind": "torch-job", "workloads.w.nodes": 2}
    assert editor.apply({"registries.h": REGISTRY, **torch}) == {"w"}
    assert editor.pod("w")["imagePullSecrets"] == [{"name": "pull-h"}]
    assert editor.workloads()["w"]["spec"]["completions"] == 2

    # KubeRay makes a Job of the RayJob's name, and the gate of `gpu` has the name of a job that then takes its place.
    assert editor.apply({"workloads.w": RAY_JOB, "workloads.gpu.after": ["train"]}) == {"w", "gpu"}
    until(lambda: "w" in editor.uids("jobs"))
    moved = {"workloads.w": JOB, "workloads.gpu.after": None, "workloads.gpu-after": JOB}
    assert editor.apply(moved) == {"w", "gpu", "gpu-after"}
    assert stack.changes() == []
    own = {name: uid for name, uid in accounts.items() if name.startswith(("w-", "lab-"))}
    assert len(own) == 2
    assert own.items() <= editor.uids("serviceaccounts").items()

    for key, value in (("size", "20Gi"), ("storageClass", "fast"), ("accessMode", "many")):
        stack.write(edited(editor.sections, {f"volumes.home.{key}": value}))
        with pytest.raises(GpuyardError, match=f"(Set|Remove) volumes.home.{key}"):
            stack.up()
    assert editor.uids("persistentvolumeclaims") == claims


@pytest.mark.long
def test_a_mounted_volume_can_change_and_binds_again_after_its_namespace_was_deleted(sandboxed):
    start = {
        "gcp:project": "my-project",
        "cluster": {"location": "us-central1"},
        "volumes": {"data": {"kind": "bucket"}},
        "workloads": {
            "w": JOB | {"volumes": ["data"]},
            "lab": {"kind": "workspace", "image": "a", "ide": "shell", "volumes": ["data"]},
            "other": JOB,
        },
    }
    stack = sandboxed(start)
    editor = Editor(stack, start)
    stack.up()
    kube, plain = stack.box.cluster.kube, editor.mounted_by("w")
    until(
        lambda: (
            sum(pod["status"]["phase"] == "Running" for pod in editor.list("pods") if label(pod, WORKLOAD_LABEL)) == 3
        )
    )

    assert editor.apply({"volumes.data.profile": "training"}) == {"w", "lab"}
    tuned = editor.mounted_by("lab")
    assert tuned["csi"]["volumeAttributes"] == {"gcsfuseMetadataPrefetchOnMount": "true"}
    assert "metadata-cache:ttl-secs:-1" in tuned["mountOptions"]
    assert tuned["csi"]["volumeHandle"].split(":")[0] == plain["csi"]["volumeHandle"].split(":")[0]

    namespace = kube.get("namespaces", tuned["claimRef"]["namespace"])
    kube.delete("namespaces", namespace)
    until(lambda: not kube.get("namespaces", name_of(namespace)))
    stack.pulumi("refresh", "--yes", "--skip-preview")
    stack.up()
    assert editor.mounted_by("w")["csi"] == tuned["csi"]
    assert stack.changes() == []

    assert editor.apply({"volumes.data.profile": None}) == {"w", "lab"}
    assert [editor.mounted_by("w")[key] for key in ("csi", "mountOptions")] == [plain["csi"], plain["mountOptions"]]
    assert len(editor.list("persistentvolumes")) == 1


@pytest.mark.long
def test_every_kind_follows_every_other_and_a_new_server_and_namespace_reach_the_pods(sandboxed):
    own = {"image": RAY_JOB["image"], "gpus": 0, "volumes": ["share", "data"]}
    start = {
        "gcp:project": "my-project",
        "cluster": {"location": "us-central1"},
        "volumes": {"data": {"kind": "bucket"}, "share": {"kind": "filestore", "onDestroy": "delete"}},
        "workloads": {"w": own | {"kind": "ray-cluster"}, "lab": own | {"kind": "workspace", "ide": "shell"}},
    }
    stack = sandboxed(start)
    editor, google = Editor(stack, start), stack.box.google
    stack.up()

    def accounts():
        made = {id_: each.body for id_, each in google.records.items() if each.token == google_types.ACCOUNT}
        return made, {name: uid for name, uid in editor.uids("serviceaccounts").items() if name.startswith("w-")}

    before = copy.deepcopy(accounts())
    for kind in ("ray-job", "ray-cluster", "torch-job", "workspace", "job"):
        command = {"command": "x"} if kind.endswith("job") else {}
        assert "w" in editor.apply({"workloads.w": own | command | {"kind": kind}})
        assert accounts() == before
        if kind.startswith("ray"):
            until(lambda: any(label(pod, "ray.io/node-type") == "head" for pod in editor.list("pods")))

    old = editor.mounted_by("w")["csi"]["volumeAttributes"]["ip"]
    google.delete(next(id_ for id_, each in google.records.items() if each.token == google_types.FILESTORE))
    stack.pulumi("refresh", "--yes", "--skip-preview")
    assert editor.apply({}) == {"w", "lab"}
    (new,) = (each.body["networks"][0] for each in google.records.values() if each.token == google_types.FILESTORE)
    assert old != editor.mounted_by("lab")["csi"]["volumeAttributes"]["ip"] == new["ipAddresses"][0]
    assert stack.changes() == []

    assert editor.apply({"cluster.namespace": "team"}) == {"w", "lab"}
    mounted = editor.mounted_by("w")
    assert (mounted["claimRef"]["namespace"], mounted["csi"]["volumeAttributes"]["ip"]) == ("team", *new["ipAddresses"])
    assert stack.changes() == []
    stack.destroy()
