"""What `doctor` makes of a live stack, and above all when it calls a job broken. The cluster is on loopback."""

import contextlib
import subprocess

import pytest

from gpuyard.access.connection import LiveStack
from gpuyard.access.doctor.diagnosis import examine
from gpuyard.access.snapshot import Snapshot
from tests.api_server import ApiServer
from tests.monitor.real_messages import message
from tests.support import checked

BUSY = "0/1 nodes are available: 1 Insufficient cpu, 1 Insufficient memory, 1 Insufficient nvidia.com/gpu."


class Stack:
    """One job, whose pod runs until a test says otherwise."""

    def __init__(self, api, keys):
        job = {"kind": "job", "image": "x", "command": "true", **keys}
        self.api = api
        self.plan = checked({"cluster": {"kind": "existing", "context": "c"}, "workloads": {"train": job}}).plan()
        api.add_job(self.plan, "train")
        api.objects["events"] = []
        (self.pod,) = api.objects["pods"]

    def unscheduled(self, said):
        del self.pod["spec"]["nodeName"]
        scheduled = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": said}
        self.pod["status"] = {"phase": "Pending", "conditions": [scheduled]}

    def event(self, minute, reason, text, kind="Warning"):
        event = {"type": kind, "reason": reason, "message": text, "lastTimestamp": f"2026-01-01T00:{minute:02}:00Z"}
        self.api.objects["events"].append(
            event | {"metadata": self.pod["metadata"], "involvedObject": {"uid": "train"}}
        )

    def execute(self):
        """Runs the pod's command in a real shell, and ends the job as that ends."""
        argv = [word.replace("$$", "$") for word in self.pod["spec"]["containers"][0]["command"]]
        env = {"PATH": "/usr/bin:/bin", **self.plan.workloads["train"].pods[0].spec.env}
        done = subprocess.run(argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
        self.api.end_job("train", done.returncode)
        self.api.logs["train"] = done.stdout.splitlines()
        return done.returncode, done.stdout

    def problems(self):
        return examine(Snapshot(LiveStack(self.plan, self.api.kube())))

    def verdict(self):
        return [(each.name, each.state) for each in self.problems()]


@pytest.fixture
def stack():
    with contextlib.closing(ApiServer()) as api:
        yield lambda **keys: Stack(api, keys)


def node(cpu):
    return {"metadata": {"name": cpu}, "status": {"allocatable": {"cpu": cpu, "memory": "190Gi"}}}


@pytest.mark.parametrize(
    ("said", "cpus", "expected"),
    [
        (BUSY, ["30"], ("gpus-taken", "waiting")),
        ("0/2 nodes are available: 2 Insufficient cpu.", ["4", "8000m"], ("nodes-busy", "waiting")),
        (BUSY, [], ("gpus-taken", "waiting")),
        (BUSY, ["4", "7910m"], ("too-large", "broken")),
    ],
)
def test_a_pod_is_too_large_only_if_no_empty_node_would_hold_it(stack, said, cpus, expected):
    live = stack(cpu=8)
    live.unscheduled(said)
    live.api.objects["nodes"] = [node(each) for each in cpus]
    assert live.verdict() == [expected]


def test_a_failed_attempt_does_not_make_a_job_broken_while_the_next_one_waits(stack):
    live = stack(retries=1)
    ended = {"name": "main", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}
    earlier = {"metadata": live.pod["metadata"] | {"name": "old", "uid": "old"}, "spec": dict(live.pod["spec"])}
    live.api.objects["pods"].append(earlier | {"status": {"phase": "Failed", "containerStatuses": [ended]}})
    live.api.logs["old"] = [message("gpu-memory")]
    live.unscheduled(BUSY)
    assert sorted(live.verdict()) == [
        ("gpu-memory", "warning"),
        ("gpus-taken", "waiting"),
        ("out-of-memory", "warning"),
    ]


def test_an_error_in_the_log_is_only_a_warning_until_the_job_fails(stack):
    live = stack()
    live.api.logs["train"] = [message("gpu-memory")]
    assert live.verdict() == [("gpu-memory", "warning")]
    live.api.end_job("train", 1)
    assert live.verdict() == [("gpu-memory", "broken")]


def test_a_container_that_keeps_crashing_is_broken(stack):
    live = stack()
    main = {"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    live.pod["status"] = {
        "phase": "Running",
        "containerStatuses": [main | {"lastState": {"terminated": {"exitCode": 1}}}],
    }
    live.api.logs["train"] = message("ray-version").splitlines()
    assert live.verdict() == [("ray-version", "broken")]


def test_a_mount_that_has_since_succeeded_is_forgotten(stack):
    live = stack()
    live.pod["status"] = {"phase": "Pending"}
    live.event(1, "FailedMount", message("bucket-role"))
    assert live.verdict() == [("bucket-role", "broken")]
    live.event(2, "Pulling", "Pulling image", "Normal")
    assert live.verdict() == [("pulling", "waiting")]


def test_quota_is_not_held_against_a_job_while_another_node_is_being_made(stack):
    live = stack()
    live.unscheduled(BUSY)
    live.event(1, "FailedScaleUp", message("quota", "huggingface"))
    assert live.verdict() == [("quota", "broken")]
    live.event(2, "TriggeredScaleUp", message("scaling-up"), "Normal")
    assert "broken" not in dict(live.verdict()).values()


def test_a_failed_job_is_not_said_to_wait(stack):
    live = stack()
    live.api.end_job("train", 3)
    live.pod["status"] |= {"reason": "Terminated", "message": message("preempted")}
    assert ("exit-code", "broken") in live.verdict()
    assert "waiting" not in dict(live.verdict()).values()


@pytest.mark.parametrize(
    ("keys", "name", "key"),
    [
        ({"setup": ["true", "ls /nowhere"]}, "setup-failed", "setup"),
        ({"setup": "f() { no-such-program; }; f"}, "setup-failed", "setup"),
        ({"setup": "exit 3"}, "setup-failed", "setup"),
        ({"setup": "set -x", "command": "exit 3"}, "exit-code", "command"),
        ({"setup": "PATH=/nowhere", "pip": ["x"]}, "pip-failed", "pip"),
        ({"setup": "PATH=/nowhere", "command": "ls"}, "command-not-found", "command"),
        ({"env": {"PATH": "/bin"}, "command": "torchrun x"}, "bad-path", "env.PATH"),
    ],
)
def test_the_step_that_failed_is_blamed(stack, keys, name, key):
    live = stack(**keys)
    live.execute()
    assert [(each.name, each.key) for each in live.problems()] == [(name, f"workloads.train.{key}")]


def test_setup_keeps_its_own_trap_and_leaves_no_other(stack):
    assert stack(setup="trap 'echo bye' EXIT", command="exit 3").execute() == (3, "bye\n")


@pytest.mark.parametrize(("env", "key"), [({}, "image"), ({"PATH": "/opt/bin"}, "env.PATH")])
def test_a_program_that_cannot_be_started_is_put_down_to_a_path_that_was_set(stack, env, key):
    live = stack(env=env)
    live.api.end_job("train", 128)
    live.pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"] = message("no-program")
    assert [each.key for each in live.problems()] == [f"workloads.train.{key}"]
