"""Services on real pods: a job that waits for one, and the login in front of a public one, with the real Caddy."""

import base64
import subprocess

import pytest

from gpuyard.clients.kube import label
from gpuyard.stack.model.names import ROLE_LABEL, WORKLOAD_LABEL
from tests.members import Member, principal
from tests.realpods.images import PYTHON
from tests.realpods.test_runs import KUEUE
from tests.support import until

pytestmark = pytest.mark.e2e

SMALL = {"image": PYTHON, "cpu": "50m", "memory": "256Mi", "volumes": ["data"]}
SERVER = {"kind": "service", "port": 8000, "command": "exec python -m http.server -d /data $GPUYARD_PORT", **SMALL}
FETCH = 'python -c \'import os, urllib.request as web; print(web.urlopen(os.environ["MY_API_URL"] + "/ready").read())\''
PASSWORD = 'a "b" `c` {env.HOME} $(d) \\ :\u00e9\''


def balancer(stack, workload):
    """The address behind a workload's load balancer, on the cluster's own network. No cloud gives it another here."""
    services = stack.cluster.kube.list("services", stack.live.namespace, labelSelector=f"{WORKLOAD_LABEL}={workload}")
    (spec,) = [each["spec"] for each in services if each["spec"]["type"] == "LoadBalancer"]
    return spec["clusterIP"], spec["ports"][0]["port"]


def answer(stack, workload, path, authorization=None):
    """Asks with curl, from inside the cluster's own network namespace."""
    host, port = balancer(stack, workload)
    curl = ["curl", "-sS", "--noproxy", "*", "-w", "%{http_code}", f"http://{host}:{port}{path}"]
    curl += ["-H", f"Authorization: {authorization}"] if authorization else []
    output = subprocess.check_output(["nsenter", "--net", f"--target={stack.cluster.machine.pid}", *curl], timeout=60)
    return int(output[-3:]), output[:-3]


def basic(user, password):
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def test_a_job_waits_for_a_public_service_that_asks_for_a_login(deploy):
    call = {"kind": "job", "gpus": 1, "needs": ["my-api"], "command": FETCH, **SMALL}
    workloads = {
        "my-api": SERVER | {"ready": "/ready", "replicas": 2, "expose": "public", "passwordSecret": "pw"},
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
    refused = [None, "Bearer", "Bearer wrong", basic("gpuyard", ""), basic("other", PASSWORD), "{env.BEARER}"]
    assert {answer(stack, "my-api", "/ready", each)[0] for each in refused} == {401}
    accepted = [basic("gpuyard", PASSWORD), f"Bearer {PASSWORD}"]
    assert [answer(stack, "my-api", "/ready", each) for each in accepted] == [(200, b"served")] * 2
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
    team = {"members": principal("ann"), "gpus": {"gpu": 1}, "workloads": "call"}
    stack = deploy("shared", workloads=workloads, teams={"ml": team}, operators={"kueue": KUEUE})
    stack.up()
    (ann := Member("ann", cluster.kube, cluster.kubeconfig, tmp_path)).connect()
    (name,) = ann.submit("call")
    assert ann.runs()[name]["detail"] == "after my-api"
    (stack.data / "ready").write_text("served")
    until(lambda: ann.runs()[name]["phase"] == "running")
    until(lambda: "b'served'" in ann.ok("logs", name))
    assert ann.ok("ssh", name, "--", "echo $GPUYARD_RUN").strip() == name
    ann.ok("stop", name)
    stack.destroy()
