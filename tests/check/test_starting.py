"""What a pod's process starts with. The pod's own argv runs here, on real shells."""

import os
import subprocess
import sys

import pytest

from gpuyard.base.keys import walk
from gpuyard.kinds import objects_of
from gpuyard.stack.manifests import driver
from tests.check.cases import H100
from tests.support import BASE, checked, edited, errors

DRIVER = "/usr/local/nvidia/lib64"
PRINT = ["printenv", "LD_LIBRARY_PATH"]
EXISTING_GKE = {
    "cluster": {"kind": "existing", "context": "gke_my-project_europe-west4_team"},
    "pools": {"gpu": {"gpusPerNode": 2}},
}


def templates(workload, base=BASE):
    plan = checked(edited(base, {"workloads": {"train": {"image": "python:3.12"} | workload}})).plan()
    objects = objects_of(plan.cluster, plan.workloads["train"])
    found = (value for part in objects.parts for _, value in walk(part.body))
    return [each for each in found if isinstance(each, dict) and "containers" in each.get("spec", {})]


def start(template, argv=None, cwd=None, **image_env):
    """As the kubelet would: the pod's variables go over the image's, and $$ becomes $."""
    (main,) = template["spec"]["containers"]
    env = {each["name"]: each.get("value", "").replace("$$", "$") for each in main["env"]}
    argv = argv or [word.replace("$$", "$") for word in main.get("command", PRINT)]
    env = {"PATH": os.environ["PATH"], **image_env, **env}
    return subprocess.run(argv, env=env, cwd=cwd, capture_output=True, text=True, check=True).stdout.strip()


@pytest.mark.parametrize("base", [BASE, EXISTING_GKE], ids=["own", "existing"])
@pytest.mark.parametrize("kind", ["job", "torch-job"])
@pytest.mark.parametrize(
    ("keys", "before"),
    [
        ({"command": "printenv LD_LIBRARY_PATH"}, "/image"),
        ({"command": PRINT}, "/image"),
        ({"command": PRINT, "timeLimit": "1h"}, "/image"),
        ({"command": PRINT, "setup": "export LD_LIBRARY_PATH=/setup"}, "/setup"),
        ({"command": PRINT, "env": {"LD_LIBRARY_PATH": "/own"}}, "/own"),
    ],
)
def test_a_command_finds_the_driver_and_keeps_the_other_paths(base, kind, keys, before):
    (template,) = templates({"kind": kind} | keys, base)
    assert start(template, LD_LIBRARY_PATH="/image") == f"{before}:{DRIVER}"


def test_an_entry_point_finds_the_driver():
    (template,) = templates({"kind": "job"})
    assert DRIVER in start(template).split(":")


@pytest.mark.parametrize("keys", [{"gpus": 0}, {"env": {"LD_LIBRARY_PATH": "/own"}}])
def test_a_list_command_can_do_without_a_shell(keys):
    (template,) = templates({"kind": "job", "command": PRINT} | keys)
    assert template["spec"]["containers"][0]["command"] == PRINT


def test_exec_finds_the_driver_and_its_programs():
    (template,) = templates({"kind": "workspace", "ide": "shell", "gpus": 1})
    argv = driver.for_exec(template, ["printenv", "LD_LIBRARY_PATH", "PATH"])
    libraries, programs = start(template, argv, LD_LIBRARY_PATH="/image").splitlines()
    assert (libraries, programs.split(":")[-1]) == (f"/image:{DRIVER}", "/usr/local/nvidia/bin")


@pytest.mark.parametrize(
    "workload",
    [
        {"kind": "job", "command": ["true"]},
        {"kind": "torch-job", "command": "true"},
        {"kind": "workspace"},
        {"kind": "mlflow", "volumes": ["data"]},
        {"kind": "ray-cluster", "rayVersion": "2.53.0", "nodes": 0},
    ],
    ids=lambda workload: workload["kind"],
)
def test_every_kind_installs_its_packages(workload, tmp_path):
    (python := tmp_path / "python").write_text(
        f"#!{sys.executable}\nimport sys\nif 'pip' in sys.argv: print(sys.argv[1:])"
    )
    python.chmod(0o755)
    pip = ["numpy>=2; os_name == 'posix'", "-r my requirements.txt", "$(id)"]
    (template,) = templates(workload | {"pip": pip, "setup": f"PATH={tmp_path}:$PATH"})
    printed = start(template, KUBERAY_GEN_RAY_START_CMD="true").splitlines()[0]
    assert printed == str(["-m", "pip", "install", pip[0], "-r", "my requirements.txt", "$(id)"])


def test_pip_needs_a_command_to_run_before():
    job = {"kind": "job", "image": "python:3.12", "pip": "numpy"}
    assert [each.path[-1] for each in errors(edited(BASE, {"workloads.train": job}))] == ["command"]


@pytest.mark.parametrize(
    "command",
    [
        "show # the real run",
        "show\n# the real run\n\n",
        "show \\\n",
        "show;",
        "cd / && show 2>&1",
        'show "$@" | cat',
        'for n in 1; do show "$@"; done',
        "show <<END\n# text\nEND\n",
        "echo '#' > /dev/null; show",
    ],
)
def test_args_reach_the_program(command, tmp_path):
    (program := tmp_path / "show").write_text(f"#!{sys.executable}\nimport sys\nprint(sys.argv[1:])")
    program.chmod(0o755)
    args = ["--name", "a b", "it's", "*", "#1"]
    (template,) = templates({"kind": "job", "command": command, "args": args})
    assert start(template, PATH=f"{tmp_path}:{os.environ['PATH']}") == str(args)


def test_a_fast_network_pod_waits_until_the_installer_s_file_is_half_a_minute_old(tmp_path):
    (template,) = templates({"kind": "job", "command": "true"}, edited(BASE, H100 | {"pools.a100.fastNetwork": True}))
    first = template["spec"]["initContainers"][0]
    *argv, _ = (word.replace("$$", "$") for word in first["command"])
    # The second sleep brings the file, and each moves the clock on by ten seconds.
    fakes = {"sleep": "echo >> slept; [ $(wc -l < slept) != 2 ] || touch file", "stat": "[ -e file ] && echo 20"}
    for name, script in (fakes | {"date": "echo $(($(wc -l < slept) * 10))"}).items():
        (fake := tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        fake.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run([*argv, "file"], cwd=tmp_path, env=env, capture_output=True, check=True, timeout=60)
    assert len((tmp_path / "slept").read_text()) == 5
