"""A team's runs against the real API server and Kueue: chains, secrets, turns, and what a member writes by hand."""

import base64
import json
import subprocess
import sys
import time
import zlib

import pytest

from gpuyard.agent.keeper import Keeper
from gpuyard.agent.record import Closing
from gpuyard.agent.submission import packed
from gpuyard.clients.kube import Kube, name_of
from gpuyard.plan import check_file
from gpuyard.runs.listing import statuses
from gpuyard.runs.records import Records
from gpuyard.sandbox.session import Sandbox
from gpuyard.stack.model.publication import KEY
from tests.members import Member, principal
from tests.support import Deployment, gpuyard, make_project, until

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group(__name__)]
long = pytest.mark.long

TOKEN = "hf_" + "a1" * 17
JOB = {"kind": "job", "start": "manual", "image": "x", "command": "true", "pool": "gpu", "gpus": 1, "cpu": 1}
SMALL = JOB | {"pool": None, "gpus": 0, "cpu": 0.1, "memory": "128Mi"}
STACK = {
    "cluster": {"kind": "existing", "context": "sandbox"},
    "pools": {"gpu": {"gpusPerNode": 4, "maxNodes": 2, "nodeSelector": {"pool": "gpu"}}},
    "workloads": {
        "prepare": SMALL,
        "train": JOB,
        "urgent": JOB | {"priority": 5},
        "evaluate": SMALL | {"after": ["train"]},
        "ray": JOB | {"kind": "ray-job", "image": "rayproject/ray:2.54.0"},
        "download": SMALL | {"start": "auto"},
        "report": SMALL | {"after": ["download"]},
    },
    "teams": {
        "a": {
            "members": [principal("ann"), principal("amy")],
            "gpus": {"gpu": 2},
            "workloads": ["prepare", "train", "urgent", "evaluate", "ray"],
        },
        "b": {"members": [principal("bob")], "gpus": {"gpu": 6}, "workloads": ["prepare", "train"]},
    },
}


class World(Deployment):
    def __init__(self, project, box, folder):
        super().__init__(project, box.copy)
        self.box, self.kube, self.plan = box, box.cluster.kube, check_file(project.stack_file("dev")).plan()
        self.a, self.b = (self.plan.teams[key].namespace for key in "ab")
        self.ann, self.amy, self.bob = (
            Member(name, self.kube, box.copy.kubeconfig, folder) for name in ("ann", "amy", "bob")
        )
        self.records = Records.of(self.plan, self.kube)

    def end(self, *names, code=0):
        self.box.cluster.kubelet.endings |= dict.fromkeys(names, code)

    def runs(self):
        return {each.name: each for each in statuses(self.kube, self.records.all())}

    def wait(self, names, phases):
        def now():
            return [*map({name: each.phase for name, each in self.runs().items()}.get, names)]

        try:
            until(lambda: now() == phases, pause=1)
        except AssertionError:
            assert now() == phases

    def closed(self, name):
        until(lambda: self.records.find(name)[0].closing)

    def keeper(self, namespace):
        """One with the real one's rights, whose errors the test sees."""
        kube = Kube(self.box.cluster.plane.kubeconfig_for(namespace, "gpuyard-runs"))
        return Keeper(kube, namespace, self.plan.cluster.names.prefix)

    def refused(self, member, *args):
        done = member.gpuyard("submit", *args)
        assert (done.returncode, done.stdout) == (1, ""), done.stderr
        return done.stderr


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("members")
    project = make_project(folder / "stack", dev=STACK)
    with Sandbox(project, project.stack_files()) as box:
        world = World(project, box, folder)
        world.up()
        for member in (world.ann, world.amy, world.bob):
            member.connect()
        yield world


@pytest.fixture
def world(deployed):
    """The teams have no run at the start of a test."""
    yield deployed
    for namespace in (deployed.a, deployed.b):
        parts = {"labelSelector": "gpuyard.io/submission"}
        deployed.kube.call("DELETE", f"/api/v1/namespaces/{namespace}/configmaps", None, **parts)
        for root, plural in (("batch/v1", "jobs"), ("ray.io/v1", "rayjobs")):
            path = f"/apis/{root}/namespaces/{namespace}/{plural}"
            deployed.kube.call("DELETE", path, {"propagationPolicy": "Background"}, **parts)
        until(lambda namespace=namespace, parts=parts: not deployed.kube.list("pods", namespace, **parts))


def test_a_chain_with_a_secret(world):
    ann, kube = world.ann, world.kube
    first = ann.submit("prepare", "--sweep", "PART=1,2")
    sweep, ann.env["HF_TOKEN"] = first[0].removesuffix("-0"), TOKEN
    done = ann.gpuyard("submit", "train", "--after", sweep, "--secret", "HF_TOKEN", "--verbose")
    (second,), (third,) = done.stdout.split(), ann.submit("evaluate")
    world.end(first[0])
    world.wait([*first, second, third], ["succeeded", "running", "waiting", "waiting"])
    assert [ann.runs()[each]["detail"] for each in (second, third)] == [f"after {sweep}", f"after {second}"]
    assert not any(kube.get("jobs", each, world.a) for each in (second, third))

    world.end(first[1])
    world.wait([second, third], ["running", "waiting"])
    (pod,) = kube.list("pods", world.a, labelSelector=f"gpuyard.io/workload={second}")
    (source,) = (e["valueFrom"]["secretKeyRef"] for e in pod["spec"]["containers"][0]["env"] if e["name"] == "HF_TOKEN")
    secret = kube.get("secrets", source["name"], world.a)
    assert base64.b64decode(encoded := secret["data"][source["key"]]).decode() == TOKEN
    others = [kube.list(each, world.a) for each in ("configmaps", "jobs", "pods", "events", "workloads")]
    record = world.records.find(second)[0]
    elsewhere = json.dumps([others, secret["metadata"], record.objects(0), done.stderr, ann.runs()])
    assert [each for each in (TOKEN, encoded) if each in elsewhere] == []

    world.end(second, third)
    world.wait([second, third], ["succeeded", "succeeded"])
    until(lambda: not kube.get("secrets", source["name"], world.a))


@long
def test_a_failure_ends_what_waits_and_each_can_be_resumed(world):
    ann = world.ann
    (first,) = ann.submit("prepare")
    (second,), (third,) = ann.submit("train", "--after", "prepare"), ann.submit("evaluate")
    world.end(first, code=1)
    world.wait([first, second, third], ["failed", "blocked", "blocked"])
    assert ann.runs()[third]["detail"] == f"{second} never started, since {first} failed"
    for args in (["train", "--after", first], ["evaluate"], ["--resume", second]):
        assert f"{first} failed" in world.refused(ann, *args)

    del world.box.cluster.kubelet.endings[first]
    for each in (first, second):
        ann.submit("--resume", each)
    world.wait([first, second], ["running", "waiting"])
    ann.ok("stop", first)
    world.wait([second], ["blocked"])
    assert world.runs()[second].detail == f"{first} was stopped"


@long
def test_a_wait_that_cannot_be_is_refused(world):
    (theirs,), (amys,) = world.bob.submit("prepare"), world.amy.submit("train")
    assert f"no run {theirs} that you can see" in world.refused(world.ann, "train", "--after", theirs)
    assert "of the team b" in world.gpuyard("submit", "train", "--team", "a", "--after", theirs).stderr
    assert "no run download in the team a" in world.refused(world.ann, "train", "--after", "download")
    assert "you have no run of train" in world.refused(world.ann, "evaluate")
    waiting, free = world.ann.submit("evaluate", "--after", amys) + world.ann.submit("evaluate", "--set", "after=null")
    world.wait([waiting, free], ["waiting", "running"])
    world.end(free)
    world.closed(free)
    (later,) = world.ann.submit("prepare", "--after", free, "--after", amys)
    assert "would wait for itself" in world.refused(world.ann, "--resume", free, "--after", later)


@long
def test_the_record_outlasts_the_job_and_is_kept_while_it_is_waited_for(world):
    (old,), (unneeded,), (slow,) = (world.ann.submit("prepare") for _ in range(3))
    world.end(old, unneeded)
    world.closed(old), world.closed(unneeded)
    world.kube.delete("jobs", world.kube.get("jobs", old, world.a), propagationPolicy="Background")
    (last,) = world.ann.submit("train", "--after", old, "--after", slow)
    for each in (old, unneeded):
        world.records.find(each)[0].note({"closed.0": Closing(time.time() - 31 * 86400, 0)})
    world.keeper(world.a).tidy(patience=60)
    assert (old in world.runs(), unneeded in world.runs()) == (True, False)
    world.end(slow)
    world.wait([last], ["running"])


@long
def test_stopping_a_job_from_up_ends_what_waits_for_it(world):
    names = [world.gpuyard("submit", "report", *args).stdout.strip() for args in ([], ["--after", "download"])]
    world.wait(names, ["waiting", "waiting"])
    assert world.gpuyard("stop", "download").returncode == 0
    world.wait(names, ["blocked", "blocked"])
    assert world.runs()[names[0]].detail == "download was stopped"
    assert "download was stopped" in world.gpuyard("submit", "report").stderr


@long
def test_every_ray_pod_gets_a_secret_and_resuming_asks_for_it_again(world):
    ann = world.ann
    ann.env["HF_TOKEN"] = TOKEN
    (name,) = ann.submit("ray", "--secret", "HF_TOKEN")

    def secrets():
        cluster = until(lambda: world.kube.get("rayjobs", name, world.a))["spec"]["rayClusterSpec"]
        pods = [each["template"]["spec"] for each in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]
        found = [next(each for each in pod["containers"][0]["env"] if each["name"] == "HF_TOKEN") for pod in pods]
        return [world.kube.get("secrets", each["valueFrom"]["secretKeyRef"]["name"], world.a) for each in found]

    head, worker = secrets()
    assert head == worker
    ann.ok("stop", name)
    until(lambda: not world.kube.get("secrets", name_of(head), world.a))
    assert "Pass them again: --secret HF_TOKEN" in world.refused(ann, "--resume", name)
    ann.env["HF_TOKEN"] = "a newer value"
    ann.submit("--resume", name, "--secret", "HF_TOKEN")
    assert [base64.b64decode(each["data"]["HF_TOKEN"]) for each in secrets()] == [b"a newer value"] * 2


@long
def test_the_secret_of_a_killed_submit_is_deleted(world):
    program = """
import os, sys
from gpuyard.cli.app import main
from gpuyard.clients.kube import Kube
create = Kube.create
Kube.create = lambda self, plural, body: [create(self, plural, body), plural == "secrets" and os._exit(9)][0]
main()
"""
    argv, env = [sys.executable, "-c", program, "submit", "train", "--secret", "A"], world.bob.env | {"A": TOKEN}
    assert subprocess.run(argv, env=env, cwd=world.bob.folder, input="", check=False).returncode == 9
    assert len(world.kube.list("secrets", world.b, labelSelector="gpuyard.io/part=secret")) == 1
    until(lambda: not world.kube.list("secrets", world.b, labelSelector="gpuyard.io/part=secret"))


def test_a_sweep_does_not_starve_a_teammate(world):
    sweep = world.ann.submit("train", "--sweep", "N=0,1,2,3,4,5,6,7,8,9")
    world.wait(sweep, ["running", "running", "queued", *["waiting"] * 7])
    (single,) = world.amy.submit("train", "--set", "gpus=2")
    until(lambda: world.runs()[single].queue_position == 2)
    # It needs both GPUs, so the sweep must leave one idle for a while.
    world.end(*sweep[:2])
    world.wait([*sweep[:3], single], ["succeeded", "succeeded", "running", "queued"])
    time.sleep(8)
    assert world.runs()[sweep[3]].phase == "waiting"
    world.end(sweep[2])
    world.wait([single, *sweep[3:5]], ["running", "queued", "waiting"])
    world.end(single)
    world.wait(sweep[3:7], ["running", "running", "queued", "waiting"])


@long
def test_a_sweep_with_a_priority_goes_first(world):
    sweep = world.ann.submit("urgent", "--sweep", "N=0,1,2,3")
    world.wait(sweep, ["running", "running", "queued", "waiting"])
    (single,) = world.amy.submit("train")
    world.wait([sweep[3], single], ["queued", "queued"])
    world.end(*sweep[:2])
    world.wait([*sweep[2:], single], ["running", "running", "queued"])


@long
def test_a_sweep_fills_what_a_waiting_run_cannot_use(world):
    bob = world.bob
    (holder,), (large,) = (bob.submit("train", "--set", "gpus=4") for _ in range(2))
    world.wait([holder, large], ["running", "queued"])
    small, sweep = bob.submit("prepare", "--sweep", "N=0,1,2,3"), bob.submit("train", "--sweep", "N=0,1,2,3")
    world.wait([*small, *sweep], [*["running"] * 6, "queued", "waiting"])


def forged(world, real, number, about=(), data=(), binary=(), **top):
    """Has a member write a copy of a real record, with changes. Returns its name."""
    name = f"train-0101-fk{number:03}"
    stored = json.loads(json.dumps(real.record).replace(real.name, name))
    objects = {"objects": packed(json.dumps(real.objects(0)).replace(real.name, name).encode())} | dict(binary)
    texts = {"format": "2", "about": json.dumps(json.loads(stored["data"]["about"]) | dict(about))} | dict(data)
    metadata = {key: stored["metadata"][key] for key in ("name", "namespace", "labels")}
    writer = world.kube if top else world.ann.kube  # a team's policy refuses an immutable one
    writer.create("configmaps", {"metadata": metadata, "data": texts, "binaryData": objects, **top})
    return name


@long
def test_a_garbled_record_holds_up_nothing(world):
    ann, kube = world.ann, world.kube
    (model,) = ann.submit("prepare")
    real, made = world.records.find(model)[0], {"made.0": '{"at": 1}'}
    skipped = [
        {"data": {"made.0": "oops"}},
        {"data": {"about": "[" * 2000}},
        {"data": {"format": '"2"'}},
        {"data": {"closed.0": "oops"}},
        {"data": {"made.99999999999": '{"at": 1}'}},
        {"data": {"end.0": '{"phase": "running", "detail": "", "at": 1, "started": 1, "seconds": 1}'}},
        {"about": {"parallel": 0}},
        {"about": {"perHour": float("nan")}},
        {"about": {"overrides": {"env": float("inf")}}},
        {"about": {"sweep": [["A", [1]]]}},
        {"about": {"after": [["Job", world.a, f"j{each}"] for each in range(5000)]}},
        {"about": {"after": [["Job", world.a, "a b?"]]}},
        {"about": {"workload": "not, a (label", "jobUid": "x"}, "data": made},
        {"about": {"jobUid": "x", "jobName": "gpuyard-runs"}, "data": made},
        {"immutable": True},
    ]
    bomb = base64.b64encode(zlib.compress(bytes(300_000_000))).decode()
    failing = [{"binary": {"objects": each}} for each in (bomb, "", packed(b"[" * 100_000), packed(b"[{}]"))]
    odd = [
        {"about": {"after": [["Job", world.b, "theirs"]]}},
        {"about": {"afterRuns": ["train-0101-fk000"], "user": "\ud800"}},
        {
            "about": {"uses": ["pool invented"], "sweep": [["A", ["x"] * 200]]},
            "data": {f"made.{n}": '{"at": 1}' for n in range(200)},
        },
    ]
    names = [forged(world, real, number, **each) for number, each in enumerate([*skipped, *failing, *odd])]
    ours = {"gpuyard.io/stack": world.plan.cluster.names.prefix}
    for name, labels in (("code", {"gpuyard.io/part": "code"}), (f"gpuyard-attempts-{names[-1]}-0", {})):
        metadata = {"name": name, "namespace": world.a, "labels": labels and ours | labels}
        ann.kube.create("configmaps", {"metadata": metadata, "data": {"history": "[]"}})

    sweep = world.amy.submit("prepare", "--sweep", "N=1,2", "--parallel", "1")
    world.end(*sweep)
    world.wait([*sweep, *names[len(skipped) : -1]], [*["succeeded"] * 2, *["failed"] * 4, "waiting", "blocked"])
    world.keeper(world.a).tidy(patience=0)
    for done in (world.gpuyard("runs"), ann.gpuyard("runs", "--json")):
        assert (done.returncode, sweep[1] in done.stdout) == (0, True), done.stderr
        assert [each for each in names if f"{each} is skipped" in done.stderr] == names[: len(skipped)]
    for command in ("cost", "status", "doctor"):
        world.gpuyard(command)  # the helper fails on a traceback
    assert "kubectl delete" in world.gpuyard("stop", names[0]).stderr
    assert world.gpuyard("stop", *names[-3:]).returncode == 0
    world.closed(names[-1])
    assert f"the run {model} of" in world.gpuyard("down").stderr
    assert world.changes() == []
    assert kube.get("jobs", "gpuyard-runs", world.a)


@long
def test_a_run_is_its_namespace_s_whatever_its_record_says(world):
    (ours,), (theirs,) = world.ann.submit("train"), world.bob.submit("train")
    record = world.bob.kube.get("configmaps", f"gpuyard-run-{theirs}", world.b)
    about = json.loads(record["data"]["about"]) | {"team": "a"}
    world.bob.kube.patch("configmaps", record, {"data": {"about": json.dumps(about)}})
    copy = {"name": f"gpuyard-run-{theirs}", "namespace": world.a, "labels": record["metadata"]["labels"]}
    time.sleep(1)
    world.ann.kube.create("configmaps", {"metadata": copy, "data": record["data"]})
    listed = [(each["name"], each["team"]) for each in world.json("runs")["runs"] if each["workload"] == "train"]
    assert listed == [(ours, "a"), (theirs, "b")]
    assert world.gpuyard("stop", theirs).returncode == 0
    until(lambda: not world.kube.get("jobs", theirs, world.b))


@long
def test_the_publication_cannot_be_shadowed(world, tmp_path):
    kube, home = world.kube, world.plan.cluster.namespace
    real, own = (json.loads(kube.get("configmaps", "gpuyard-stack", each)["data"][KEY]) for each in (world.a, home))
    real["sections"]["workloads"]["train"]["image"] = "another"
    own["sections"]["cluster"]["namespace"] = "default"
    tag = world.plan.cluster.names.tag
    # The administrator writes these, so that it is the reader that is tested, and not the team's policies.
    for name, namespace, text in (
        ("a-first", world.a, json.dumps(real)),
        (f"gpuyard-stack-{tag}", world.a, json.dumps(real)),
        ("empty", world.a, "{}"),
        ("gpuyard-stack-deep", world.a, "[" * 100_000),
        ("gpuyard-stack", "default", "{}"),
        (f"gpuyard-stack-{tag}", "default", json.dumps(own | {"namespace": "default"})),
    ):
        metadata = {"name": name, "namespace": namespace, "labels": {"gpuyard.io/published": "true"}}
        kube.create("configmaps", {"metadata": metadata, "data": {KEY: text}})
    world.amy.connect()
    (name,) = world.amy.submit("train")
    assert kube.get("jobs", name, world.a)["spec"]["template"]["spec"]["containers"][0]["image"] == "x"
    env = world.copy.env | {"XDG_CONFIG_HOME": str(tmp_path), "KUBECONFIG": str(world.copy.kubeconfig)}
    done = gpuyard("connect", "--context", world.amy.context, "--json", cwd=tmp_path, env=env)
    assert [each["namespace"] for each in json.loads(done.stdout)["namespaces"]] == [home, world.a, world.b]
