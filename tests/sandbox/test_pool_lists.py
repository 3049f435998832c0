"""A job's list of pools under the real engine and scheduler."""

import pytest

from gpuyard.clients.kube import label
from gpuyard.stack.model.names import ROLE_LABEL
from tests.check.cases import P, W
from tests.support import BASE, checked, edited, until

pytestmark = [pytest.mark.e2e, pytest.mark.long]


def test_only_an_edit_of_the_first_entry_restarts_a_job_and_an_entry_s_groups_share_a_zone(sandboxed):
    groups = {"a": {}, "b": {}, "c": {"nodes": 2}}
    ray = {"kind": "ray-job", "image": "rayproject/ray:2.54.0", "command": "true", "workerGroups": groups}
    t4 = {"gpu": "t4", "maxNodes": 6, "minNodes": 6, "zones": ["europe-west4-a", "europe-west4-b"]}
    edits = {W + "pool": "a100", P + "maxNodes": 4, "pools.t4": t4, "workloads.tune": ray | {"pool": [{"pool": "t4"}]}}
    stack = sandboxed(one := edited(BASE, edits))
    stack.up()
    kube, namespace = stack.box.cluster.kube, checked(one).plan().cluster.namespace

    def nodes_of(*roles):
        pods = [pod for pod in kube.list("pods", namespace) if label(pod, ROLE_LABEL) in roles]
        return {pod["metadata"]["uid"]: node for pod in pods if (node := pod["spec"].get("nodeName"))}

    until(lambda: len(nodes_of("main")) == 2 and len(nodes_of(*groups)) >= 3)
    zones = {label(kube.get("nodes", node), "topology.kubernetes.io/zone") for node in nodes_of(*groups).values()}
    assert len(zones) == 1
    running = nodes_of("main")

    listed = {"pools.l4": {"gpu": "l4", "maxNodes": 4}, W + "moveAfter": "1h"}
    stack.write(edited(one, listed | {W + "pool": ["a100", {"pool": "l4", "nodes": 4}]}))
    stack.up()
    assert (nodes_of("main"), stack.changes()) == (running, [])

    stack.write(edited(one, listed | {W + "pool": [{"pool": "a100", "nodes": 1}, "l4"]}))
    assert ("replace", "Job", "train") in stack.changes()
