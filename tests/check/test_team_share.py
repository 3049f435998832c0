"""A team's share of the CPU pool, and what its templates add to its limits."""

import pytest

from gpuyard.base.units import GIB
from gpuyard.plan import check_file
from gpuyard.stack.manifests.reviewed import reviewed_pods
from gpuyard.stack.manifests.team_share import cpu_share, crowding_limit
from tests.support import BASE, edited, make_project

TEAMS = {"workloads.train.start": "manual", "teams.b": {"members": ["bo@example.com"]}}
TEAMS |= {"teams.a": {"gpus": {"a100": 4}, "volumes": ["data"], "workloads": ["train"]}}
LARGE = {"kind": "torch-job", "start": "manual", "image": "x", "command": "x", "gpus": 0, "cpu": 6, "nodes": 8}


@pytest.fixture
def plan_of(tmp_path):
    return lambda edits: check_file(make_project(tmp_path, dev=edited(BASE, TEAMS | edits)).stack_file("dev")).plan()


@pytest.mark.parametrize(
    ("edits", "cores"),
    [
        ({}, range(22, 27)),  # a third of what ten nodes of 8 cores have free
        ({"cluster.cpuPool": {"maxNodes": 20}, "teams.c": {"borrow": True}}, range(33, 41)),
        ({"cluster.kind": "autopilot"}, [64]),
        ({"teams.a.cpus": 3}, [3]),
        ({"workloads.large": LARGE, "teams.a.workloads": ["large"]}, [48]),
    ],
)
def test_the_cores_of_a_team(plan_of, edits, cores):
    plan = plan_of(edits)
    share = cpu_share(plan, plan.teams["a"]).size
    assert share.cpu // 1000 in cores
    assert 3 * GIB <= share.memory / (share.cpu // 1000) <= 4 * GIB


def test_only_a_template_that_is_larger_than_its_gpus_brings_a_quota_of_memory(plan_of):
    usual, large = (plan_of({"workloads.train.gpus": 1} | more) for more in ({}, {"workloads.train.memory": "250Gi"}))
    assert not any(crowding_limit(usual, usual.teams["a"], usual.pools["a100"]).amounts)
    limit = crowding_limit(large, large.teams["a"], large.pools["a100"])
    assert (limit.cpu, limit.memory // (250 * GIB)) == (0, 2)  # its 4 GPUs are two nodes


def test_a_team_cannot_write_to_the_programs_that_rdma_keeps_on_a_node(plan_of):
    pool = {"gpu": "h200", "gpusPerNode": 8, "maxNodes": 2, "fastNetwork": True, "capacity": "spot"}
    plan = plan_of(
        {"cluster.location": "europe-west1", "pools.a100": pool, "teams.a.gpus.a100": 16, "teams.a.fastNetwork": True}
    )
    (pod,) = reviewed_pods(plan, plan.teams["a"])
    on_node = {each["name"] for each in pod.spec["volumes"] if "hostPath" in each}
    mounts = [mount for each in pod.containers for mount in each["volumeMounts"] if mount["name"] in on_node]
    assert [each.get("readOnly") for each in mounts] == [True, True]
