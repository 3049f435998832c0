"""An administrator's edits and commands, against the real API server and Kueue, whatever a team's members have made."""

import json
import re
import signal
import subprocess
import time

import pytest

from gpuyard.agent.history import Attempt, History, history_name
from gpuyard.agent.record import stored
from gpuyard.agent.report import Stall
from gpuyard.base.errors import GpuyardError
from gpuyard.clients.kube import holds, name_of
from gpuyard.runs import submit as submitting
from gpuyard.runs.deployed_stack import DeployedStack
from gpuyard.runs.overrides import Overrides
from gpuyard.runs.proposal import propose
from gpuyard.runs.records import Records
from gpuyard.runs.withdrawal import withdraw
from gpuyard.sandbox.session import Sandbox
from gpuyard.stack.model.names import WORKLOAD_LABEL
from gpuyard.stack.model.publication import KEY
from tests.members import TwoTeams, principal
from tests.support import at_a_terminal, edited, make_project, until

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group(__name__)]

JOB = {"kind": "job", "start": "manual", "image": "x", "command": "true", "pool": "gpu", "gpus": 1, "cpu": 1}
STACK = {
    "cluster": {"kind": "existing", "context": "sandbox"},
    "pools": {
        "gpu": {"gpusPerNode": 4, "maxNodes": 1, "nodeSelector": {"pool": "gpu"}},
        "dear": {"gpusPerNode": 8, "maxNodes": 1, "nodeSelector": {"pool": "dear"}},
    },
    "volumes": {"kept": {"kind": "claim", "size": "1Gi", "accessMode": "many", "onDestroy": "keep"}},
    "workloads": {"train": JOB, "tune": JOB},
    "teams": {
        "a": {
            "members": [principal("ann")],
            "gpus": {"gpu": 2, "dear": 8},
            "borrow": True,
            "volumes": ["kept"],
            "workloads": ["train"],
        },
        "b": {"members": [principal("bob"), principal("bea")], "gpus": {"gpu": 2}, "workloads": ["tune"]},
    },
}
RENAMED_TEAM = edited(STACK, {"teams.c": STACK["teams"]["b"], "teams.b": None})
RENAMED_TEMPLATE = edited(STACK, {"workloads.learn": JOB, "workloads.train": None, "teams.a.workloads": ["learn"]})
NO_DEAR = edited(STACK, {"pools.dear": None, "teams.a.gpus": {"gpu": 2}})
CODES = "\x1b]0;title\x07\x1b[2J\x9b1A\r\u202e<{%fg 1%}><{%nothing%}>marked"
RAW = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
FINALIZER = {"finalizers": ["example.com/for-ever"]}


class World(TwoTeams):
    people = ("ann", "bob", "bea")
    is_changed = True

    def restore(self):
        self.write(STACK)
        self.box.cluster.kubelet.waiting.clear()
        if self.is_changed:
            self.is_changed = False
            self.up()
            for member in (self.ann, self.bob, self.bea):
                member.connect()
        for namespace in (self.a, self.b):
            everything = {"propagationPolicy": "Background"}
            self.kube.call(
                "DELETE", f"/api/v1/namespaces/{namespace}/configmaps", everything, labelSelector="gpuyard.io/part"
            )
            self.kube.call("DELETE", f"/apis/batch/v1/namespaces/{namespace}/jobs", everything)
            until(lambda namespace=namespace: not self.kube.list("pods", namespace))

    def preview(self, sections, *more):
        """Returns whether the edit would be applied, and what Pulumi says, on one line."""
        self.write(sections)
        done = self.pulumi("preview", *more, check=False)
        assert "Traceback" not in done.stdout + done.stderr
        return done.returncode == 0, " ".join((done.stdout + done.stderr).split())

    def apply(self, sections):
        self.is_changed = True
        self.write(sections)
        return " ".join(self.up().split())

    def follow(self, said, opening):
        """Runs the administrator's command that a message gives."""
        program, *words = re.search(rf"{opening} -s dev \S+|{opening} \S+ \S+ -n \S+", said)[0].split()
        if program == "gpuyard":
            return self.gpuyard(words[0], *words[3:])
        return subprocess.run([program, *words], env=self.copy.env, capture_output=True, text=True, check=False)

    def by_hand(self, member, namespace, name, gpus=1, runs=True):
        """Has a member make a Job with kubectl."""
        size = {"cpu": "100m", "memory": "100Mi", "nvidia.com/gpu": gpus}
        main = {"name": "main", "image": "x", "resources": {"limits": size}}
        pod = {"restartPolicy": "Never", "nodeSelector": {"pool": "gpu"}, "containers": [main]}
        labels = {"kueue.x-k8s.io/queue-name": f"{namespace.rpartition('-')[2]}.gpu"}
        spec = {"template": {"metadata": {"labels": {WORKLOAD_LABEL: name}}, "spec": pod}}
        body = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "labels": labels}, "spec": spec}
        assert (done := member.kubectl("create", "-n", namespace, body=body)).returncode == 0, done.stderr
        return until(lambda: self.running_pod(namespace, name)) if runs else None

    def running_pod(self, namespace, name):
        pods = self.kube.list("pods", namespace, labelSelector=f"{WORKLOAD_LABEL}={name}")
        return next((each for each in pods if holds(each, "Ready")), None)

    def rewrite(self, member, namespace, name, **about):
        """Has a member edit the record of their run."""
        record = member.kube.get("configmaps", f"gpuyard-run-{name}", namespace)
        text = json.dumps(json.loads(record["data"]["about"]) | about)
        return member.kube.patch("configmaps", record, {"data": {"about": text}})

    def wedge(self, namespace):
        """Leaves what a member could under 0.2.0: finalizers, and a job's pod and quota without the job."""
        member = self.ann if namespace == self.a else self.bob
        pod = self.by_hand(member, namespace, "orphaned")
        self.kube.patch("pods", pod, {"metadata": {"finalizers": [*pod["metadata"]["finalizers"], "example.com/x"]}})
        self.kube.delete("jobs", self.kube.get("jobs", "orphaned", namespace), propagationPolicy="Orphan")
        until(lambda: not self.kube.get("jobs", "orphaned", namespace))
        for plural in ("configmaps", "secrets"):
            self.kube.create(plural, {"metadata": {"name": "held", "namespace": namespace, **FINALIZER}})
        return name_of(pod)

    def garble(self, member, namespace):
        labels = {"gpuyard.io/stack": self.plan.cluster.names.prefix, "gpuyard.io/part": "record"}
        for number, data in enumerate(({"about": "[" * 2000}, {"about": "{}", "made.0": "oops"}, {"format": "9"})):
            metadata = {"name": f"gpuyard-run-tune-0101-fake{number}", "namespace": namespace}
            metadata["labels"] = labels | {"gpuyard.io/state": "open"}
            member.kube.create("configmaps", {"metadata": metadata, "data": {"format": "2"} | data})


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teams")
    project = make_project(folder / "stack", dev=STACK)
    with Sandbox(project, project.stack_files()) as box:
        yield World(project, box, folder)
        assert box.cluster.failure is None


@pytest.fixture
def world(shared):
    shared.restore()
    return shared


def marked_run(world):
    """Returns a running run, with control codes wherever a member or their pod can put text."""
    kube, a = world.kube, world.a
    (name,) = world.ann.submit("train", "--env", f"X={CODES}")
    pod = until(lambda: world.running_pod(a, name))
    until(lambda: kube.get("configmaps", history_name(name), a))
    # The keeper would put some of this right, so its next pod does not start.
    world.box.cluster.kubelet.waiting[""] = {"reason": "ContainerCreating"}
    (keeper,) = kube.list("pods", a, labelSelector="gpuyard.io/role=keeper")
    kube.delete("pods", keeper)
    until(lambda: not kube.get("pods", name_of(keeper), a))
    now = int(time.time())
    attempts = [Attempt(now - 9, now - 8, now - 7, now - 6, "preempted", CODES), Attempt(now - 5, now - 4, now - 3)]
    stall = Stall(since=now - 3, summary=CODES, stacks={CODES: CODES})
    history = stored(History(attempts, avoided={CODES: CODES}, stall=stall))
    world.ann.kube.patch("configmaps", kube.get("configmaps", history_name(name), a), {"data": {"history": history}})
    world.rewrite(world.ann, a, name, user=CODES, commit=CODES, unpriced=[CODES])
    about = {"kind": "Pod", "namespace": a, "name": name_of(pod), "uid": pod["metadata"]["uid"]}
    event = {"type": "Warning", "reason": "Failed", "message": f'Failed to pull image "{CODES}": not found'}
    kube.create("events", {"metadata": {"generateName": "x", "namespace": a}, "involvedObject": about, **event})
    return name


def test_control_codes_reach_no_terminal(world):
    name, said = marked_run(world), {}
    world.garble(world.ann, world.a)
    for command in (f"doctor {name}", "runs", f"runs {name}", "down"):
        said[command] = (done := world.gpuyard(*command.split())).stdout + done.stderr
    said["up"] = world.preview(RENAMED_TEMPLATE, "--color=always")[1]
    assert {command for command, text in said.items() if "\\x1b]0;title" not in text} == set()
    assert "<{\\x25fg 1%}><{\\x25nothing%}>marked" in said["up"]
    said["up"] = re.sub(r"\x1b\[[\d;]*m", "", said["up"])  # Pulumi's own colours
    assert {command: text for command, text in said.items() if RAW.search(text)} == {}


@pytest.mark.long
def test_control_codes_reach_no_terminal_through_any_other_command(world):
    name, said, ann = marked_run(world), {}, world.ann
    world.garble(ann, world.a)

    def hear(who, command):
        said[who is ann, command] = (done := who.gpuyard(*command.split())).stdout + done.stderr

    for command in ("status", "doctor", f"doctor {name} -v", "top --once", "cost", f"runs {name} --json"):
        hear(world, command)
        hear(ann, command)
    said[False, "destroy"] = world.pulumi("destroy", "--yes", "--skip-preview", check=False).stdout
    world.write(edited(STACK, {"teardown": {"after": "1s"}}))
    hear(world, "reap")
    world.write(edited(RENAMED_TEMPLATE, {"workloads.once": JOB | {"start": "auto"}}))
    hear(world, "run")
    world.write(STACK)
    published = world.kube.get("configmaps", "gpuyard-stack", world.a)
    marked = json.dumps(json.loads(published["data"][KEY]) | {"version": f"99.0{CODES}"})
    world.kube.patch("configmaps", published, {"data": {KEY: marked}})
    try:
        hear(ann, f"connect --context {ann.context}")
        hear(ann, "status")
    finally:
        world.kube.patch("configmaps", published, {"data": published["data"]})
    hear(world, f"stop {name}")
    record = ann.kube.get("configmaps", f"gpuyard-run-{name}", world.a)
    end = json.loads(record["data"]["end.0"]) | {"phase": "failed", "detail": CODES}
    ann.kube.patch("configmaps", record, {"data": {"end.0": json.dumps(end)}})
    hear(world, f"doctor {name}")
    for command in ("destroy", "reap", "run", f"doctor {name}"):
        assert "\\x1b]0;title" in said[False, command], said[False, command]
    assert {command: text for command, text in said.items() if RAW.search(text)} == {}


@pytest.mark.long
def test_a_member_gets_advice_that_they_can_follow(world):
    (name,) = world.ann.submit("train", "--set", "gpus=4", "--sweep", "N=1")
    until(lambda: world.running_pod(world.a, name))
    (queued,) = world.ann.submit("train")
    world.ann.wait([queued], ["queued"])
    (theirs,) = json.loads(world.ann.ok("doctor", queued, "--json"))["findings"]
    (ours,) = world.json("doctor", queued)["findings"]
    assert theirs["name"] == ours["name"] == "in-queue"
    assert "gpuyard stop -s dev RUN" in theirs["fix"]
    assert "ask the administrator to raise its quota" in theirs["fix"]
    assert "administrator" not in ours["fix"]
    world.ann.write({"log": "RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed."})
    assert "--set memory=SIZE" in world.ann.gpuyard("doctor", "--log", "log").stdout


@pytest.mark.long
def test_a_team_is_renamed_only_once_its_work_has_ended_and_its_history_is_named(world):
    (name,) = world.bob.submit("tune")
    world.by_hand(world.bob, world.b, "by-hand")
    world.by_hand(world.bob, world.b, "earlier", runs=False)
    world.box.cluster.kubelet.endings["earlier"] = 0
    world.garble(world.bob, world.b)
    goes, said = world.preview(RENAMED_TEAM)
    assert not goes
    assert f"would end the run {name} of {world.bob.user}: it takes away the team b" in said
    assert "would end the Job by-hand of the team b" in said
    # The commands that it gives work with the file as it is now, which has no team b.
    assert (done := world.follow(said, "gpuyard stop")).returncode == 0, done.stderr
    assert (done := world.follow(said, "kubectl delete")).returncode == 0, done.stderr
    until(lambda: holds(world.kube.get("jobs", "earlier", world.b), "Complete"))
    world.kube.create("configmaps", {"metadata": {"name": "held", "namespace": world.b, **FINALIZER}})
    goes, said = world.preview(RENAMED_TEAM)
    assert goes
    assert "DELETES from the cluster the records and saved logs of 1 run, and the finished kubectl job earlier" in said
    assert "removes the team b, and DELETES" in world.apply(RENAMED_TEAM)
    assert not world.kube.get("namespaces", world.b)
    assert "you are no longer in its team b" in world.bob.gpuyard("runs").stderr


@pytest.mark.long
def test_the_administrator_can_always_get_past(world):
    pod = world.wedge(world.b)
    (name,) = world.bob.submit("tune")
    goes, said = world.preview(without := edited(STACK, {"teams.b": None}))
    assert not goes
    assert f"kubectl delete pod {pod} -n {world.b}" in said
    variable, value = re.search(r"(\w+)=(\w+) pulumi up -s dev", said).groups()
    world.copy.env[variable] = value
    try:
        assert f"would end the run {name}" in world.apply(without)
    finally:
        del world.copy.env[variable]
    assert not world.kube.get("namespaces", world.b)


@pytest.mark.long
def test_a_submit_during_an_update_that_renames_its_template_is_refused(world):
    ann = world.ann
    waiting = at_a_terminal("submit", "train", cwd=ann.folder, env=ann.env)
    waiting.expect_exact("Submit?")
    world.write(RENAMED_TEMPLATE)
    world.is_changed = True
    argv = ["pulumi", "up", "--yes", "--skip-preview", "--stack", "dev", "--non-interactive"]
    update = subprocess.Popen(argv, cwd=world.copy.root, env=world.copy.env, stdout=subprocess.DEVNULL)

    def published():
        return world.kube.get("configmaps", "gpuyard-stack", world.a)

    try:
        until(lambda: "gpuyard.io/withdrawn" in published()["metadata"].get("annotations", {}), pause=0.02)
        update.send_signal(signal.SIGSTOP)
        assert "template train" in json.loads(published()["data"][KEY])["provides"]
        assert "taking away the template train. Nothing was started." in ann.gpuyard("submit", "train").stderr
        (other,) = world.bob.submit("tune")
    finally:
        update.send_signal(signal.SIGCONT)
        assert update.wait(400) == 0
    waiting.sendline("y")
    waiting.expect("does not have train|taking away the template train")
    assert ann.runs() == {}
    world.bob.wait([other], ["running"])
    ann.ok("stop", *ann.submit("learn"))
    world.apply(STACK)  # the same publication as at first, which must not bring its note back to life
    world.is_changed = False
    assert ann.submit("train")


@pytest.mark.long
def test_an_update_that_begins_while_a_record_is_written_and_one_that_is_refused(world, monkeypatch):
    stack = DeployedStack(Records.of(world.plan, world.kube), world.plan)
    proposal = propose(stack, "train", "a", Overrides.parse([], [], [], []), None)
    with monkeypatch.context() as patched:
        begin = lambda kube, _: withdraw(kube, world.a, "gpuyard-stack", ["template train"])  # noqa: E731
        patched.setattr(submitting, "require_offered", begin)
        with pytest.raises(GpuyardError, match="taking away the template train"):
            submitting.submit(world.kube, proposal)
    assert [each["phase"] for each in world.ann.runs().values()] == ["stopped"]
    world.up()  # any update lifts the note of one that was killed
    (name,) = world.ann.submit("train")
    world.write(RENAMED_TEMPLATE)
    assert f"would end the run {name}" in world.pulumi("up", "--yes", "--skip-preview", check=False).stdout
    world.ann.wait([name, *world.ann.submit("train")], ["running"] * 2)


@pytest.mark.long
def test_removing_a_member_names_their_runs(world):
    sweep = world.bob.submit("tune", "--sweep", "N=1,2,3", "--parallel", "1")[0].rpartition("-")[0]
    (stays,) = world.bea.submit("tune")
    said = world.apply(edited(STACK, {"teams.b.members": [principal("bea")]}))
    assert f"removes {principal('bob')} from the team b, and does not end 3 runs of the sweep {sweep}" in said
    assert stays not in said
    assert world.follow(said, "gpuyard stop").stdout.count("Stopped") == 3
    for command in ("runs", "status", "submit tune", f"stop {stays}", f"logs {stays}", "doctor", "top --once"):
        refused = world.bob.gpuyard(*command.split())
        assert refused.stderr.startswith("The stack dev is gone, or you are no longer in its team b."), command
    assert world.bea.phases([stays]) == ["running"]


@pytest.mark.long
def test_a_quota_is_not_lowered_below_what_a_run_needs(world):
    world.by_hand(world.bob, world.b, "by-hand", gpus=2)
    (borrowing,) = world.ann.submit("train", "--set", "gpus=3")
    world.ann.wait([borrowing], ["queued"])
    # This one can never start anyway, so it is in nobody's way.
    world.by_hand(world.ann, world.a, "hopeless", gpus=5, runs=False)
    stranded = f"the run {borrowing} of {world.ann.user} could never start, or start again: it needs 3 GPUs at once"
    goes, said = world.preview(edited(STACK, {"teams.a.borrow": False}))
    assert (goes, stranded in said, "the queue a.gpu would give it at most 2" in said) == (False, True, True)
    assert "hopeless" not in said
    goes, said = world.preview(edited(STACK, {"teams.a.gpus.gpu": 1, "teams.b.gpus.gpu": 1}))
    assert (goes, stranded in said, "the Job by-hand of the team b could never start" in said) == (False, True, True)
    elsewhere = {"teams.a.gpus": {"dear": 8}, "workloads.train": JOB | {"pool": "dear", "gpus": 8}}
    goes, said = world.preview(edited(STACK, elsewhere))
    assert not goes
    assert re.search(rf"would end the run {borrowing} of \S+: it takes away [^.]*the queue a\.gpu", said), said
    assert world.preview(edited(STACK, {"teams.a.gpus.gpu": 1}))[0]
    (cores,) = world.bob.submit("tune", "--set", "gpus=0", "--set", "pool=null", "--set", "cpu=3")
    goes, said = world.preview(edited(STACK, {"teams.b.cpus": 2}))
    assert not goes
    assert f"the run {cores} of {world.bob.user} could never start, or start again: it needs 3 cores at once" in said


@pytest.mark.long
def test_a_record_holds_up_an_edit_only_for_what_its_job_really_uses(world):
    (name,) = world.ann.submit("train")
    invented = ["pool dear", "queue a.dear", "volume nothing nothing", "secret x", "", CODES]
    record = world.rewrite(world.ann, world.a, name, uses=invented)
    # And one that only claims to wait for its turn.
    about = json.dumps(json.loads(record["data"]["about"]) | {"name": "train-0101-empty", "uses": ["template train"]})
    metadata = {"name": "gpuyard-run-train-0101-empty", "namespace": world.a, "labels": record["metadata"]["labels"]}
    world.ann.kube.create("configmaps", {"metadata": metadata, "data": {"format": "2", "about": about}})
    goes, said = world.preview(NO_DEAR)
    assert goes, said
    (real,) = world.ann.submit("train", "--set", "pool=dear")
    goes, said = world.preview(NO_DEAR)
    assert not goes
    assert f"would end the run {real} of {world.ann.user}: it takes away the pool dear and the queue a.dear" in said
    assert (name in said, "train-0101-empty" in said) == (False, False)


@pytest.mark.long
def test_pulumi_destroy_names_a_member_s_job_and_is_not_wedged(world):
    pod = world.wedge(world.b)
    world.by_hand(world.ann, world.a, "by-hand")
    world.garble(world.bob, world.b)
    refused = " ".join(world.pulumi("destroy", "--yes", "--skip-preview", check=False).stdout.split())
    assert f"would end the Job by-hand of the team a and the Pod {pod} of the team b" in refused
    assert world.ann.kubectl("delete", "job", "by-hand", "-n", world.a).returncode == 0
    world.kube.delete("pods", world.kube.get("pods", pod, world.b))
    world.is_changed = True
    world.destroy()
    assert not world.kube.get("namespaces", world.b)
    assert world.kube.list("pods", world.a) == []


def test_down_is_not_wedged_and_leaves_no_member_s_job(world):
    pod = world.wedge(world.b)
    world.by_hand(world.ann, world.a, "by-hand")
    world.garble(world.bob, world.b)
    asked = world.gpuyard("down")
    assert asked.returncode == 1
    assert "the Job by-hand of the team a is running, and would be deleted" in asked.stderr
    assert f"the Pod {pod} of the team b is running, and would be deleted" in asked.stderr
    world.is_changed = True
    assert (done := world.gpuyard("down", "--yes")).returncode == 0, done.stderr
    assert not world.kube.get("namespaces", world.b)
    assert [name_of(each) for each in world.kube.list("persistentvolumeclaims", world.a)] == ["kept"]
    until(lambda: world.kube.list("jobs", world.a) == world.kube.list("pods") == [])
    for member, team in ((world.ann, "a"), (world.bob, "b")):
        refused = member.gpuyard("runs")
        assert refused.stderr.startswith(f"The stack dev is gone, or you are no longer in its team {team}.")
        assert "403" not in refused.stderr.replace(world.plan.cluster.names.prefix, "")
