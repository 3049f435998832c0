"""A stack with teams goes from release 0.2.0 and Kueue 0.17.0 to today's, while its work runs."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from gpuyard.clients.kube import holds, label, name_of
from gpuyard.sandbox import charts, tools
from gpuyard.sandbox.session import Sandbox
from gpuyard.stack.resolve.operators import VERSIONS
from tests.sandbox.team_world import GPU, JOB, STACK, World, job, make, pod, refusal
from tests.support import ROOT, edited, make_project, until

pytestmark = [pytest.mark.e2e, pytest.mark.long]
OWN = JOB | {"start": "auto", "pool": "h100", "gpus": 8, "queue": "own"}
OLD = edited(STACK, {"teams.a.cpus": None, "queues": {"own": {"gpus": {"h100": 8}}}, "workloads.own": OWN})
OLD = edited(OLD, {"pools.h100.price": None, "pools.a100.price": None})


def test_the_upgrade_restarts_and_evicts_nothing(tmp_path, monkeypatch):
    (released := tmp_path / "released").mkdir()
    packed = subprocess.check_output(["git", "archive", "f567c3b", "infra", "components"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=packed, cwd=released, check=True)
    program, project = (ROOT / "__main__.py").read_text(), make_project(tmp_path / "stack", dev=OLD)
    monkeypatch.setitem(tools.OPERATORS, "kueue", replace(tools.OPERATORS["kueue"], version="v0.17.0"))
    monkeypatch.setattr(charts, "VERSIONS", VERSIONS | {"kueue": "0.17.0"})
    with Sandbox(project, project.stack_files()) as box:
        world = World(project, box, tmp_path)
        ann, bob, kube = world.ann, world.bob, world.kube
        world.write_program(f"import sys\nsys.path[:0] = ['{released}/infra', '{released}/components']\n{program}")
        world.up()
        for member in (ann, bob):
            member.connect()
        runs = [*ann.submit("ray"), *ann.submit("prepare"), *ann.submit("train")]
        bob.submit("wide", "--sweep", "N=1,2")  # more than the new limits would admit
        make(bob, job(pod(asks={"cpu": "1"})))
        until(lambda: world.held(world.a)["h100", GPU] == 8 and world.held(world.b)["a100", GPU] == 2)
        until(lambda: world.is_waiting(world.a, runs[2]) and world.pods(world.plan.cluster.namespace))

        def kueue():
            pods = kube.list("pods", "kueue-system")
            return [each["spec"]["containers"][0]["image"].rpartition(":v")[2] for each in pods if holds(each, "Ready")]

        def work():
            pods = (each for home in (world.a, world.b, world.plan.cluster.namespace) for each in world.pods(home))
            admitted = (each for each in kube.list("workloads") if holds(each, "Admitted"))
            kept = [*(each for each in pods if label(each, "gpuyard.io/role") != "ledger"), *admitted]
            return {
                (name_of(each), each["metadata"]["uid"], each["metadata"].get("deletionTimestamp")) for each in kept
            }

        before = work()
        assert kueue() == ["0.17.0"]
        monkeypatch.undo()
        shutil.rmtree(box.scratch.path / "charts" / "kueue")
        charts.write_chart("kueue", box.scratch.path / "charts")
        world.write_program(program)
        world.up()
        until(lambda: kueue() == [VERSIONS["kueue"]])
        until(lambda: "stays off" in refusal(bob, job(pod(pool="h100"))))

        # Once the new Kueue has admitted a job, it has gone over the earlier ones too.
        later = make(bob, job(pod(asks={"cpu": "1"})))
        until(lambda: later in [label(each, "job-name") for each in world.pods(world.b)])
        assert before <= work()
        assert not [name_of(each) for each in kube.list("workloads") if holds(each, "Evicted")]
        assert ann.phases(runs)[1:] == ["running", "queued"]
        ann.ok("stop", runs[0])
        ann.wait(runs, ["stopped", "running", "running"])
        assert world.changes() == []
