"""`rehearse --stockout`, and what `doctor` tells a run that gets no node, with the real keeper, Kueue and scheduler."""

import json
import re
import shlex

import pytest
import yaml

from gpuyard.plan import check_file
from tests.members import Member, principal
from tests.support import BASE, edited, gpuyard, make_project, until

pytestmark = pytest.mark.e2e

JOB = {"kind": "torch-job", "image": "x", "command": "true", "cpu": 1}
EXISTING = {
    "cluster": {"kind": "existing", "context": "sandbox"},
    "pools": {
        "h100": {"gpu": "h100", "gpusPerNode": 8, "maxNodes": 3, "price": 80, "nodeSelector": {"pool": "h100"}},
        "a100": {"gpu": "a100", "gpusPerNode": 8, "maxNodes": 6, "price": 30, "nodeSelector": {"pool": "a100"}},
    },
    "workloads": {
        "train": JOB | {"pool": ["h100", {"pool": "a100", "nodes": 2}], "moveAfter": "1d"},
        "alone": JOB | {"pool": "h100"},
        "later": JOB | {"pool": "a100", "after": ["alone"]},
    },
}


def test_an_unknown_pool_is_refused_before_anything_starts(tmp_path):
    done = gpuyard("rehearse", "--stockout", "h10", cwd=make_project(tmp_path, dev=EXISTING).root)
    assert (done.returncode, done.stderr) == (1, "dev has no pool h10.\nDid you mean h100?\n")


def test_a_rehearsal_says_where_each_job_goes_or_what_to_add(tmp_path):
    done = gpuyard("rehearse", "--stockout", "h100", cwd=make_project(tmp_path, dev=EXISTING).root)
    assert done.returncode == 0, done.stdout + done.stderr
    for line in (
        "train gets no node on h100, and moves to a100: 2 x 8 GPUs, $60.00 an hour.",
        "alone gets no node on h100, and waits.",
        "set workloads.alone.pool: [h100, {pool: a100, nodes: 2}]",
        "later waits for alone.",
        "Placed 2 pods",
    ):
        assert line in done.stdout


@pytest.mark.long
def test_on_gke_with_a_queued_pool_ray_templates_and_a_service(tmp_path):
    pools = {
        "h100": {"gpu": "h100", "gpusPerNode": 8, "capacity": "queued", "maxNodes": 4},
        "spot": {"gpu": "a100-80gb", "capacity": "spot", "maxNodes": 8},
        "a100": {"gpu": "a100", "gpusPerNode": 8, "maxNodes": 8},
        "own": {"gpu": "l4"},
    }
    last = {"pool": "a100", "nodes": 2}
    workloads = {
        "train": JOB | {"pool": ["h100", "spot", last], "moveAfter": "1d"},
        "ray": JOB | {"kind": "ray-job", "image": "rayproject/ray:2.54.0", "pool": ["spot", last]},
        "nowhere": JOB | {"pool": ["spot", "h100"]},
        "api": {"kind": "service", "image": "x", "port": 80, "pool": "spot"},
        "tune": JOB | {"start": "manual", "pool": ["spot", "own"]},
        "stuck": JOB | {"start": "manual", "pool": "h100"},
    }
    teams = {"t": {"gpus": {"spot": 1, "own": 1}, "workloads": ["tune"]}}
    sections = edited(
        BASE, {"cluster.location": "us-central1", "pools": pools, "workloads": workloads, "volumes": None}
    )
    root = make_project(tmp_path, dev=sections | {"teams": teams}).root
    done = gpuyard("rehearse", "--json", "--stockout", "h100", "--stockout", "spot", cwd=root)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    found = {each["workload"]: each for each in report["outcomes"]}
    assert {key: (each["tried"], each["pool"]) for key, each in found.items()} == {
        "train": (["h100", "spot"], "a100"),
        "ray": (["spot"], "a100"),
        "nowhere": (["spot", "h100"], None),
        "api": (["spot"], None),
        "tune": (["spot"], "own"),
        "stuck": (["h100"], None),
    }
    assert (found["tune"]["team"], 58 < found["train"]["perHour"] < 60) == ("t", True)
    assert "the pool a100" in found["stuck"]["advice"][0]
    assert not [line for line in found["stuck"]["advice"] if "spot" in line]
    assert sorted(each["role"] for each in report["placements"] if each["workload"] == "ray")[:1] == ["head"]
    assert not [each for each in report["placements"] if re.match("a3|a2-ultra", each["machine"])]


def advice_in(printed):
    return {each["workload"]: each["fix"] for each in json.loads(printed)["findings"] if each["name"] == "add-pool"}


@pytest.mark.long
def test_doctors_edit_and_command_get_a_waiting_run_its_gpus(sandboxed, tmp_path_factory):
    template = JOB | {"start": "manual", "pool": "h100"}
    teams = {
        "a": {"members": [principal("ann")], "gpus": {"h100": 8, "a100": 16}, "workloads": ["tune"]},
        "b": {"members": [principal("bob")], "gpus": {"h100": 8}, "workloads": ["tune"]},
    }
    pools = {"pools.h100.maxNodes": 4, "pools.h100b": EXISTING["pools"]["h100"] | {"nodeSelector": {"pool": "b"}}}
    jobs = {"alone": JOB | {"pool": "h100"}, "both": JOB | {"pool": ["h100", "h100b"]}, "tune": template}
    sections = edited(EXISTING, pools | {"workloads": jobs, "teams": teams})
    stack = sandboxed(sections)
    plan = check_file(stack.project.stack_file("dev")).plan()
    for key in ("h100", "h100b"):
        stack.box.supply.limit(plan.pools[key])
    stack.up()

    until(lambda: advice_in(stack.gpuyard("doctor", "--json").stdout).keys() == {"alone", "both"})
    fixes = advice_in(stack.gpuyard("doctor", "--json", "both").stdout)
    assert list(fixes) == ["both"]
    key, value = re.search(r"set (\S+): (.+)", fixes["both"]).groups()
    stack.write(edited(sections, {key: yaml.safe_load(value)}))
    stack.up()
    until(lambda: "running" in [each["phase"] for each in stack.json("runs")["runs"] if each["workload"] == "both"])
    assert "both" not in advice_in(stack.gpuyard("doctor", "--json").stdout)

    folder = tmp_path_factory.mktemp("members")
    ann, bob = (Member(name, stack.box.cluster.kube, stack.copy.kubeconfig, folder) for name in ("ann", "bob"))
    ann.connect(), bob.connect()
    (anns,), (bobs,) = ann.submit("tune", "--env", "NOTE=a b"), bob.submit("tune")
    fix = until(lambda: advice_in(bob.gpuyard("doctor", "--json").stdout))[bobs]
    assert ("Ask your administrator" in fix, "set teams.b.gpus.a100: 16" in fix) == (True, True)
    fix = until(lambda: advice_in(ann.gpuyard("doctor", "--json", anns).stdout))[anns]
    ann.ok(*shlex.split(re.search(r"\(gpuyard (stop .+?)\)", fix)[1]), "--yes")
    command = shlex.split(re.search(r"gpuyard (submit .+)", fix)[1])
    assert "NOTE=a b" in command
    ann.wait(ann.ok(*command).split(), ["running"])
