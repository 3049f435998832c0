"""A member's own workspaces and services, and the servers that her team was given, on the real API server and Kueue."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuyard.clients.kube import label, name_of, url
from gpuyard.plan import check_file
from gpuyard.sandbox.session import Sandbox
from gpuyard.stack.model.names import WORKLOAD_LABEL
from tests.members import Member, principal
from tests.support import Deployment, make_project, until

pytestmark = [pytest.mark.e2e, pytest.mark.long, pytest.mark.xdist_group(__name__)]

CLAIM = {"kind": "claim", "size": "1Gi", "accessMode": "many"}
SERVICE = {"kind": "service", "image": "x", "command": "serve", "port": 8000}
OWN = {"start": "manual", "pool": "gpu", "gpus": 1, "cpu": 1, "memory": "1Gi"}
STACK = {
    "cluster": {"kind": "existing", "context": "sandbox"},
    "pools": {
        "gpu": {"gpusPerNode": 4, "maxNodes": 1, "nodeSelector": {"pool": "gpu"}},
        "cpu": {"gpusPerNode": 0, "nodeSelector": {"pool": "cpu"}},
    },
    "volumes": {"data": CLAIM, "runs": CLAIM},
    "workloads": {
        "dev": OWN | {"kind": "workspace", "image": "x", "volumes": ["data"], "idleStop": "1h"},
        "llm": SERVICE | OWN,
        "tracking": {"kind": "mlflow", "volumes": ["runs"], "pool": "cpu"},
        "payroll": SERVICE | {"pool": "cpu"},
    },
    "teams": {
        "a": {
            "members": [principal("ann"), principal("bob")],
            "gpus": {"gpu": 2},
            "volumes": ["data"],
            "workloads": ["dev", "llm", "tracking"],
        }
    },
}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("servers")
    project = make_project(folder / "stack", dev=STACK)
    with Sandbox(project, project.stack_files()) as box:
        stack, plan = Deployment(project, box.copy), check_file(project.stack_file("dev")).plan()
        stack.up()
        stack.kube, stack.own, stack.home = box.cluster.kube, plan.cluster.namespace, plan.teams["a"].namespace
        stack.kubelet = box.cluster.kubelet
        stack.ann, stack.bob = (Member(name, stack.kube, box.copy.kubeconfig, folder) for name in ("ann", "bob"))
        stack.ann.connect()
        stack.bob.connect()
        yield stack


def variables(stack, run):
    container = stack.kube.get("jobs", run, stack.home)["spec"]["template"]["spec"]["containers"][0]
    return {each["name"]: each.get("value") for each in container["env"]}


def test_each_member_has_a_workspace_of_her_own_within_the_quota(stack):
    ann, bob = stack.ann, stack.bob
    assert not stack.kube.list("jobs", stack.home, labelSelector=WORKLOAD_LABEL)
    assert "gpuyard submit -s dev dev" in ann.gpuyard("ssh", "dev").stderr
    (hers,), (his,) = ann.submit("dev"), bob.submit("dev")
    ann.wait([hers, his], ["running", "running"])
    homes = [variables(stack, each)["HOME"] for each in (hers, his)]
    assert homes[0] != homes[1]
    assert all(each.startswith("/data/home/dev.") for each in homes)
    passwords = [stack.kube.get("secrets", f"{each}-password", stack.home)["data"]["password"] for each in (hers, his)]
    assert len({*passwords, ""}) == 3

    assert f"You already have {hers}" in ann.gpuyard("submit", "dev").stderr
    assert "share one home" in ann.gpuyard("submit", "dev", "--sweep", "A=1,2").stderr
    submitted = ann.gpuyard("submit", "llm")
    llm = submitted.stdout.strip()
    assert f"http://{llm}.{stack.home}.svc:8000" in submitted.stderr
    assert stack.kube.get("services", llm, stack.home)["spec"]["type"] == "ClusterIP"
    ann.wait([llm], ["queued"])

    assert bob.ok("stop", "dev") == f"Stopped {his}.\n"
    ann.wait([hers, llm], ["running", "running"])
    assert "none of your runs" in bob.gpuyard("stop", "dev").stderr
    stack.kubelet.endings[hers] = 0
    ann.wait([hers], ["stopped"])
    assert ann.runs()[hers]["detail"] == "nobody used it for 1h"
    assert json.loads(ann.ok("doctor", "--json", llm))["ok"]
    assert llm in ann.ok("status")
    ann.ok("stop", "llm")


def test_submits_at_one_moment_leave_at_most_one_workspace_on_a_home(stack):
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: stack.bob.gpuyard("submit", "dev"), range(3)))
    going = [name for name, run in stack.bob.runs("--mine").items() if not run["ended"]]
    assert len(going) == sum(each.returncode == 0 for each in answers) <= 1
    assert all("share its home" in each.stderr for each in answers if each.returncode)
    for name in going:
        stack.bob.ok("stop", name)


def test_open_tracking_goes_through_the_team_s_namespace_and_takes_no_right_in_the_stack_s(stack):
    ann = stack.ann
    refused = ann.gpuyard("open", "payroll")
    assert refused.returncode == 1
    assert re.search(r"was given no payroll\. It can open: .*tracking", refused.stderr)

    # No container runs here, so the command gives up once the relay's pod has been admitted and placed.
    pods = url("pods", stack.home)
    since = stack.kube.call("GET", pods)["metadata"]["resourceVersion"]
    assert "Starting a pod that connects to tracking" in ann.gpuyard("open", "tracking", "--port", "0").stderr
    events = map(json.loads, stack.kube.lines(pods, watch="true", resourceVersion=since, timeoutSeconds="20"))
    seen = (each["object"] for each in events if name_of(each["object"]).startswith("gpuyard-open-"))
    pod = next(each for each in seen if each["status"]["phase"] == "Running")
    service = next(each for each in stack.kube.list("services", stack.own) if label(each, WORKLOAD_LABEL) == "tracking")
    target = [f"{name_of(service)}.{stack.own}.svc", str(service["spec"]["ports"][0]["port"])]
    assert pod["spec"]["containers"][0]["command"][-2:] == target
    until(lambda: not stack.kube.get("pods", name_of(pod), stack.home), 60)
    for verb, resource, *more in (
        ("list", "pods"),
        ("get", "secrets"),
        ("create", "pods", "--subresource=portforward"),
        ("create", "pods", "--subresource=exec"),
        ("get", "services", "--subresource=proxy"),
    ):
        assert ann.kubectl("auth", "can-i", verb, resource, *more, "-n", stack.own).stdout.startswith("no")
