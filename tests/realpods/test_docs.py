"""The stacks in the manual, on real pods.

Their workloads run as written, but for what one small machine needs: small pods, `--cpu`, and claims for volumes.
"""

import json

import pytest

from tests.doc_stacks import LAUNCHER_SNIPPETS, SNIPPETS, is_complete, sections_of
from tests.realpods import lookalikes
from tests.realpods.conftest import CLUSTER
from tests.realpods.test_ray import last_losses
from tests.support import ROOT

pytestmark = pytest.mark.long


def can_run(snippet):
    images = [each["image"] for each in sections_of(snippet)["workloads"].values() if "image" in each]
    return is_complete(snippet) and all(isinstance(i, str) and lookalikes.packages_of(i) is not None for i in images)


RUNNABLE = [name for name, snippet in SNIPPETS.items() if can_run(snippet) and snippet not in LAUNCHER_SNIPPETS]
"""test_launchers.py runs the launchers' recipes."""


def made_small(workload):
    keys = {key: value for key, value in workload.items() if key != "pool"}
    if "code" in keys:
        keys["code"] = str(ROOT / keys["code"])
    if keys.get("code", "").endswith("examples/train"):
        keys["args"] = [*keys.get("args", []), "--cpu", "--steps=200"]
    if keys["kind"] == "workspace":  # left to itself it wants the real wheels, by their hashes
        keys["pip"] = [*keys.get("pip", []), "jupyterlab"]
    if "rayCluster" in keys:
        return keys
    if keys["kind"].startswith("ray-"):
        keys["head"] = keys.get("head", {}) | {"cpu": "100m", "memory": "4Gi"}
    if keys["kind"] in ("torch-job", "ray-job", "ray-cluster"):
        keys.setdefault("gpus", 1)
    return keys | {"cpu": "50m", "memory": "3Gi"}


def test_the_main_examples_are_among_them():
    assert {"README.md-1", "workloads.md-1", "workloads.md-2"} <= set(RUNNABLE)


@pytest.mark.parametrize("name", RUNNABLE)
def test_a_stack_of_the_manual_runs(name, cluster, deploy):
    sections = sections_of(SNIPPETS[name])
    workloads = {key: made_small(each) for key, each in sections["workloads"].items()}
    pip = sorted({entry for each in workloads.values() for entry in each.get("pip", [])})
    for image in {each["image"] for each in workloads.values() if "image" in each}:
        lookalikes.load(cluster, image, pip)
    volumes = dict.fromkeys(sections["volumes"], CLUSTER["volumes"]["data"])
    stack = deploy(name.lower().replace(".md", ""), workloads=workloads, volumes=volumes)
    stack.up()
    try:
        for key, workload in workloads.items():
            if workload.get("start") == "manual":
                done = stack.gpuyard("submit", key, "--follow", timeout=900)
                assert done.returncode == 0, done.stdout + done.stderr
            else:
                stack.wait(key, "succeeded" if workload["kind"].endswith("job") else "running", seconds=900)
        if not any(each.get("code", "").endswith("examples/train") for each in workloads.values()):
            return
        (result,) = [json.loads(file.read_text()) for file in stack.data.glob("*/result.json")]
        assert result["last_loss"] < result["first_loss"] / 2
        assert len(result["weights"]) == max(
            each.get("nodes", 2 if "rayCluster" in each else 1) for each in workloads.values()
        )
        if "tracking" in workloads:
            assert last_losses(stack) == [pytest.approx(result["last_loss"])]
    finally:
        print(stack.gpuyard("status").stdout)
        stack.destroy()
