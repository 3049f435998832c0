"""Programs of components under the real engine."""

import json
import subprocess
import sys

import pytest

from gpuyard.base.errors import GpuyardError
from gpuyard.stack.model import google_types
from tests.support import ROOT, until

pytestmark = pytest.mark.e2e

PROJECT = {"gcp:project": "my-project"}
EXAMPLE = ROOT / "examples/typed/__main__.py"
TWICE = """
import json, runpy, sys
from pulumi import automation

def program():
    runpy.run_path(sys.argv[1])

here = automation.LocalWorkspaceOptions(work_dir=".")
stack = automation.select_stack("dev", project_name="tests", program=program, opts=here)
for _ in range(2):
    outputs = stack.up().outputs
    print(json.dumps({"jobs": [outputs[name].value["job"] for name in ("europe", "america")]}), flush=True)
    sys.stdin.readline()
    stack.preview(expect_no_changes=True)
    automation.select_stack("dev", work_dir=".").destroy()  # with a program, the SDK demands a newer CLI
"""
EVERYTHING = """
import pulumi
from pulumi_gpuyard import gke, storage, workloads as w

secret, ray = pulumi.Output.secret("hunter2"), "rayproject/ray:2.53.0"
registry = gke.PrivateRegistryArgs(server="registry.example.com", username="me", password=secret)
args = gke.ClusterArgs(location="us-central1", lustre=True, keep_network=True, registries={"ours": registry})
cluster = gke.Cluster("lab", args)
pool = gke.NodePool("l4", gke.NodePoolArgs(cluster=cluster, gpu="l4", max_nodes=4))
data = storage.BucketVolume("data", storage.BucketVolumeArgs(cluster=cluster, name="typed-data"))
share = storage.FilestoreVolume("share", storage.FilestoreVolumeArgs(cluster=cluster, on_destroy="keep"))
fast = storage.LustreVolume("fast", storage.LustreVolumeArgs(cluster=cluster, on_destroy="delete"))
disk = storage.ClaimVolume("disk", storage.ClaimVolumeArgs(cluster=cluster, size="1Gi", on_destroy="delete"))
tracking = w.Mlflow("tracking", w.MlflowArgs(mounts={"/runs": data}))
queue = w.Queue("team", w.QueueArgs(gpus={pool: 2}))
w.Job("job", w.JobArgs(image="x", mounts={"/disk": disk}, secret_env={"A": secret},
    env={"API_TOKEN": secret, "IN": data.url}))
w.TorchJob("torch", w.TorchJobArgs(pool=pool, queue=queue, priority=3, image="x", command="true", nodes=2,
    mlflow=tracking, mounts={"/a": share, "/b": fast}))
standing = w.RayCluster("ray", w.RayClusterArgs(pool=pool, image=data.name.apply(lambda _: ray), ray_version="2.53.0"))
w.RayJob("on-ray", w.RayJobArgs(ray_cluster=standing, command="true"))
w.Workspace("desk", w.WorkspaceArgs(image="x", ray_cluster=standing, password=secret))
"""
EXISTING = """
from pulumi_gpuyard import gke, storage, workloads

cluster = gke.Cluster("lab", gke.ClusterArgs(kind="existing", context="theirs"))
disk = storage.ClaimVolume("disk", storage.ClaimVolumeArgs(cluster=cluster, size="1Gi"))
workloads.Job("job", workloads.JobArgs(image="x", mounts={"/disk": disk}))
"""
TWO_STACKS = """
import pulumi
from gpuyard.plan import plan_stack
from pulumi_gpuyard import GpuStack

for name in NAMES:
    sections = {"cluster": {"kind": "existing", "context": "c"}, "workloads": {"job": {"kind": "job", "image": "x"}}}
    pulumi.export(name, GpuStack(name, plan_stack(sections, project="tests", stack=name)).outputs)
"""


def placed(cluster):
    pods = cluster.kube.list("pods", labelSelector="gpuyard.io/workload")
    return sorted(pod["metadata"]["labels"]["gpuyard.io/workload"] for pod in pods if pod["spec"].get("nodeName"))


def wait_for_both_jobs(google):
    expected = [["train-america"] * 2, ["train-europe"] * 2]
    until(lambda: sorted(map(placed, google.running.values())) == expected)


def left(google):
    return sorted(
        each.token.rpartition(":")[2] for each in google.records.values() if each.token != google_types.SERVICE
    )


def test_the_example_makes_two_clusters_that_the_live_commands_reach(sandboxed):
    stack = sandboxed(PROJECT)
    stack.write_program(EXAMPLE.read_text())
    assert sum(change[1] == "Job" for change in stack.changes()) == 2
    stack.up()
    wait_for_both_jobs(stack.box.google)
    assert stack.changes() == []

    assert "with --cluster: america or europe" in stack.gpuyard("status").stderr
    until(lambda: stack.json("status", "--cluster", "europe")["workloads"]["train-europe"]["phase"] == "running")
    assert stack.json("status", "--cluster", "america")["pools"]["l4-america"]["gpusInUse"] == 2
    assert stack.json("cp", "--cluster", "europe", "Pulumi.yaml", "data-europe:")["copied"] == 1
    (copied,) = stack.box.google.buckets.glob("results-*/Pulumi.yaml")
    copied.unlink()
    assert "use pulumi preview and pulumi up" in stack.gpuyard("run").stderr

    stack.write_program(EXAMPLE.read_text().replace("train:1", "train:2"))
    assert stack.changes() == [
        ("replace", kind, f"train-{name}") for kind in ("Job", "Service") for name in ("america", "europe")
    ]
    done = stack.gpuyard("down", "--yes")
    assert (done.returncode, left(stack.box.google)) == (0, []), done.stderr


@pytest.mark.long
def test_the_example_runs_twice_in_one_process_under_the_automation_api(sandboxed):
    stack = sandboxed(PROJECT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", TWICE, EXAMPLE], cwd=stack.copy.root, env=stack.copy.env, **pipes
    ) as program:
        for _ in range(2):
            assert json.loads(program.stdout.readline()) == {"jobs": ["train-europe", "train-america"]}
            wait_for_both_jobs(stack.box.google)
            print(file=program.stdin, flush=True)
    assert (program.returncode, left(stack.box.google)) == (0, [])


@pytest.mark.long
def test_every_volume_and_kind_is_placed_and_kept_data_is_taken_back(sandboxed):
    stack = sandboxed(PROJECT | {"operators": {"kueue": {"install": "helm"}}})
    stack.write_program(EVERYTHING)
    stack.up()
    until(lambda: placed(stack.box.cluster) == ["desk", "job", "on-ray", "ray", "ray", "torch", "torch", "tracking"])
    assert stack.changes() == []
    assert "hunter2" not in stack.pulumi("stack", "export").stdout

    stack.write_program(EVERYTHING.replace('location="us-central1"', 'name="other", location="us-central1"'))
    with pytest.raises(GpuyardError, match="Run gpuyard down") as refused:
        stack.up()
    assert "Traceback" not in str(refused.value)
    assert "the bucket typed-data" in stack.gpuyard("down", "--yes").stdout
    kept = ["Bucket", "GlobalAddress", "Instance", "Network"]
    # The peering stays on a kept network. It is not imported, since creating it again updates it.
    assert left(stack.box.google) == sorted([*kept, "Connection"])
    stack.write_program(EVERYTHING)
    assert sorted(kind for op, kind, _ in stack.changes() if op == "import") == kept


def test_an_existing_cluster_and_two_stacks_in_one_program(sandboxed):
    stack = sandboxed({}, other={"cluster": {"kind": "existing", "context": "c"}})
    stack.write_program(EXISTING)
    assert "warning" not in stack.up()
    until(lambda: stack.json("status")["workloads"]["job"]["phase"] == "running")
    assert "the claim disk" in stack.gpuyard("down", "--yes").stdout

    stack.write_program(TWO_STACKS.replace("NAMES", '"ab"'))
    stack.up()
    assert "leaves no plan for this command" in stack.gpuyard("status").stderr
    stack.write_program(TWO_STACKS.replace("NAMES", '"b"'))
    assert [op for op, _, _ in stack.changes()] == ["delete"] * 3
