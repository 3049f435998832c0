"""Teams against the real API server and the real Kueue: what a member may do, and what nothing lets one do."""

import json
import os
import time

import pytest

from gpuyard.agent.api import owned_by
from gpuyard.agent.keeper import Keeper
from gpuyard.agent.record import Closing
from gpuyard.clients.kube import Kube, holds, label, name_of
from gpuyard.plan import check_file
from gpuyard.runs.records import Records
from gpuyard.sandbox.project_copy import PLACEHOLDER
from gpuyard.sandbox.session import Sandbox
from gpuyard.stack.model.names import WORKLOAD_LABEL
from gpuyard.stack.model.publication import KEY
from tests.members import TwoTeams, principal
from tests.support import BASE, edited, gpuyard, make_project, until, write_files

pytestmark = pytest.mark.e2e

QUEUE = "kueue.x-k8s.io/queue-name"
CLAIM = {"kind": "claim", "size": "1Gi", "accessMode": "many", "onDestroy": "delete"}
JOB = {"kind": "job", "start": "manual", "image": "x", "command": "true", "pool": "gpu", "gpus": 1, "cpu": 1}
STACK = {
    "cluster": {"kind": "existing", "context": "sandbox"},
    "pools": {
        "gpu": {"gpusPerNode": 4, "maxNodes": 1, "nodeSelector": {"pool": "gpu"}},
        "dear": {"gpusPerNode": 8, "maxNodes": 1, "nodeSelector": {"pool": "dear"}},
    },
    "volumes": {"a-data": CLAIM, "b-data": CLAIM},
    "secrets": {"a-token": {"secure": "x"}, "b-token": {"secure": "x"}},
    "workloads": {
        "train": JOB | {"volumes": ["a-data"], "secretEnv": {"TOKEN": "a-token"}},
        "tune": JOB | {"volumes": ["b-data"], "secretEnv": {"TOKEN": "b-token"}},
        "prepare": JOB | {"start": "auto", "pool": None, "gpus": 0},
        "ray": JOB | {"kind": "ray-job", "image": "rayproject/ray:2.54.0", "after": ["prepare"]},
    },
    "teams": {
        "a": {
            "members": [principal("ann")],
            "gpus": {"gpu": 2},
            "borrow": True,
            "volumes": ["a-data"],
            "workloads": ["train", "ray"],
        },
        "b": {"members": [principal("bob")], "gpus": {"gpu": 2}, "volumes": ["b-data"], "workloads": ["tune"]},
    },
}


class World(TwoTeams):
    people = ("ann", "bob", "eve")

    def end(self, *names, code=0):
        self.box.cluster.kubelet.endings |= dict.fromkeys(names, code)

    def gpus_in_use(self, namespace):
        pods = (each for each in self.kube.list("pods", namespace) if each["status"]["phase"] == "Running")
        return sum(
            int(each["spec"]["containers"][0]["resources"].get("limits", {}).get("nvidia.com/gpu", 0)) for each in pods
        )

    def clear(self):
        for member in (self.ann, self.bob):
            if going := [name for name, run in member.runs().items() if not run["ended"]]:
                member.ok("stop", *going)
        until(lambda: not self.gpus_in_use(self.a) and not self.gpus_in_use(self.b))


def job(name, gpus=1, queue=None, metadata=None, container=None, **pod):
    """A Job as a member would write it by hand."""
    main = {"name": "main", "image": "x", "resources": {"limits": {"nvidia.com/gpu": gpus} if gpus else {}}}
    spec = {"restartPolicy": "Never", "nodeSelector": {"pool": "gpu"}, "containers": [main | (container or {})], **pod}
    about = {"name": name, "labels": {QUEUE: queue} if queue else {}} | (metadata or {})
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": about, "spec": {"template": {"spec": spec}}}


def test_teams(tmp_path):
    """One sandbox serves all of these steps, since making one takes longer than they do."""
    project = make_project(tmp_path / "stack", dev=STACK)
    with Sandbox(project, project.stack_files()) as box:
        world = World(project, box, tmp_path)
        world.up()
        for step in (
            connecting,
            forbidden_acts,
            borrowing,
            sweeping,
            ray_runs,
            tidying,
            older_client,
            updating,
            destroying,
        ):
            step(world)


def connecting(world):
    assert "The team a" in (said := world.ann.connect())
    assert "ray and train" in said
    assert "The team a" not in world.bob.connect()
    refused = world.eve.gpuyard("connect", "--context", world.eve.context)
    assert refused.returncode == 1
    assert f"no stack that {world.eve.user} is allowed to use" in refused.stderr
    assert [label(each, WORKLOAD_LABEL) for each in world.kube.list("jobs", labelSelector=WORKLOAD_LABEL)] == [
        "prepare"
    ]
    everything = json.dumps(world.kube.list("configmaps", labelSelector="gpuyard.io/published"))
    assert PLACEHOLDER not in everything
    own = world.kube.get("configmaps", "gpuyard-stack", world.a)["data"][KEY]
    assert [word for word in ("b-token", "b-data", "tune", "bob") if word in own] == []
    assert list(world.kube.get("secrets", "gpuyard-secrets", world.a)["data"]) == ["a-token"]
    assert "no job tune that you can submit" in world.ann.gpuyard("submit", "tune").stderr
    assert "secrets has no b-token" in world.ann.gpuyard("submit", "train", "--set", "secretEnv.X=b-token").stderr
    assert json.loads(world.ann.ok("status", "--json"))["workloads"]["train"]["phase"] == "template"


def forbidden_acts(world):
    ann, bob, a, b, kube = world.ann, world.bob, world.a, world.b, world.kube
    (theirs,) = ann.submit("train")
    ann.wait([theirs], ["running"])
    pod = name_of(kube.list("pods", a, labelSelector=f"{WORKLOAD_LABEL}={theirs}")[0])
    for act in (
        f"get secret gpuyard-secrets -n {a}",
        f"get secret gpuyard-secrets -n {world.plan.cluster.namespace}",
        f"delete job {theirs} -n {a}",
        f"delete pod {pod} -n {a}",
        f"get configmaps -n {a}",
        f"logs {pod} -n {a}",
        f"create token {world.plan.workloads['train'].account} -n {a}",
        f"create job theirs --image=x -n {a}",
        f"run bare --image=x -n {b}",
        f"create deployment many --image=x -n {b}",
        f"create serviceaccount {world.plan.workloads['train'].account} -n {b}",
        f"create rolebinding more --clusterrole=admin --user={bob.user} -n {b}",
        f"label namespace {b} pod-security.kubernetes.io/enforce=privileged --overwrite",
        f"delete resourcequota gpuyard-team -n {b}",
        f"delete clusterqueue {world.plan.cluster.names.prefix}.b.gpu",
        f"delete configmap gpuyard-stack -n {b}",
        f"annotate configmap gpuyard-stack a=b -n {b}",
        f"create service loadbalancer open --tcp=80 -n {b}",
    ):
        assert "forbidden" in bob.kubectl(*act.split()).stderr.lower(), act
    # A record that would have an administrator's `stop` delete something else, or break `runs` for everyone.
    real = kube.get("configmaps", f"gpuyard-run-{theirs}", a)
    for number, change in enumerate(({"kind": "ResourceQuota"}, {"name": "../x"}, {"user": None}, {"sweep": 3})):
        about = json.loads(real["data"]["about"]) | {"name": (name := f"tune-0101-fake{number}")} | change
        metadata = {"name": f"gpuyard-run-{name}", "namespace": b, "labels": real["metadata"]["labels"]}
        bob.kube.create("configmaps", {"metadata": metadata, "data": real["data"] | {"about": json.dumps(about)}})
    assert [each["name"] for each in world.json("runs")["runs"] if not each["fromUp"]] == [theirs]
    assert bob.kubectl("delete", "configmaps", "-n", b, "-l", "gpuyard.io/part").returncode == 0
    assert "has no run" in bob.gpuyard("stop", theirs).stderr

    assert bob.kubectl("create", "-n", b, body=job("fine", 2, "b.gpu")).returncode == 0
    until(lambda: world.gpus_in_use(b) == 2)
    uid = kube.get("jobs", "fine", b)["metadata"]["uid"]
    parent = {"apiVersion": "batch/v1", "kind": "Job", "name": "fine", "uid": uid, "controller": True}
    prebuilt = {QUEUE: "b.gpu", "kueue.x-k8s.io/prebuilt-workload-name": "x"}
    first = [{"name": "first", "image": "x", "resources": {"limits": {"nvidia.com/gpu": 1}}}]
    for said, body in (
        ("needs the label", job("unqueued")),
        ("needs the label", job("hidden", 0, initContainers=first)),
        ("needs the label", job("their-queue", queue="a.gpu")),
        ("needs the label", job("other-pool", queue="b.gpu", nodeSelector={"pool": "dear"})),
        ("must wait for Kueue", job("child", queue="b.gpu", metadata={"ownerReferences": [parent]})),
        ("must wait for Kueue", job("prebuilt", metadata={"labels": prebuilt})),
        ("must wait for Kueue", job("gpuyard-runs", queue="b.gpu")),
        ("not privileged", job("root", 0, container={"securityContext": {"privileged": True}})),
        ("own claims", job("node", 0, volumes=[{"name": "v", "hostPath": {"path": "/"}}])),
        ("own claims", job("share", 0, volumes=[{"name": "v", "nfs": {"server": "192.0.2.1", "path": "/"}}])),
        ("priorityClassName", job("first", 0, priorityClassName="system-node-critical")),
    ):
        assert said in (done := bob.kubectl("create", "-n", b, body=body)).stderr, (name_of(body), done.stderr)

    # The API server takes these Jobs, and none of them ever has a pod on a node.
    their_claim = [{"name": "v", "persistentVolumeClaim": {"claimName": "a-data"}}]
    idle = [
        job("more", 1, "b.gpu"),
        job("identity", 0, nodeSelector={}, serviceAccountName=world.plan.workloads["train"].account),
        job("volume", 0, nodeSelector={}, volumes=their_claim),
        job("network", 0, nodeSelector={}, hostNetwork=True),
    ]
    for body in idle:
        assert (done := bob.kubectl("create", "-n", b, body=body)).returncode == 0, done.stderr
    assert "forbidden" in bob.kubectl("patch", "job/more", "-n", b, "-p", '{"spec":{"suspend":false}}').stderr
    for words in ("violates PodSecurity", "not found"):
        until(lambda words=words: any(words in each["message"] for each in kube.list("events", b)))
    assert [label(each, "job-name") for each in kube.list("pods", b) if each["spec"].get("nodeName")] == ["fine"]
    assert bob.kubectl("delete", "jobs", "--all", "-n", b).returncode == 0
    assert ann.phases([theirs]) == ["running"]
    world.clear()


def borrowing(world):
    ann, bob = world.ann, world.bob
    own = bob.submit("tune", "--sweep", "N=1,2,3")
    until(lambda: sorted(bob.phases(own)) == ["queued", "running", "running"])
    assert [each["queuePosition"] for each in bob.runs().values() if each["phase"] == "queued"] == [1]
    assert "has a quota of 2" in bob.gpuyard("submit", "tune", "--set", "gpus=3").stderr
    world.clear()

    borrowed = ann.submit("train", "--sweep", "N=1,2,3,4")
    ann.wait(borrowed, ["running"] * 4)
    (back,) = bob.submit("tune", "--set", "gpus=2")
    bob.wait([back], ["running"])
    until(lambda: sorted(ann.phases(borrowed)) == ["queued", "queued", "running", "running"])
    assert (world.gpus_in_use(world.a), world.gpus_in_use(world.b)) == (2, 2)
    assert world.json("status")["pools"]["gpu"]["gpusInUse"] == 4
    world.end(back)
    ann.wait(borrowed, ["running"] * 4)
    assert not any(world.kube.get("jobs", name, world.a)["status"].get("failed") for name in borrowed)
    world.clear()


def sweeping(world):
    ann = world.ann
    names = ann.submit("train", "--sweep", "A=1,2", "--sweep", "B=x,y", "--parallel", "1")
    ann.wait(names, ["running", "waiting", "waiting", "waiting"])
    assert [ann.runs()[name]["values"] for name in names] == [{"A": a, "B": b} for a in "12" for b in "xy"]
    ann.ok("stop", names[1])
    world.end(names[0], code=1)
    ann.wait(names, ["failed", "stopped", "running", "waiting"])
    assert world.gpus_in_use(world.a) == 1
    # The keeper keeps nothing in its head, and a Job that was deleted by hand is not made again.
    (keeper,) = world.kube.list("pods", world.a, labelSelector="gpuyard.io/role=keeper")
    world.kube.delete("pods", keeper)
    assert ann.kubectl("delete", "job", names[2], "-n", world.a).returncode == 0
    ann.wait(names, ["failed", "stopped", "stopped", "running"])
    world.end(names[3])
    ann.wait(names, ["failed", "stopped", "stopped", "succeeded"])
    assert ann.runs()[names[1]]["detail"] == f"by {ann.user}"
    assert "had already ended" in ann.ok("stop", names[3])
    assert set(names) <= {each["name"] for each in world.json("runs")["runs"]}


def ray_runs(world):
    (name,) = world.ann.submit("ray")
    assert world.ann.runs()[name]["detail"] == "after prepare"
    world.end("prepare")
    until(lambda: world.gpus_in_use(world.a) == 1)
    assert len(world.kube.get("secrets", f"{name}-token", world.a)["data"]["auth_token"]) == 64
    made = world.kube.get("rayjobs", name, world.a)
    for said, edits in (
        ("needs the label", {"metadata.labels": {}}),
        ("of a fixed size", {"metadata.labels": {}, "spec.rayClusterSpec.enableInTreeAutoscaling": True}),
    ):
        body = edited(made | {"metadata": {"name": "by-hand"}}, edits | {"status": None})
        assert said in world.ann.kubectl("create", "-n", world.a, body=body).stderr
    world.ann.ok("stop", name)
    until(
        lambda: not world.kube.list("rayclusters", world.a) and not world.kube.get("secrets", f"{name}-token", world.a)
    )


def tidying(world):
    kube, prefix = world.kube, world.plan.cluster.names.prefix
    until(lambda: not kube.list("configmaps", world.a, labelSelector="gpuyard.io/state=open"))
    old, wordy, *rest = Records("dev", kube, prefix, {"a": world.a}).all()
    old.note({"closed.0": Closing(time.time() - 31 * 86400, 0)})
    wordy.note({"closed.0": Closing(time.time(), 260_000_000)})
    for each in (old, wordy, rest[0]):
        labels = {"gpuyard.io/submission": each.name, "gpuyard.io/part": "log"}
        metadata = {"name": each.name, "namespace": world.a, "labels": labels, "ownerReferences": owned_by(each.record)}
        kube.create("configmaps", {"metadata": metadata})
    Keeper(Kube(world.box.cluster.plane.kubeconfig_for(world.a, "gpuyard-runs")), world.a, prefix).tidy(patience=0)
    assert set(world.ann.runs()) == {name for each in (wordy, *rest) for name in each.runs}
    until(
        lambda: [*map(name_of, kube.list("configmaps", world.a, labelSelector="gpuyard.io/part=log"))] == [rest[0].name]
    )


def older_client(world):
    published = world.kube.get("configmaps", "gpuyard-stack", world.b)
    later = json.loads(published["data"][KEY]) | {"version": "99.1.0", "more": {}}
    world.kube.patch("configmaps", published, {"data": {KEY: json.dumps(later)}})
    for args in (["submit", "tune"], ["connect", "--context", world.bob.context]):
        assert "deployed with gpuyard 99.1.0, and this gpuyard" in world.bob.gpuyard(*args).stderr
    world.kube.patch("configmaps", published, {"data": published["data"]})


def updating(world):
    (name,) = world.submitted = world.ann.submit("train")
    world.ann.wait([name], ["running"])
    before = world.kube.get("jobs", name, world.a)["metadata"]["uid"]
    world.pulumi("up", "--refresh", "--yes", "--skip-preview")
    assert world.changes() == []
    world.write(edited(STACK, {"workloads.train": None, "teams.a.workloads": ["ray"]}))
    refused = world.pulumi("up", "--yes", "--skip-preview", check=False)
    assert refused.returncode
    assert f"would end the run {name} of {world.ann.user}: it takes away" in refused.stdout
    world.write(edited(STACK, {"workloads.train.command": "false", "teams.b.members": None}))
    world.up()
    assert world.kube.get("jobs", name, world.a)["metadata"]["uid"] == before
    assert holds(world.kube.list("pods", world.a, labelSelector=f"{WORKLOAD_LABEL}={name}")[0], "Ready")
    assert world.bob.gpuyard("submit", "tune").returncode == 1


def destroying(world):
    (name,) = world.submitted
    world.write(edited(STACK, {"teardown": {"after": "1s"}}))
    (verdict,) = world.json("reap", "--yes")["stacks"]
    assert (verdict["outcome"], verdict["reason"]) == ("left", f"the run {name} of {world.ann.user} has not ended")
    asked = world.gpuyard("down")
    assert asked.returncode == 1
    assert f"the run {name} of" in asked.stderr
    done = world.gpuyard("down", "--yes")
    assert done.returncode == 0, done.stderr
    assert f"the run {name} of" in done.stderr
    assert not any(world.kube.get("namespaces", each) for each in (world.a, world.b))
    assert world.kube.list("pods") == []


@pytest.mark.long
def test_teams_on_gke(sandboxed, tmp_path):
    write_files(tmp_path, {"src/train.py": "", "elsewhere/weights": os.urandom(2_000_000)})
    team = {"members": ["ada@example.com"], "gpus": {"a100": 2}, "volumes": ["data"], "workloads": ["train"]}
    train = {"start": "manual", "code": "src", "nodes": 1, "timeLimit": "1h"}
    sections = edited(BASE, {"teams": {"a": team, "b": team}} | {f"workloads.train.{k}": v for k, v in train.items()})
    stack = sandboxed(sections)
    stack.up()
    plan, google = check_file(stack.project.stack_file("dev")).plan(), stack.box.google
    roles = sorted(role for _, role, member in google.iam.grants() if member == "user:ada@example.com")
    assert set(roles[4:]) == {"roles/storage.objectViewer"}  # on her teams' history
    assert roles[:4] == ["roles/container.clusterViewer", *["roles/storage.objectUser"] * 3]
    bound = {
        member.partition("[")[2].partition("/")[0]: holder for holder, _, member in google.iam.grants() if "[" in member
    }
    assert (sorted(bound), len(set(bound.values()))) == ([each.namespace for each in plan.teams.values()], 2)

    def away(*args):
        """A command from a folder that is no project."""
        return gpuyard(*args, cwd=tmp_path.parent / "away", env=stack.copy.env, input="")

    (tmp_path.parent / "away").mkdir()
    assert "The project has: my-project/" in away("connect", "my-project/europe-west4/other").stderr
    assert "Connected to dev" in (done := away("connect", f"my-project/europe-west4/{plan.cluster.name}")).stdout, (
        done.stderr
    )
    assert "with --team: a or b" in away("submit", "train").stderr
    done = away("submit", "train", "--team", "b", "--set", f"code={tmp_path / 'elsewhere'}")
    assert "an hour" in done.stderr
    (name,) = done.stdout.split()
    until(lambda: (run := stack.json("runs")["runs"][0])["phase"] == "running" and run["seconds"] > 2)
    (pod,) = stack.box.cluster.kube.list("pods", plan.teams["b"].namespace, labelSelector=f"{WORKLOAD_LABEL}={name}")
    (bucket,) = (each["csi"]["volumeAttributes"]["bucketName"] for each in pod["spec"]["volumes"] if "csi" in each)
    archive = next(each for each in pod["spec"]["initContainers"] if each["name"] == "unpack-code")["command"][2]
    assert away("cp", f"gs://{bucket}/{archive.rpartition('/')[2]}", tmp_path / "back").returncode == 0

    stack.write(edited(sections, {"pools.a100.diskSize": "300Gi"}))
    assert f"changes the pool a100, which can interrupt the run {name}" in stack.pulumi("preview").stdout
    stack.write(sections)
    assert stack.changes() == []
    stack.box.cluster.kubelet.endings[name] = 0
    until(lambda: stack.json("runs")["runs"][0]["phase"] == "succeeded")
    (run,) = stack.json("runs")["runs"]
    hourly = stack.json("show")["cost"]["runs"]["train"]["perHour"]
    assert run["cost"] == pytest.approx(hourly * run["seconds"] / 3600, abs=0.0001)
    assert run["cost"] > 0
    assert stack.gpuyard("down", "--yes").returncode == 0
    assert [role for _, role, member in google.iam.grants() if "ada@" in member] == []
