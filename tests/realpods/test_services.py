"""Services on real pods: a job that waits for one, and the login in front of an internal one, with the real Caddy."""

import pytest

from gpuyard.clients.kube import label
from gpuyard.stack.model.names import ROLE_LABEL
from tests.members import Member, principal
from tests.realpods.images import PYTHON
from tests.realpods.outside import Client, give_address
from tests.realpods.test_runs import KUEUE
from tests.support import until

pytestmark = pytest.mark.e2e

SMALL = {"image": PYTHON, "cpu": "50m", "memory": "256Mi", "volumes": ["data"]}
SERVER = {"kind": "service", "port": 8000, "command": "exec python -m http.server -d /data $GPUYARD_PORT", **SMALL}
FETCH = 'python -c \'import os, urllib.request as web; print(web.urlopen(os.environ["MY_API_URL"] + "/ready").read())\''
PASSWORD = 'a "b" `c` {env.HOME} $(d) \\ :\u00e9\''


def test_a_job_waits_for_an_internal_service_that_asks_for_a_login(deploy, tmp_path):
    call = {"kind": "job", "gpus": 1, "needs": ["my-api"], "command": FETCH, **SMALL}
    workloads = {
        "my-api": SERVER | {"ready": "/ready", "replicas": 2, "expose": "internal", "passwordSecret": "pw"},
        "call": call,
        "template": call | {"start": "manual"},
        "front": SERVER | {"needs": ["my-api"], "setup": FETCH},
    }
    stack = deploy("served", secrets={"pw": {"secure": "x"}}, workloads=workloads)
    stack.pulumi("config", "set", "--secret", "--path", "gpuyard:secrets.pw", PASSWORD)
    stack.up()
    run = stack.gpuyard("submit", "template", "--yes").stdout.strip()
    until(lambda: "service-starting" in [each["name"] for each in stack.json("doctor")["findings"]])
    status = stack.json("status")
    assert [status["workloads"]["call"][key] for key in ("phase", "detail")] == ["waiting", "once my-api is ready"]
    assert status["pools"]["gpu"]["gpusInUse"] == 0 and status["workloads"]["front"]["phase"] == "waiting"
    assert [label(pod, ROLE_LABEL) for pod in stack.status_of("call").pods] == ["after"]
    assert [each["phase"] for each in stack.json("runs")["runs"]] == ["waiting"] * 2

    (stack.data / "ready").write_text("served")
    stack.wait("call", "succeeded")
    stack.wait("front", "running")
    for name in ("call", run):
        assert "b'served'" in stack.gpuyard("logs", name, "--follow").stdout
    address = give_address(stack, "my-api")
    (root := tmp_path / "root.pem").write_text(stack.gpuyard("status", "--authority").stdout)
    client, page = Client(stack.cluster, root), f"https://{address}/ready"
    until(lambda: client.get(page)[0] == 401)
    assert client.get(page, "--user", f"gpuyard:{PASSWORD}") == (200, "served")
    assert client.get(f"http://{address}/ready", "--user", f"gpuyard:{PASSWORD}") == (308, "")
    assert stack.json("status")["workloads"]["my-api"]["address"] == f"https://{address}"
    assert [each["rank"] for each in stack.json("exec", "my-api", "--all", "--", "true")["ranks"]] == ["0", "1"]
    assert stack.changes() == []
    stack.destroy()


@pytest.mark.long
def test_run_gives_up_on_a_job_whose_service_never_answers(deploy):
    workloads = {
        "my-api": SERVER | {"command": "exec python -m http.server 9000", "startTimeout": "10s"},
        "call": {"kind": "job", "gpus": 1, "needs": ["my-api"], "command": FETCH, **SMALL},
    }
    stack = deploy("deaf", workloads=workloads)
    done = stack.gpuyard("run", "--yes", "--patience", "5", timeout=400)
    assert done.returncode == 1 and "does not answer on port 8000" in done.stdout + done.stderr
    assert not [each for each in stack.resources() if each["type"].startswith("kubernetes:")]


@pytest.mark.long
def test_a_member_s_run_waits_for_the_stack_s_service_and_takes_ssh(cluster, deploy, tmp_path):
    call = {"kind": "job", "start": "manual", "gpus": 1, "needs": ["my-api"], "command": f"{FETCH}; sleep 600"}
    workloads = {"my-api": SERVER | {"ready": "/ready"}, "call": call | SMALL | {"volumes": []}}
    team = {"members": principal("sam"), "gpus": {"gpu": 1}, "workloads": "call"}
    stack = deploy("shared", workloads=workloads, teams={"ml": team}, operators={"kueue": KUEUE})
    stack.up()
    (sam := Member("sam", cluster.kube, cluster.kubeconfig, tmp_path)).connect()
    (name,) = sam.submit("call")
    assert sam.runs()[name]["detail"] == "after my-api"
    (stack.data / "ready").write_text("served")
    until(lambda: sam.runs()[name]["phase"] == "running")
    until(lambda: "b'served'" in sam.ok("logs", name))
    assert sam.ok("ssh", name, "--", "echo $GPUYARD_RUN").strip() == name
    sam.ok("stop", name)
    stack.destroy()
