"""What `run` asks, follows and destroys. The cluster is on loopback, and Pulumi is a stand-in; the sandbox has both."""

import json

import pytest

from gpuyard.access.connection import LiveStack
from gpuyard.base.errors import GpuyardError
from gpuyard.clients.engine import PulumiFailed
from gpuyard.lifecycle import destroy, repair, run
from gpuyard.lifecycle.run import LeftRunning, RunOptions, run_stack
from gpuyard.lifecycle.running_work import Work, ended_by, running_work
from gpuyard.plan import check_file
from gpuyard.stack.model.google_types import CLUSTER, NODE_POOL
from gpuyard.stack.model.state import Resource, StackState, Step
from tests.api_server import PROVIDER, from_api_server, from_front_end
from tests.monitor.real_messages import message
from tests.support import checked, edited, make_project

JOB = "kubernetes:batch/v1:Job"
MINE = {"cluster": {"kind": "existing", "context": "c"}, "workloads": {"mine": {"kind": "job", "image": "x"}}}
BOTH = edited(MINE, {"workloads.theirs": {"kind": "job", "image": "x"}})


def urn(token, name):
    return f"urn:pulumi:dev::tests::gpuyard:index:GpuStack${token}::{name}"


class Pulumi:
    """Makes and deletes the Jobs of one plan. `failures` are raised in turn by its next updates or destroys."""

    stack = "dev"

    def __init__(self, api, plan, kubeconfig):
        self.api, self.plan, self.done, self.failures = api, plan, [], []
        self._provider = {"urn": PROVIDER, "id": "id", "inputs": {"kubeconfig": str(kubeconfig), "context": "c"}}

    def export(self):
        jobs = [
            {"urn": urn(JOB, about["name"]), "id": f"{about['namespace']}/{about['name']}"}
            | {"outputs": {"metadata": about}, "provider": f"{PROVIDER}::id"}
            for about in (job["metadata"] for job in self.api.objects["jobs"])
        ]
        return {"resources": [self._provider, *jobs] if jobs else []}

    def state(self):
        return StackState.from_export(self.export())

    def select_or_create(self):
        pass

    def preview(self):
        jobs = self.state().of_type(JOB)
        return [Step("delete", each, Resource(each.urn)) for each in jobs if each.name not in self.plan.workloads]

    def up(self, say):
        self._do("up", self.plan.workloads)
        for key in self.plan.workloads.keys() - {each.name for each in self.state().resources}:
            self.api.add_job(self.plan, key)

    def destroy(self, say):
        self._do("destroy", ())

    def _do(self, operation, staying):
        if self.failures and self.failures[0][0] == operation:
            raise self.failures.pop(0)[1]
        self.done.append(operation)
        for plural in ("jobs", "pods"):
            self.api.objects[plural] = [
                each for each in self.api.objects[plural] if each["metadata"]["name"] in staying
            ]


@pytest.fixture
def stack(api, console, clock, monkeypatch, tmp_path):
    """Returns the stand-in for Pulumi, whose `run` runs the stack. `mine` succeeds in its second minute."""

    def make(sections):
        project = make_project(tmp_path, dev=sections)
        plan = check_file(project.stack_file("dev"), project).plan()
        (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(api.kubeconfig()))
        pulumi = Pulumi(api, plan, kubeconfig)
        for module in (repair, destroy):
            monkeypatch.setattr(module, "engine_of", lambda _: pulumi)
        monkeypatch.setattr(run, "connect", lambda _: LiveStack(plan, api.kube()))
        pulumi.run = lambda keep=False, yes=False: run_stack(
            plan, RunOptions(keep, yes, tmp_path / "logs", 300), console
        )
        pulumi.meanwhile = lambda path: None

        def each_request(path):
            if clock.now > 60 and "mine" in [each.name for each in pulumi.state().resources]:
                api.end_job("mine")
            return pulumi.meanwhile(path)

        api.fault = each_request
        return pulumi

    return make


def add_theirs(api):
    api.add_job(checked(BOTH).plan(), "theirs")


@pytest.mark.parametrize(
    ("answer", "yes", "done"), [(None, False, []), (False, False, []), (True, False, ["up"]), (None, True, ["up"])]
)
def test_an_update_ends_a_running_job_only_with_consent(stack, api, console, answer, yes, done):
    pulumi, console.answer = stack(MINE), answer
    add_theirs(api)
    if done:
        assert pulumi.run(keep=True, yes=yes).succeeded
    else:
        with pytest.raises(GpuyardError, match=r"(?s)Nothing was changed.*--yes"):
            pulumi.run(keep=True)
    assert (pulumi.done, console.asked) == (done, [] if yes else ["End it?"])
    assert "theirs is running, and would be deleted" in console.text


def test_a_job_that_has_ended_goes_without_a_question(stack, api, console):
    pulumi = stack(MINE)
    add_theirs(api)
    api.end_job("theirs", 1)
    assert (pulumi.run(keep=True).succeeded, console.asked) == (True, [])


@pytest.mark.parametrize(("answer", "done"), [(None, ["up"]), (False, ["up"]), (True, ["up", "destroy"])])
def test_the_destroy_asks_about_a_job_that_someone_started_meanwhile(stack, api, console, clock, answer, done):
    pulumi, console.answer = stack(MINE), answer
    pulumi.meanwhile = lambda _: add_theirs(api) if clock.now > 30 and "theirs" not in api.logs else None
    if answer is None:
        with pytest.raises(GpuyardError, match=r"(?s)Nothing was destroyed.*still bills.*gpuyard down -s dev"):
            pulumi.run()
    else:
        assert (pulumi.run().destroyed is not None) == answer
    assert (pulumi.done, "theirs is running" in console.text) == (done, True)
    assert console.logged == ["mine began", "mine ended"]


def test_an_old_failure_is_neither_replayed_nor_counted_and_its_log_outlives_the_stack(stack, api, console, tmp_path):
    pulumi = stack(BOTH)
    add_theirs(api)
    api.end_job("theirs", 1)
    assert pulumi.run(yes=True).succeeded
    assert console.logged == ["mine began", "mine ended"]
    assert (tmp_path / "logs/theirs/0.log").read_text() == "theirs began\ntheirs ended\n"


def test_a_run_that_starts_nothing_does_not_pass_off_a_failure_as_a_success(stack, api, console):
    pulumi = stack(MINE)
    api.add_job(pulumi.plan, "mine")
    api.end_job("mine", 1)
    assert not pulumi.run(keep=True).succeeded
    assert (console.logged, "No job was started" in console.text) == ([], True)


def test_a_job_that_failed_while_its_run_was_away_counts_once(stack, api, console, clock):
    pulumi = stack(BOTH)
    pulumi.meanwhile = lambda _: from_front_end(503) if pulumi.done else None
    with pytest.raises(LeftRunning, match="Reattach"):
        pulumi.run(keep=True)
    pulumi.meanwhile = lambda _: None
    api.end_job("theirs", 1)
    assert not pulumi.run(keep=True).succeeded
    assert "theirs ended" in console.logged
    console.logged.clear()
    pulumi.run(keep=True)
    assert console.logged == []


@pytest.mark.parametrize("fault", [from_front_end(404), from_front_end(403), from_api_server(401)], ids=str)
@pytest.mark.parametrize("moment", ["running", "succeeded"])
def test_the_stack_is_destroyed_after_an_outage(stack, console, clock, fault, moment):
    pulumi, began = stack(MINE), []

    def outage(_):
        if f"mine: {moment}" in console.text and not began:
            began.append(clock.now)
        return fault if began and clock.now < began[0] + 15 * 60 else None

    pulumi.meanwhile = outage
    assert pulumi.run().succeeded
    assert (pulumi.done, clock.now > 15 * 60) == (["up", "destroy"], True)


def test_any_failure_while_following_says_that_the_stack_is_up(stack, tmp_path):
    (tmp_path / "logs").write_text("not a folder")
    with pytest.raises(LeftRunning, match=r"(?s)Cannot write.*dev is still up"):
        stack(MINE).run()


def test_pulumi_is_run_again_only_if_the_cluster_was_at_fault(stack):
    busy = PulumiFailed("failed", "error: the server is currently unable to handle the request")
    pulumi = stack(MINE)
    pulumi.failures = [("up", busy), ("destroy", busy)]
    assert (pulumi.run().succeeded, pulumi.done) == (True, ["up", "destroy"])
    pulumi.failures = [("up", PulumiFailed("failed", "error: no quota"))]
    with pytest.raises(GpuyardError, match="pulumi up failed"):
        pulumi.run()


@pytest.mark.parametrize(
    ("operation", "name", "cause"),
    [("up", "quota", "quota IN_USE_ADDRESSES is too low"), ("destroy", "firewall-holds-network", "rule k8s-fw-")],
)
def test_a_failed_update_is_diagnosed_once(stack, console, operation, name, cause):
    pulumi = stack(MINE)
    pulumi.failures = [(operation, PulumiFailed("failed", message(name)))]
    with pytest.raises(GpuyardError, match="still bills"):
        pulumi.run()
    assert console.text.count(cause) == 1


def test_a_failure_before_the_update_is_diagnosed_too(stack, console):
    def signed_out():
        raise PulumiFailed("failed", message("signed-out"))

    pulumi = stack(MINE)
    pulumi.select_or_create = signed_out
    with pytest.raises(PulumiFailed):
        pulumi.run()
    assert "not signed in to Google" in console.text


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt, SystemExit])
def test_an_interrupted_destroy_says_what_still_bills(stack, console, interrupt):
    pulumi = stack(MINE)
    pulumi.failures = [("destroy", interrupt())]
    with pytest.raises(interrupt):
        pulumi.run()
    assert console.said[-1] == "Interrupted. What is left of dev still bills. Finish with gpuyard down -s dev."


def step(op, token, id_, old=None, new=None, retained=False):
    name = urn(token, "x")
    return Step(op, Resource(name, id_, old or {}, retained=retained), Resource(name, id_, new or {}))


POOL = {"name": "a100", "nodeConfig": {"diskSizeGb": 100}}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (step("replace", JOB, "n/train"), "would start again from the beginning"),
        (step("replace", JOB, "n/other"), None),
        (step("replace", "kubernetes:core/v1:Service", "n/train"), None),
        (step("replace", "kubernetes:ray.io/v1:RayCluster", "n/ray"), "its Ray cluster would be replaced"),
        (step("delete", "kubernetes:core/v1:Namespace", "n"), "its namespace would be deleted"),
        (step("delete", "kubernetes:core/v1:Namespace", "n", retained=True), None),
        (step("delete", CLUSTER, "c"), "its cluster would be deleted"),
        (step("update", CLUSTER, "c", {}, {"resourceLabels": {"a": "b"}}), None),
        (step("replace", NODE_POOL, "p", POOL), "its pool would be replaced"),
        (step("replace", NODE_POOL, "p", {"name": "l4"}), None),
        (
            step("update", NODE_POOL, "p", POOL, edited(POOL, {"nodeConfig.diskSizeGb": 9})),
            "its nodes would be recreated",
        ),
        (step("update", NODE_POOL, "p", POOL, edited(POOL, {"nodeConfig.labels.a": "b", "autoscaling.max": 9})), None),
    ],
)
def test_the_steps_that_end_a_job(change, words):
    job = Work("train", "uid", JOB, "n/train", True, frozenset({"a100"}), "n/ray")
    assert [each.how for each in ended_by([change], [job])] == ([words] if words else [])


def test_on_its_own_cluster_every_namespace_s_work_counts(api):
    def job(namespace, name, **metadata):
        return {"metadata": {"namespace": namespace, "name": name, "uid": name, **metadata}, "spec": {}}

    add_theirs(api)
    api.groups.append("ray.io/v1")
    api.objects["nodes"] = [{"metadata": {"name": "a", "labels": {"cloud.google.com/gke-nodepool": "a100"}}}]
    api.objects["rayjobs"] = [job("lab", "ray") | {"spec": {"clusterSelector": {"ray.io/cluster": "big"}}}]
    api.objects["jobs"] += [
        job("lab", "by-hand"),
        job("kube-system", "googles"),
        job("lab", "submitter", ownerReferences=[{"kind": "RayJob"}]),
    ]
    found = running_work(StackState((api.provider(),)))
    assert [(each.name, each.started, set(each.pools), each.host) for each in found] == [
        ("theirs", True, {"a100"}, None),
        ("lab/by-hand", False, set(), None),
        ("lab/ray", False, set(), "lab/big"),
    ]
