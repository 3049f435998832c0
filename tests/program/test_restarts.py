"""Which edit restarts a workload that is doing what; a run's id; and a workspace's home."""

import pytest

from gpuyard.kinds import objects_of
from gpuyard.stack.model.restarts import Activity, restarts
from gpuyard.stack.spec.base import Secure
from tests.support import BASE, checked, edited, errors, write_files

START = edited(
    BASE,
    {
        "workloads.prep": {"kind": "job", "image": "x", "gpus": 0},
        "workloads.train.after": ["prep"],
        "workloads.lab": {"kind": "workspace", "image": "x", "volumes": ["data"]},
    },
)
MLFLOW = {"workloads.tracking": {"kind": "mlflow", "volumes": ["data"]}}
REGISTRY = {
    "registries.h": {"kind": "private", "server": "harbor.example.com", "username": "u", "passwordSecret": "p"},
    "secrets.p": Secure(),
}
DOING = {
    "running": Activity(),
    "waiting": Activity(running=False),
    "stuck": Activity(running=False, cannot_pull=True),
    "ended": Activity(running=False, ended=True),
}


def planned(sections, key, **options):
    return checked(sections, **options).plan().workloads[key]


def variables(sections, key, **options):
    plan = checked(sections, **options).plan()
    parts = objects_of(plan.cluster, plan.workloads[key]).parts
    main = next(part.body for part in parts if part.body["kind"] in ("Job", "Deployment"))
    return {each["name"]: each.get("value") for each in main["spec"]["template"]["spec"]["containers"][0]["env"]}


@pytest.mark.parametrize(
    ("key", "first", "second", "restarted_if"),
    [
        ("train", {}, {"workloads.train.args": ["--lr", "1"]}, "running waiting stuck ended"),
        ("train", {}, {"pools.a100.capacity": "spot"}, "running waiting stuck"),
        ("train", {}, {"volumes.data.subPath": "a"}, "running waiting stuck"),
        ("train", {}, {"cluster.namespace": "other"}, "running waiting stuck"),
        ("train", {}, MLFLOW, ""),
        ("train", MLFLOW, {}, "waiting stuck"),
        ("train", {}, REGISTRY, "stuck"),
        ("train", {}, {"registries.m": {"kind": "artifact-registry", "mirror": True}}, "stuck"),
        ("train", {}, {"workloads.prep.enabled": False}, "waiting stuck"),
        ("train", {}, {"workloads.prep.runId": "2"}, ""),
        ("lab", {}, MLFLOW, "waiting stuck"),
        ("lab", {}, REGISTRY, "stuck"),
    ],
)
def test_what_an_edit_restarts(key, first, second, restarted_if):
    old, new = (planned(edited(START, each), key) for each in (first, second))
    possible = {name: each for name, each in DOING.items() if new.ends or not each.ended}
    found = [name for name, each in possible.items() if restarts(old.fingerprint, new.fingerprint, each, new.ends)]
    assert found == restarted_if.split()


def test_a_swap_file_changes_neither_the_run_nor_its_folder_and_an_edit_changes_both(tmp_path):
    def identity():
        job = planned(edited(BASE, {"workloads.train.code": "src"}), "train", root=tmp_path)
        return job.run, job.fingerprint.own, job.run_id

    write_files(tmp_path, {"src/a.py": "1"})
    before = identity()
    write_files(tmp_path, {"src/.a.py.swp": "x", "src/.DS_Store": "x", "src/.env": "A=b"})
    assert identity() == before
    write_files(tmp_path, {"src/a.py": "2"})
    assert not set(identity()) & set(before)


@pytest.mark.parametrize(
    ("key", "value", "is_new"),
    [
        *((key, value, True) for key, value in {"image": "y", "command": "false", "args": ["1"], "runId": "2"}.items()),
        *((key, value, True) for key, value in {"env": {"LR": "1"}, "setup": "export A=1", "pip": ["torch"]}.items()),
        *((key, value, False) for key, value in {"timeLimit": "9h", "retries": 3, "nodes": 1, "memory": "9Gi"}.items()),
    ],
)
def test_the_run_s_id_changes_with_what_the_job_computes(key, value, is_new):
    before, after = (variables(each, "train") for each in (BASE, edited(BASE, {f"workloads.train.{key}": value})))
    assert (before["GPUYARD_RUN_ID"] != after["GPUYARD_RUN_ID"], after["GPUYARD_RUN"]) == (is_new, "train")


def test_the_run_s_id_keeps_its_form_and_ignores_the_rest_of_the_stack():
    """Users' checkpoints are in folders of this name."""
    elsewhere = edited(BASE, MLFLOW | REGISTRY | {"cluster.namespace": "other", "pools.a100.capacity": "spot"})
    assert {variables(each, "train")["GPUYARD_RUN_ID"] for each in (BASE, elsewhere)} == {"train-fa7a1527"}


SHARE = {"volumes.share": {"kind": "filestore", "onDestroy": "keep"}}


@pytest.mark.parametrize(
    ("edits", "home"),
    [
        ({}, "/data/home/lab"),
        (SHARE | {"workloads.lab.volumes": ["data", "share"]}, "/share/home/lab"),
        ({"workloads.lab.env": {"HOME": "/data/me"}}, "/data/me"),
        ({"workloads.lab.volumes": [{"name": "data", "readOnly": True}]}, None),
    ],
)
def test_a_workspace_has_its_home_on_its_volume(edits, home):
    assert variables(edited(START, edits), "lab").get("HOME") == home


@pytest.mark.parametrize(
    ("keys", "at"),
    [
        ({"volumes": None}, "idleStop"),
        ({"volumes": [{"name": "data", "readOnly": True}]}, "idleStop"),
        ({"env": {"HOME": "/data/../root"}}, "HOME"),
        ({"code": "fixtures/image"}, "code"),
        ({"workingDir": "/database"}, "workingDir"),
    ],
)
def test_a_workspace_that_would_lose_files_by_sleeping_is_refused_with_the_edit_that_mends_it(keys, at):
    awake = edited(START, {f"workloads.lab.{key}": value for key, value in keys.items()})
    sleepy = edited(awake, {"workloads.lab.idleStop": "1h"})
    (error,) = errors(sleepy)
    assert (error.rule, error.path[-1]) == ("idle-loses-work", at)
    assert errors(awake) == errors(edited(sleepy, error.edit)) == []
