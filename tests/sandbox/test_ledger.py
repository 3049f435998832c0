"""The ledger and the history of a stack with teams, against the real API server."""

import json
import time
import zlib
from types import SimpleNamespace

import pytest

from gpuyard.agent.ledger import read_head
from gpuyard.agent.saved_logs import save_log
from gpuyard.agent.shelves import ConfigMaps, map_name
from gpuyard.clients.kube import name_of
from gpuyard.plan import check_file
from gpuyard.runs.records import Records
from gpuyard.sandbox.session import Sandbox
from gpuyard.stack.model.names import ROLE_LABEL, WORKLOAD_LABEL, history_bucket
from tests.members import Member, principal
from tests.support import BASE, Deployment, edited, make_project, until

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group(__name__)]

JOB = {"kind": "job", "start": "manual", "image": "x", "command": "true", "pool": "gpu", "gpus": 1, "cpu": 1}
PRICE = 7200
"""A node's, for an hour: a quarter of it costs 50 cents a second."""
STACK = {
    "cluster": {"kind": "existing", "context": "sandbox"},
    "pools": {"gpu": {"gpusPerNode": 4, "maxNodes": 2, "price": PRICE, "nodeSelector": {"pool": "gpu"}}},
    "workloads": {"train": JOB, "lab": {"kind": "workspace", "image": "x", "pool": "gpu", "gpus": 1, "cpu": 1}},
    "teams": {
        "a": {"members": [principal("ann")], "gpus": {"gpu": 2}, "workloads": ["train"]},
        "b": {"members": [principal("bob")], "gpus": {"gpu": 2}, "workloads": ["train"]},
    },
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ledger")
    project = make_project(folder / "stack", dev=STACK)
    with Sandbox(project, project.stack_files()) as box:
        stack = Deployment(project, box.copy)
        stack.up()
        stack.box, stack.kube, stack.plan = box, box.cluster.kube, check_file(project.stack_file("dev")).plan()
        stack.home, stack.a, stack.b = stack.plan.cluster.namespace, *(stack.plan.teams[key].namespace for key in "ab")
        stack.ann, stack.bob = (Member(name, stack.kube, box.copy.kubeconfig, folder) for name in ("ann", "bob"))
        stack.ann.connect()
        stack.bob.connect()
        yield stack


def entries(world, namespace, run, state):
    head = read_head(ConfigMaps(world.kube, world.home), namespace)
    found = (head.closed if state == "closed" else head.open.values()) if head else []
    return [each for each in found if each.run == run]


def run_for_a_while(world, member, namespace):
    (name,) = member.submit("train")
    until(lambda: entries(world, namespace, name, "open"))
    time.sleep(2)
    return name


def finish(world, namespace, name):
    world.box.cluster.kubelet.endings[name] = 0
    return until(lambda: entries(world, namespace, name, "closed"))


def row(report, run):
    return next(each for each in report["runs"] if each["run"] == run)


def kill_bookkeeper(kube, namespace):
    for pod in kube.list("pods", namespace, labelSelector=f"{ROLE_LABEL}=ledger"):
        kube.delete("pods", pod)


def test_a_run_on_part_of_a_node_pays_for_that_part(world):
    (entry,) = finish(world, world.a, name := run_for_a_while(world, world.ann, world.a))
    world.ann.wait([name], ["succeeded"])
    run, charged = world.ann.runs()[name], row(world.json("cost"), name)
    assert entry.end - entry.start == run["seconds"] >= 2
    assert charged["cost"] == run["cost"] == run["seconds"] / 2
    assert (charged["team"], charged["user"]) == ("a", world.ann.user)
    assert row(json.loads(world.ann.ok("cost", "--json")), name) == charged
    assert name not in world.bob.ok("cost", "--json")


def test_a_member_can_neither_erase_spend_nor_move_it_to_another_team(world):
    name = run_for_a_while(world, world.bob, world.b)
    record = world.kube.get("configmaps", f"gpuyard-run-{name}", world.b)
    about = json.loads(record["data"]["about"]) | {"team": "a", "perHour": 0, "gpus": 0, "wholeGpus": 0}
    world.bob.kube.patch("configmaps", record, {"data": {"about": json.dumps(about)}})
    world.bob.kube.delete("configmaps", record)
    first = row(world.json("cost"), name)
    assert (first["team"], first["cost"] >= 1) == ("b", True)
    assert world.bob.kubectl("delete", "job", name, "-n", world.b).returncode == 0
    until(lambda: entries(world, world.b, name, "closed"))
    assert row(world.json("cost"), name)["cost"] >= first["cost"] - 2
    own, theirs = (map_name(f"{each}/ledger/head") for each in (world.b, world.a))
    assert world.bob.kubectl("get", "configmap", own, "-n", world.home).returncode == 0
    for act in (
        f"get configmap {theirs} -n {world.home}",
        f"delete configmap {own} -n {world.home}",
        f"annotate configmap {own} a=b -n {world.home}",
        f"delete deployment gpuyard-ledger -n {world.home}",
        f"delete rolebinding gpuyard-ledger -n {world.b}",
    ):
        assert "Forbidden" in world.bob.kubectl(*act.split()).stderr, act


def test_a_job_from_kubectl_counts_whatever_it_calls_itself(world):
    main = {"name": "main", "image": "x", "resources": {"limits": {"nvidia.com/gpu": 2}, "requests": {"cpu": "1"}}}
    pod = {"restartPolicy": "Never", "nodeSelector": {"pool": "gpu"}, "containers": [main]}
    pod["tolerations"] = list(world.plan.pools["gpu"].tolerations)
    template = {"metadata": {"labels": {ROLE_LABEL: "guard", "gpuyard.io/team": "b"}}, "spec": pod}
    about = {"name": "by-hand", "labels": {"kueue.x-k8s.io/queue-name": "a.gpu"}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": about, "spec": {"template": template}}
    made = world.ann.kubectl("create", "-n", world.a, body=job)
    assert made.returncode == 0, made.stderr
    (entry,) = until(lambda: entries(world, world.a, "by-hand", "open"))
    assert (entry.gpus, entry.per_hour, entry.user) == (2, PRICE / 2, None)
    world.ann.kubectl("delete", "job", "by-hand", "-n", world.a)
    until(lambda: entries(world, world.a, "by-hand", "closed"))


def test_a_workspace_s_time_stays_when_it_goes_to_sleep(world):
    until(lambda: entries(world, world.home, "lab", "open"))
    world.kube.patch("deployments", world.kube.get("deployments", "lab", world.home), {"spec": {"replicas": 0}})
    (entry,) = until(lambda: entries(world, world.home, "lab", "closed"))
    assert row(world.json("cost"), "lab")["cost"] == (entry.end - entry.start) / 2 > 0


def test_a_kill_of_its_pod_doubles_and_loses_nothing(world):
    ended = run_for_a_while(world, world.ann, world.a)
    finish(world, world.a, ended)
    going = run_for_a_while(world, world.ann, world.a)
    kill_bookkeeper(world.kube, world.home)
    (entry,) = finish(world, world.a, going)
    world.ann.wait([going], ["succeeded"])
    assert entry.end - entry.start == world.ann.runs()[going]["seconds"]
    assert len(entries(world, world.a, ended, "closed")) == 1


def test_a_new_ledger_starts_with_what_the_records_say(world):
    finish(world, world.a, name := run_for_a_while(world, world.ann, world.a))
    world.ann.wait([name], ["succeeded"])
    before = row(world.json("cost"), name)
    deployment = world.kube.get("deployments", "gpuyard-ledger", world.home)
    world.kube.patch("deployments", deployment, {"spec": {"replicas": 0}})
    until(lambda: not world.kube.list("pods", world.home, labelSelector=f"{ROLE_LABEL}=ledger"))
    for each in world.kube.list("configmaps", world.home):
        if name_of(each).startswith("gpuyard-ledger."):
            world.kube.delete("configmaps", each)
    assert "The ledger has not been begun" in world.ann.ok("cost")
    world.kube.patch("deployments", deployment, {"spec": {"replicas": 1}})
    assert len(until(lambda: entries(world, world.a, name, "closed"))) == 1
    assert row(world.json("cost"), name) == before


@pytest.mark.long
def test_on_gke_cost_and_logs_answer_after_down(sandboxed):
    team = {"members": ["ada@example.com"], "gpus": {"a100": 2}, "workloads": ["train"]}
    job = {"kind": "job", "image": "x", "command": "true", "pool": "a100"}
    sections = edited(BASE, {"teams.a": team, "workloads": {"train": job | {"start": "manual"}, "own": job}})
    stack = sandboxed(sections)
    stack.up()
    plan, box, kube = check_file(stack.project.stack_file("dev")).plan(), stack.box, stack.box.cluster.kube
    bucket, namespace = history_bucket(plan.cluster.names.prefix), plan.teams["a"].namespace
    policy = {each["role"]: each for each in box.google.store.policies[bucket]["bindings"]}
    assert [each.rpartition("/subject/")[2] for each in policy.pop("roles/storage.objectUser")["members"]] == [
        f"ns/{plan.cluster.namespace}/sa/gpuyard-ledger"
    ]
    assert policy.pop("roles/storage.objectViewer")["condition"]["expression"].endswith(f'/objects/{namespace}/")')
    assert not policy

    (name,) = stack.gpuyard("submit", "train", "--team", "a").stdout.split()
    until(
        lambda: [(each["phase"], each["seconds"] > 2) for each in stack.json("runs")["runs"]] == [("running", True)] * 2
    )
    box.cluster.kubelet.endings |= {name: 0, "own": 0}
    until(lambda: [each["phase"] for each in stack.json("runs")["runs"]] == ["succeeded"] * 2)
    costs = {each["name"]: each["cost"] for each in stack.json("runs")["runs"]}

    def save(run, key, text):
        """Saves a log as the keeper does. No kubelet is here to serve one."""
        submission = Records.of(plan, kube).find(run)[0]
        (pod,) = kube.list("pods", submission.namespace, labelSelector=f"{WORKLOAD_LABEL}={key}")
        submission.api = SimpleNamespace(call=kube.call, lines=lambda *_, **__: [b"2026-01-01T00:00:00.5Z " + text])
        assert save_log(submission, pod)
        until(lambda: not kube.list("configmaps", submission.namespace, labelSelector="gpuyard.io/part=log"))

    save(name, name, b"loss=0.25")
    save("own", "own", b"from up")
    save(name, name, b"rewritten")
    assert stack.gpuyard("logs", name).stdout == "[0] loss=0.25\n"
    kube.delete("configmaps", kube.get("configmaps", f"gpuyard-run-{name}", namespace))
    assert stack.gpuyard("logs", name).stdout == "[0] loss=0.25\n"
    assert stack.changes() == []

    done = stack.gpuyard("down", "--yes")
    assert bucket in done.stdout + done.stderr
    assert [stack.gpuyard("logs", each).stdout for each in (name, "own")] == ["[0] loss=0.25\n", "[0] from up\n"]
    assert "is not up" in stack.gpuyard("logs", "train-0101-bbbbb").stderr
    assert {each["run"]: each["cost"] for each in stack.json("cost")["runs"]} == pytest.approx(costs, abs=2e-4)
    assert bucket in stack.gpuyard("kept").stdout

    head = box.google.buckets / bucket / namespace / "ledger/head"
    book = json.loads(zlib.decompress(head.read_bytes()))
    for each in book["closed"]:
        each[3:5] = [moment - 40 * 86400 for moment in each[3:5]]
    head.write_bytes(zlib.compress(json.dumps(book).encode()))
    assert [name in str(stack.json("cost", "--since", each)) for each in ("30d", "60d")] == [False, True]


@pytest.mark.long
def test_the_next_up_takes_the_history_back_and_a_removed_team_stays_in_it(sandboxed):
    team = {"members": ["ada@example.com"], "gpus": {"a100": 2}, "workloads": ["train"], "volumes": ["data"]}
    sections = edited(BASE, {"teams.a": team, "workloads.train.start": "manual", "workloads.train.nodes": 1})
    stack = sandboxed(sections)
    stack.up()
    (name,) = stack.gpuyard("submit", "train", "--team", "a").stdout.split()
    until(lambda: name in str(stack.json("cost")["runs"]) and "not been begun" not in str(stack.json("cost")))
    assert stack.gpuyard("down", "--yes").returncode == 0
    stack.write(edited(sections, {"teams": {"b": team}}))
    assert "Taking back" in stack.up()
    assert [each["team"] for each in stack.json("cost")["teams"]] == ["a"]
    assert stack.changes() == []
    stack.write(edited(sections, {"teams": None}))
    assert "stays, with the ledger" in stack.up()
