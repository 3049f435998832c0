"""The pools and regions that `doctor` offers to a job that keeps waiting."""

import re

import pytest
import yaml

from gpuyard.plan import check, check_file
from gpuyard.platforms.gke.catalog.hardware import gpus
from gpuyard.platforms.gke.stand_ins import hinted_zones
from gpuyard.runs.advice.options import Options
from gpuyard.runs.advice.wording import as_edit
from gpuyard.stack.spec.config import StackConfig
from tests.support import BASE, PROJECT, STACKS, checked, edited

H100 = edited(
    BASE,
    {
        "cluster.location": "us-central1",
        "pools": {"h100": {"gpu": "h100", "gpusPerNode": 8, "zones": ["us-central1-a"]}},
        "workloads.train.nodes": 1,
    },
)
A100 = {"pools.a100": {"gpu": "a100", "gpusPerNode": 8, "maxNodes": 2}, "workloads.train.pool": "h100"}
# From kubernetes/k8s.io, issue 9834.
REFUSAL = """message: A n1-standard-4 VM instance with 1 nvidia-tesla-t4 accelerator(s) is currently unavailable in the
us-central1-b zone. Consider trying your request in the us-central1-a, us-central1-f zone(s), which currently has"""
DETAILS = "zone: us-central1-b\n      zonesAvailable: us-central1-a,us-central1-f\n    reason: resource_availability"


def options(edits=None, lack="stock", zones=(), team=None):
    result = checked(edited(H100, edits or {}))
    assert result.ok, result.findings
    return Options(result.draft.config, "train", team, lack).best(zones)


def as_typed(option):
    """The edit that a user would make from the printed lines."""
    steps = (re.fullmatch(r" +(?:set (\S+): (.+)|remove (\S+))", line) for line in as_edit(option))
    return {each[1] or each[3]: each[2] and yaml.safe_load(each[2]) for each in steps if each}


def test_another_pool_of_the_stack_gets_the_nodes_for_the_same_gpu_memory():
    (option,) = options(A100)
    assert as_typed(option) == {"workloads.train.pool": ["h100", {"pool": "a100", "nodes": 2}]}
    assert 58 < option.per_hour.known < 60  # two a2-highgpu-8g
    assert "40 GB instead of 80" in " ".join(option.notes)


def test_a_pool_that_is_too_small_grows_and_a_queue_or_team_gets_its_quota():
    small = A100 | {"pools.a100.maxNodes": 1}
    queue = {"queues.q.gpus": {"h100": 8}, "workloads.train.queue": "q"}
    edit = as_typed(options(small | queue)[0])
    assert (edit["pools.a100.maxNodes"], edit["queues.q.gpus.a100"]) == (2, 16)
    team = {"teams.t": {"gpus": {"h100": 8}, "workloads": ["train"], "volumes": ["data"]}}
    team |= {"workloads.train.start": "manual"}
    (option,) = options(A100 | team, team="t")
    assert (as_typed(option)["teams.t.gpus.a100"], option.pools) == (16, None)
    (option,) = options(A100 | team | {"teams.t.gpus.a100": 16}, team="t")
    assert option.pools == ["h100", {"pool": "a100", "nodes": 2}]


def test_with_no_other_pool_there_are_zones_a_gpu_a_capacity_and_a_region():
    zones, gpu, capacity, region = map(as_typed, options())
    assert zones["pools.h100-b"]["zones"] == ["us-central1-b", "us-central1-c"]
    assert gpu["pools.a100-80gb"] == {"gpu": "a100-80gb", "gpusPerNode": 8}
    assert capacity["pools.h100-queued"]["capacity"] == "queued"
    assert region["cluster.location"].startswith("us-")


def test_a_list_gets_a_further_entry_and_none_of_its_own():
    found = options(A100 | {"workloads.train.pool": ["h100", {"pool": "a100", "nodes": 2}]})
    lists = [pools for each in found if (pools := as_typed(each).get("workloads.train.pool"))]
    assert lists
    assert all(pools[:2] == ["h100", {"pool": "a100", "nodes": 2}] and len(pools) == 3 for pools in lists)


def test_googles_hint_goes_first():
    assert hinted_zones(REFUSAL) == hinted_zones(DETAILS) == ["us-central1-a", "us-central1-f"]
    assert hinted_zones("zonesAvailable: ''\n zone: us-central1-b") == []
    first, second = options(A100, zones=["us-central1-c", "europe-west4-b"])
    assert (as_typed(first)["pools.h100-c"]["zones"], "the pool a100" in second.what) == (["us-central1-c"], True)


def test_what_would_not_help_is_not_offered():
    twin = {"pools.twin": {"gpu": "h100", "gpusPerNode": 8}, "workloads.train.pool": "h100"}
    assert "the pool twin" in options(twin)[0].what
    assert not [each for each in options(twin, "quota") if "twin" in each.what or "pool in us-" in each.what]
    assert options(lack="room") == []
    one_gpu = options(A100 | {"workloads.train.gpus": 1})
    assert one_gpu
    assert not [each for each in one_gpu if "the pool a100" in each.what]


def test_it_says_which_other_jobs_an_edit_starts_again():
    option = options({"workloads.later": {"extends": "train", "after": ["train"]}})[0]
    assert "This edit also starts later again." in option.notes


def test_a_gpus_memory_is_that_of_its_largest_partition():
    for gpu in gpus().values():
        sizes = [int(re.search(r"(\d+)gb", name)[1]) for name in gpu.mig]
        assert gpu.memory_gb
        assert max(sizes, default=gpu.memory_gb) == gpu.memory_gb


@pytest.mark.parametrize("name", [name for name in STACKS if "features" not in name])
def test_every_edit_as_it_is_printed_passes_check(name):
    plan = check_file(STACKS[name]).draft
    for job in (each for each in plan.workloads.values() if each.ends and any(pod.gpus for pod in each.pods)):
        found = Options(plan.config, job.key, next(iter(job.teams), None), "stock").best()
        assert found or not plan.cluster.makes_nodes
        for option in found:
            after = check(StackConfig(PROJECT, name, edited(plan.config.sections, as_typed(option))))
            assert after.ok, (as_edit(option), after.findings)
            moved = after.draft.cluster.region != plan.cluster.region
            assert moved or len(after.draft.workloads[job.key].entries) == len(job.entries) + 1
