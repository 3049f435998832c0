"""`doctor` on faults that really happen."""

import pytest

from gpuyard.access.doctor import evidence
from gpuyard.access.doctor.diagnosis import examine
from gpuyard.access.snapshot import Snapshot
from tests.realpods.test_torch import JOB, TORCH
from tests.support import until

pytestmark = pytest.mark.e2e

FILL_SHM = (
    "import mmap; f = open('/dev/shm/x', 'w+b'); f.truncate(64 << 20); mmap.mmap(f.fileno(), 0)[:] = bytes(64 << 20)"
)
FAULTS = {
    "too-large": (JOB | {"command": "true", "cpu": 500}, "cpu"),
    "image": (JOB | {"command": "true", "image": "127.0.0.1:1/missing:1"}, "image"),
    "unbound-claim": (JOB | {"command": "true", "volumes": ["nowhere"]}, None),
    "out-of-memory": (JOB | {"command": ["python", "-c", "b'x' * (1 << 30)"], "memory": "64Mi"}, "memory"),
    "shared-memory": (JOB | {"command": f'python -c "{FILL_SHM}" || exit', "shm": "8Mi"}, "shm"),
    "crashed-rank": (TORCH | {"command": "[ $RANK = 0 ] && sleep 600; python -c 'print({}[\"lr\"])'"}, "command"),
    "no-program": (JOB | {"command": ["accelerate", "launch"]}, "image"),
    "setup-failed": (JOB | {"command": "true", "setup": "ls /absent"}, "setup"),
    "bad-path": (JOB | {"command": "true", "env": {"PATH": "/opt/bin"}}, "env.PATH"),
    "time-limit": (JOB | {"command": "sleep 600", "timeLimit": "2s", "retries": 3}, "timeLimit"),
    "never-whole": (TORCH | {"command": "true", "gpus": 5, "pool": "claimed", "startTimeout": "5s"}, "startTimeout"),
    "blocked": (JOB | {"command": "true", "after": "time-limit"}, "after"),
}


@pytest.fixture(scope="module")
def stack(deploy):
    volumes = {
        name: {"kind": "claim", "size": "1Gi", "accessMode": "many", "onDestroy": "delete"}
        for name in ("data", "nowhere")
    }
    volumes["nowhere"]["storageClass"] = "no-such-class"
    workloads = {name: workload for name, (workload, _) in FAULTS.items()}
    workloads["crashed-rank"] |= {"pool": "claimed"}
    workloads["idle"] = JOB | {
        "command": "exec sleep 600",
        "gpus": 1,
        "pool": "claimed",
        "env": {"PATH": "/data:/usr/bin"},
    }
    deployed = deploy(
        "faults", pools={"claimed": {"gpusPerNode": 8, "maxNodes": 2}}, volumes=volumes, workloads=workloads
    )
    deployed.up()
    return deployed


@pytest.mark.parametrize("fault", FAULTS)
def test_the_cause_is_named(stack, fault):
    seen = []

    def named():
        seen[:] = [each for each in examine(Snapshot(stack.live)) if each.workload == fault and each.state != "warning"]
        return [each.name for each in seen] == [fault]

    try:
        until(named, 90)
    finally:
        print(seen)
    if key := FAULTS[fault][1]:
        assert seen[0].key == f"workloads.{fault}.{key}"


def test_the_command_reports_and_fails(stack):
    stack.wait("crashed-rank", "failed")
    done = stack.gpuyard("doctor", "crashed-rank")
    assert done.returncode == 1
    assert "Rank 1 failed first, with: KeyError: 'lr'" in done.stdout
    assert "Rank 1 failed first" in stack.gpuyard("logs", "crashed-rank", "--odd").stdout


@pytest.mark.parametrize(("usage", "expected"), [(0, ["idle-gpus"]), (90, [])])
def test_gpus_that_are_held_but_unused_are_flagged(stack, monkeypatch, usage, expected):
    """There is no GPU here, so nvidia-smi is a script."""
    stack.wait("idle", "running")
    (stack.data / "nvidia-smi").write_text(f"#!/bin/sh\necho {usage}\n")
    (stack.data / "nvidia-smi").chmod(0o755)
    monkeypatch.setattr(evidence, "IDLE_AFTER_SECONDS", 0)
    assert [each.name for each in examine(Snapshot(stack.live)) if each.workload == "idle"] == expected
