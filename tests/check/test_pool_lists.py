"""A job's list of pools, from the stack file to the objects and the price. cases/pool_lists.py has the refusals."""

import json

import jsonschema
import pytest
import yaml

from gpuyard.base.keys import dotted
from gpuyard.cli.scaffold.schema import json_schema
from gpuyard.kinds import objects_of
from gpuyard.plan import checking
from gpuyard.plan.cost import estimate
from gpuyard.plan.needed_images import needed_images
from gpuyard.stack.model.names import digest
from gpuyard.stack.resolve.provisions import provided_by, used_by
from gpuyard.stack.resolve.teams import team_view
from tests.check.cases import AUTOPILOT, EXISTING, H100, RAY, P, V, W
from tests.check.cases.pool_lists import AT, GROUPS, L4, TEAM, TWO, then
from tests.support import BASE, checked, commit_all, edited, errors, gpuyard, make_project, write_stack

ZONE = "topology.kubernetes.io/zone"
LARGER = then(nodes=4, env={"ACCUMULATE": "2"}) | {W + "env": {"LR": "1", "ACCUMULATE": "1"}}


def plan_of(edits):
    return checked(edited(BASE, edits)).plan()


def train(edits):
    return plan_of(edits).workloads["train"]


def bodies(plan, entry):
    return [part.body for part in objects_of(plan.cluster, entry).parts]


def pods_of(plan, entry):
    """The pod specs of a Job, or of a RayJob's worker groups."""
    spec = next(body["spec"] for body in bodies(plan, entry) if body["kind"] in ("Job", "RayJob"))
    holders = spec["rayClusterSpec"]["workerGroupSpecs"] if "rayClusterSpec" in spec else [spec]
    return [each["template"]["spec"] for each in holders]


def hashes(edits):
    plan = plan_of(edits)
    workload = plan.workloads["train"]
    return workload.run, objects_of(plan.cluster, workload).stack_effects(), workload.fingerprint


@pytest.mark.parametrize("kind", [{}, RAY])
def test_an_entry_is_the_job_with_its_keys_written_out(kind):
    plan = plan_of(LARGER | kind)
    first, second = plan.workloads["train"].entries
    written_out = {W + "pool": "l4", W + "nodes": 4, W + "env": {"LR": "1", "ACCUMULATE": "2"}}
    alone = plan_of(L4 | kind | written_out)
    expected = json.dumps(bodies(alone, other := alone.workloads["train"]))
    found = json.dumps(bodies(plan, second)).replace('{"name": "GPUYARD_POOL", "value": "l4"}, ', "")
    assert found == expected.replace(other.run, first.run).replace(other.run_id, first.run_id)
    for entry, pool, steps in ((first, "a100", "1"), (second, "l4", "2")):
        env = {each["name"]: each.get("value") for each in pods_of(plan, entry)[0]["containers"][0]["env"]}
        assert (env["GPUYARD_POOL"], env["ACCUMULATE"], env["GPUYARD_RUN_ID"]) == (pool, steps, first.run_id)


def test_a_list_of_one_name_is_that_name():
    one, name = plan_of({W + "pool": ["a100"]}), plan_of({W + "pool": "a100"})
    assert bodies(one, one.workloads["train"]) == bodies(name, name.workloads["train"])


AS_BEFORE = {
    "torch-job": ({W + "pool": "a100"}, "1ff9a8e7d3b8"),
    "job in a queue": (
        {W + "kind": "job", W + "nodes": 1, P + "capacity": "queued", W + "timeLimit": "1h"},
        "ee7e68709878",
    ),
    "zones": ({P + "gpu": "t4", P + "zones": ["europe-west4-a", "europe-west4-b"]}, "a183b9fbe993"),
    "ray groups": (GROUPS | {P + "gpu": "t4", P + "zones": ["europe-west4-a", "europe-west4-b"]}, "9c2e101d75d4"),
    "autopilot": (AUTOPILOT, "74af23fd99c6"),
    "existing": (EXISTING | {"cluster.context": "gke_p_z_c", W + "pool": "a100"}, "0c5ddc93414c"),
}


def identity(edits):
    """A digest of a job's objects and hashes. The programs that pods carry change with every release."""
    plan = plan_of(edits)
    workload = plan.workloads["train"]

    def without_programs(value):
        if isinstance(value, dict):
            kept = {key: each for key, each in value.items() if not key.startswith("agent.gpuyard.io/")}
            return {key: without_programs(each) for key, each in kept.items() if key != "downwardAPI"}
        return list(map(without_programs, value)) if isinstance(value, list) else value

    return digest(without_programs(bodies(plan, workload)), repr(hashes(edits)), workload.run_id, length=12)


@pytest.mark.parametrize("name", AS_BEFORE)
def test_a_job_with_one_pool_has_the_objects_and_hashes_that_it_had_before_there_were_lists(name):
    edits, before = AS_BEFORE[name]
    assert identity(edits) == before


@pytest.mark.parametrize("kind", [{}, RAY])
@pytest.mark.parametrize(
    "edit",
    [
        TWO,
        TWO | {W + "moveAfter": "5m"},
        TWO | {"pools.l4.capacity": "queued"},
        then(nodes=4, gpus=1, env={"A": "b"}),
    ],
)
def test_later_entries_are_in_no_hash(kind, edit):
    assert hashes(kind | edit) == hashes(kind | {W + "pool": "a100"})


def test_the_first_entry_is_in_the_hashes_and_no_entry_is_in_the_run_s_id():
    own = {"pool": "a100", "env": {"A": "b"}}
    lists = [["a100", "l4"], ["l4", "a100"], [own, "l4"], [own | {"nodes": 1}, "l4"]]
    jobs = [train(L4 | {W + "pool": each}) for each in lists]
    assert len({each.run for each in jobs}) == len({each.fingerprint.own for each in jobs}) == len(lists)
    assert {each.run_id for job in jobs for each in job.entries} == {train({}).run_id}


def test_a_variable_that_the_first_entry_hides_still_restarts_the_job_since_it_is_in_the_run_s_id():
    hiding = L4 | {W + "pool": [{"pool": "a100", "env": {"A": "b"}}, "l4"]}
    one, other = (train(hiding | {W + "env": {"A": value}}) for value in "xy")
    assert (one.run_id != other.run_id, one.fingerprint.own != other.fingerprint.own) == (True, True)


def test_each_entry_has_its_own_finding_at_a_key_that_they_share():
    found = errors(edited(BASE, TWO | {W + "memory": "900Gi"}))
    assert [each.message.partition(",")[0] for each in found] == ["on a100 (pool[0])", "on l4 (pool[1])"]


def test_a_launcher_s_flags_must_suit_every_entry():
    command = {W + "command": "torchrun --nnodes $N train.py", W + "env": {"N": "2"}}
    (finding,) = errors(edited(BASE, command | then(nodes=4)))
    assert (finding.rule, finding.message.startswith("on l4 (pool[1]),")) == ("launcher", True)
    assert errors(edited(BASE, command | then(nodes=4, env={"N": "4"}))) == []


def test_a_mistake_in_an_inherited_list_is_told_once():
    stack = edited(BASE, then(gpus=2) | {"workloads.next": {"extends": "train", "after": "train"}})
    assert [dotted(each.path) for each in errors(stack)] == [AT + ".gpus"]


def test_a_team_with_no_quota_on_any_entry_is_refused():
    assert {each.rule for each in errors(edited(BASE, TWO | TEAM | {"teams.nlp.gpus": {}}))} == {"team"}


def test_the_rules_run_once_for_a_stack_with_no_list(monkeypatch):
    plans = []
    monkeypatch.setattr(checking, "CHECKS", [lambda plan: plans.append(plan) or ()])
    plan_of({})
    assert len(plans) == 1


def test_a_team_gets_the_entries_on_whose_pools_it_has_a_quota():
    both = {"gpus": {"a100": 4, "l4": 2}, "volumes": ["data"], "workloads": ["train"]}
    plan = plan_of(TWO | TEAM | {"teams.cv": both, "pools.l4.maxNodes": 6})
    queues = {key: [each.queue.key for each in team_view(plan, key).workloads["train"].entries] for key in plan.teams}
    assert queues == {"nlp": ["nlp.l4"], "cv": ["cv.a100", "cv.l4"]}


def test_a_run_uses_and_the_stack_provides_what_every_entry_needs():
    plan = plan_of(TWO | {"pools.l4.capacity": "queued", "pools.l4.localSsds": 1, V + "profile": "training"})
    workload = plan.workloads["train"]
    claims = {f"volume data {each.pods[0].mounts[0].claim}" for each in workload.entries}
    assert len(claims) == 2
    assert {"pool a100", "pool l4", "queue l4", *claims} <= set(used_by(plan, workload)) <= provided_by(plan).keys()


def test_an_image_that_only_a_later_entry_runs_is_needed():
    fast = H100 | {P + "fastNetwork": True, "cluster.version": "1.35", "cluster.location": "us-central1"}

    def images(pool):
        needed = needed_images(plan_of(L4 | fast | {W + "pool": pool}))
        return {each.image for each in needed if "workloads.train" in each.used_by}

    assert images(["l4", "a100"]) == images("a100") > images("l4")


def test_entries_on_one_pool_are_not_added_up():
    sizes = {W + "pool": [{"pool": "a100", "nodes": 1}, "a100"]}
    assert checked(edited(BASE, sizes | AUTOPILOT)).findings == []
    assert estimate(plan_of(sizes | AUTOPILOT | RAY)).peak == estimate(plan_of(AUTOPILOT | RAY)).peak


@pytest.mark.parametrize(
    ("edits", "strength"),
    [
        ({P + "gpu": "t4", P + "zones": ["europe-west4-a", "europe-west4-b"]}, "required"),
        (EXISTING | {"cluster.context": "gke_p_z_c"}, "required"),
        (EXISTING | {P + "nodeSelector": {"eks.amazonaws.com/nodegroup": "a100"}}, "required"),
        (EXISTING, "preferred"),
    ],
)
def test_all_the_groups_of_an_entry_share_a_zone(edits, strength):
    plan = plan_of(edits | GROUPS | {W + "pool": [{"pool": "a100"}]})
    for pod in pods_of(plan, plan.workloads["train"]):
        (term,) = pod["affinity"]["podAffinity"][f"{strength}DuringSchedulingIgnoredDuringExecution"]
        term = term.get("podAffinityTerm", term)
        assert (term["topologyKey"], term["labelSelector"]["matchExpressions"][0]["values"]) == (ZONE, ["a", "b"])


def test_each_entry_is_priced_as_it_would_be_alone_and_the_job_as_the_dearest():
    hour = L4 | {W + "timeLimit": "1h"}
    cost = estimate(plan_of(hour | {W + "pool": [{"pool": "l4", "nodes": 4}, "a100"]}))
    cheap, dear = (
        estimate(plan_of(hour | each)) for each in ({W + "pool": "l4", W + "nodes": 4}, {W + "pool": "a100"})
    )
    assert cheap.per_run["train"].known < dear.per_run["train"].known
    assert {on: str(each) for on, each in cost.entries["train"].items()} == {
        "l4 (4 x 1 GPU)": cheap.run("train"),
        "a100 (2 x 2 GPUs)": dear.run("train"),
    }
    assert (cost.per_slow_run, cost.per_run_hour) == (dear.per_slow_run, dear.per_run_hour)


def test_show_and_diff_have_each_entry_and_diff_ends_no_job_for_a_new_one(tmp_path):
    before = edited(BASE, L4 | {W + "pool": "a100", W + "timeLimit": "1h"})
    make_project(tmp_path, dev=before)
    commit_all(tmp_path)
    write_stack(tmp_path, edited(before, then(nodes=4)))
    shown, report = (gpuyard(*args, cwd=tmp_path).stdout for args in (["show"], ["diff", "--base", "HEAD"]))
    for entry, cost in estimate(plan_of(then(nodes=4) | {W + "timeLimit": "1h"})).entries["train"].items():
        assert f"on {entry}: {cost}" in shown
        assert f"per run of train on {entry}: - -> {cost}" in report
    assert ("train/main (pool[1])" in shown, "Ends" in report) == (True, False)
    summary = json.loads(gpuyard("show", "--json", cwd=tmp_path).stdout)
    assert [(each["pool"], each["nodes"]) for each in summary["workloads"]["train"]["alternatives"]] == [("l4", 4)]
    assert len(summary["cost"]["runs"]["train"]["entries"]) == 2


def test_the_schema_takes_a_list_only_for_a_job(tmp_path):
    validator = jsonschema.Draft202012Validator(json_schema())

    def is_valid(edits):
        return validator.is_valid(yaml.safe_load(write_stack(tmp_path, edited(BASE, edits)).read_text()))

    workspace = {"workloads.lab": {"kind": "workspace", "image": "x", "pool": ["a100", "l4"]}}
    cases = (LARGER, {W + "pool": "a100"}, then(node=4), workspace)
    assert list(map(is_valid, cases)) == [True, True, False, False]
