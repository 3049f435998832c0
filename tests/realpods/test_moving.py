"""A job that moves to another entry of its pool, on real pods."""

import json

import pytest

from gpuyard.agent.api import ROLE
from gpuyard.clients.kube import label, name_of, url
from tests.realpods.cluster import GPUS
from tests.realpods.test_torch import TRAIN
from tests.support import until

pytestmark = [pytest.mark.e2e, pytest.mark.long]


def test_a_torch_job_resumes_from_its_checkpoint_on_an_entry_with_more_nodes(cluster, deploy):
    """The cluster has one node, which is in the first pool for as long as it has that pool's label."""

    def set_label(value):
        cluster.kube.patch("nodes", {"metadata": {"name": "node"}}, {"metadata": {"labels": {"scarce": value}}})

    train = "torchrun with_torchrun.py --cpu --steps 600 --pause $PAUSE --out /data/$GPUYARD_RUN_ID"
    job = TRAIN | {"command": f"echo $GPUYARD_POOL >> /data/pools; {train}", "env": {"PAUSE": "0.2"}}
    job |= {"pool": ["scarce", {"pool": "ample", "nodes": 3, "env": {"PAUSE": "0"}}], "moveAfter": "15s"}
    pools = {"scarce": {"gpusPerNode": GPUS, "nodeSelector": {"scarce": "yes"}}, "ample": {"gpusPerNode": GPUS}}
    set_label("yes")
    (stack := deploy("moving", pools=pools, workloads={"train": job})).up()
    (checkpoint,) = until(lambda: list(stack.data.glob("train-*/checkpoint.pt")), 400)
    set_label(None)
    pod = next(each for each in stack.pods() if label(each, ROLE) == "main")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
    cluster.kube.call("POST", url("pods", stack.live.namespace, name_of(pod), "eviction"), eviction)
    stack.wait("train", "succeeded", seconds=600)

    result = json.loads(checkpoint.with_name("result.json").read_text())
    assert (50 <= result["resumed_at"] < 600, len(result["weights"]), len(set(result["weights"]))) == (True, 3, 1)
    assert (stack.data / "pools").read_text().split() == ["scarce"] * 2 + ["ample"] * 3
    account = stack.json("runs", "train")
    assert ([each["pool"] for each in account["tried"]], account["retriesUsed"]) == (["scarce", "ample"], 0)
    assert stack.changes() == []
