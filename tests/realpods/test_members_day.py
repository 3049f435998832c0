"""A member's day on real pods, with no Pulumi: a workspace and a service of her own, a chain of runs, and MLflow."""

import contextlib
import json
import os
import re
import shutil
import time
import urllib.request

import pytest

from gpuyard.clients.kube import name_of
from gpuyard.stack.model.names import WORKLOAD_LABEL
from tests.members import Member, principal
from tests.realpods.images import PYTHON
from tests.realpods.test_runs import KUEUE
from tests.support import until

pytestmark = pytest.mark.e2e

SMALL = {"image": PYTHON, "cpu": "50m", "memory": "1Gi", "start": "manual"}
DEV = SMALL | {"kind": "workspace", "ide": "shell", "pool": "gpu", "gpus": 1, "volumes": ["data"]}
API = SMALL | {"kind": "service", "port": 8000, "command": "python -m http.server -d /data 8000", "volumes": ["data"]}
STEP = SMALL | {"kind": "job", "gpus": 0, "command": "python step.py", "volumes": ["data"]}
STEP_PY = """
import os, pathlib, sys, mlflow
out = pathlib.Path("/data/results")
out.mkdir(exist_ok=True)
before = "".join(each.read_text() for each in sorted(out.iterdir()))
with mlflow.start_run():
    mlflow.log_metric("earlier", len(before))
(out / sys.argv[1]).write_text(f"{before}{len(os.environ['HF_TOKEN'])};")
"""
TOKEN = "hf_" + "s3cr3t" * 5
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def team_of(deploy, cluster, folder, name, workloads, **more):
    """Deploys a stack with one team, and returns it with the team's one member."""
    team = {"members": principal(name), "gpus": {"gpu": 2}, "volumes": "data", "workloads": [*workloads]}
    stack = deploy(name, workloads=workloads, teams={"ml": team}, operators={"kueue": KUEUE}, **more)
    stack.up()
    stack.home = stack.live.plan.teams["ml"].namespace
    member = Member(name, cluster.kube, cluster.kubeconfig, folder)
    assert not shutil.which("pulumi", path=member.env["PATH"])
    member.connect()
    return stack, member


@contextlib.contextmanager
def opened(member, name):
    """Yields a function that fetches from the forwarded page, and the line after its address."""
    with member.start("open", name, "--port", "0") as forward:
        try:
            said = []
            for line in forward.stdout:
                said.append(line.strip())
                if line.startswith("http://"):
                    break
            assert said[-1].startswith("http://"), said

            def fetch(path, body=None):
                data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
                with DIRECT.open(urllib.request.Request(said[-1] + path, data, headers), timeout=60) as answer:
                    return answer.read().decode()

            yield fetch, forward.stdout.readline().strip()
        finally:
            forward.terminate()


def test_a_submitted_workspace_keeps_its_home_from_run_to_run(deploy):
    stack = deploy("desk", workloads={"dev": DEV})
    stack.up()
    run = stack.gpuyard("submit", "dev").stdout.strip()
    said = stack.gpuyard("ssh", "dev", "--", "echo mine > notes; echo $GPUYARD_RUN $PWD")
    assert re.fullmatch(rf"{run} /data/home/dev\.[-\w.]+\n", said.stdout), said.stderr
    assert [each["name"] for each in stack.json("ls", "dev:~")["files"]] == ["notes"]
    assert stack.gpuyard("stop", "dev").stdout == f"Stopped {run}.\n"
    assert stack.gpuyard("submit", "dev").stdout.strip() != run
    assert stack.gpuyard("ssh", "dev", "--", "cat notes").stdout == "mine\n"
    # Ctrl-C must reach what the IDE starts.
    ignored = stack.gpuyard(
        "exec", "dev", "--", "sh", "-c", "grep SigIgn /proc/$(cut -d' ' -f1 /proc/1/task/1/children)/status"
    )
    assert int(ignored.stdout.split()[1], 16) & 2 == 0, ignored.stderr
    assert stack.gpuyard("down", "--yes").returncode == 0


@pytest.mark.long
def test_a_member_s_whole_day(deploy, cluster, tmp_path):
    workloads = {
        "dev": DEV | {"ide": "jupyter"},
        "step": STEP,
        "tracking": {"kind": "mlflow", "cpu": "50m", "memory": "2Gi", "volumes": ["runs"]},
    }
    claim = {"kind": "claim", "size": "1Gi", "accessMode": "many"}
    stack, ada = team_of(deploy, cluster, tmp_path, "ada", workloads, volumes={"data": claim, "runs": claim})

    (dev,) = ada.submit("dev")
    with opened(ada, "dev") as (fetch, password):
        assert json.loads(fetch(f"/api/status?token={password.removeprefix('password: ')}"))["kernels"] == 0
    ada.write({"step.py": STEP_PY})
    ada.ok("cp", "step.py", "dev:~/step.py")
    assert ada.ok("ssh", "dev", "--", "python -m py_compile step.py && echo fine") == "fine\n"
    assert "Jupyter Server" in ada.ok("logs", "dev")
    ada.ok("stop", "dev")

    ada.env["HF_TOKEN"], names = TOKEN, []
    for step in ("1-prepare", "2-train", "3-evaluate"):
        after = ["--after", names[-1]] if names else []
        names += ada.submit("step", "--set", "code=.", "--secret", "HF_TOKEN", *after, "--", step)
    ada.wait(names, ["succeeded"] * 3, 600)
    assert TOKEN not in json.dumps([cluster.kube.list(each, stack.home) for each in ("configmaps", "jobs", "pods")])

    with opened(ada, "tracking") as (fetch, _):
        found = json.loads(fetch("/ajax-api/2.0/mlflow/runs/search", {"experiment_ids": ["0"]}))["runs"]
        assert "<title>MLflow" in fetch("/")
    earlier = {each["info"]["run_name"]: each["data"]["metrics"][0]["value"] for each in found}
    assert earlier == dict(zip(names, [0, 3, 9], strict=True))
    until(lambda: not [each for each in cluster.kube.list("jobs", stack.home) if "-open-" in name_of(each)])

    files = json.loads(ada.ok("ls", "--json", "data:results"))["files"]
    assert {each["name"]: each["bytes"] for each in files} == {"1-prepare": 3, "2-train": 6, "3-evaluate": 12}
    written = os.stat(cluster.volumes / stack.home / "data/results/2-train").st_mtime
    assert files[1]["modified"] == time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(written))
    assert "3-evaluate" in ada.ok("ls", f"{names[0]}:/data/results")
    assert "step.py" in ada.ok("ls", "-R", "data:home")
    assert ada.runs()[dev]["phase"] == "stopped"
    assert stack.gpuyard("down", "--yes").returncode == 0


@pytest.mark.long
def test_submitted_servers_restart_and_stop_by_themselves(deploy, cluster, tmp_path):
    crashes = f"[ -e /data/crashed ] || {{ touch /data/crashed; exit 0; }}; {API['command']}"
    fetch = 'python -c "import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).status)"'
    workloads = {
        "dev": DEV | {"idleStop": "30s"},
        "api": API | {"command": crashes},
        "wide": API | {"nodes": 2, "command": f"[ $NODE_RANK = 0 ] || exec sleep 1d; {API['command']}"},
        "call": STEP | {"command": fetch},
    }
    stack, eva = team_of(deploy, cluster, tmp_path, "eva", workloads)
    (dev,), (brief,) = eva.submit("dev"), eva.submit("api", "--set", "timeLimit=20s", "--set", "command=sleep 1d")
    for key in ("api", "wide"):
        done = eva.gpuyard("submit", key)
        address, name = re.search(r"http://\S+", done.stderr)[0], done.stdout.strip()
        eva.wait([name], ["running"], 300)
        with opened(eva, name) as (get, _):
            assert "crashed" in get("/")
        assert re.search(r"\b200\n", eva.ok("submit", "call", "--follow", "--", address))
        assert eva.phases([name]) == ["running"]
        if key == "api":
            assert len(cluster.kube.list("pods", stack.home, labelSelector=f"{WORKLOAD_LABEL}={name}")) == 2
        eva.ok("stop", name)
    eva.wait([dev, brief], ["stopped", "stopped"])
    runs = eva.runs()
    assert (runs[dev]["detail"], runs[brief]["detail"]) == ("nobody used it for 30s", "its timeLimit of 20s is up")
    assert "nobody has used this workspace" in eva.ok("logs", dev)
    assert "is stopped (nobody used it for 30s)" in eva.gpuyard("ssh", dev).stderr
    assert stack.gpuyard("down", "--yes").returncode == 0
