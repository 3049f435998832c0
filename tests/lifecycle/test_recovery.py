"""Locks, lost clusters, and a stack file that no longer describes what is up."""

import copy
import getpass
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from gpuyard.base.errors import GpuyardError
from gpuyard.clients.engine import PulumiFailed, StackLocked
from gpuyard.lifecycle import reap, repair
from gpuyard.lifecycle.destroy_plan import preview_destroy
from gpuyard.lifecycle.locks import StillLocked, unlocking
from gpuyard.lifecycle.lost_clusters import find_lost, without_objects
from gpuyard.lifecycle.stack_file import StackFile
from gpuyard.stack.model.google_types import BUCKET, CLUSTER, FILESTORE
from gpuyard.stack.model.state import Resource, StackState
from gpuyard.stack.spec.project import Project
from pulumi_gpuyard.program.inventory import inventory
from tests.api_server import from_api_server, from_front_end
from tests.support import BASE, checked, edited, make_project


@pytest.mark.parametrize("others", [[], ["live"], ["elsewhere"], ["unnamed"]])
def test_only_a_lock_whose_holders_have_all_ended_here_is_broken(console, others):
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        pass
    me = f"{getpass.getuser()}@{socket.gethostname()}"
    holders = {"live": f"{me} (pid {os.getpid()})", "elsewhere": f"{me}-2 (pid {dead.pid})"}
    named = [] if others == ["unnamed"] else [f"{me} (pid {dead.pid})", *(holders[each] for each in others)]
    locks = ["\n".join(f"file: created by {each} at noon" for each in named)]

    def action():
        if locks:
            raise StackLocked("locked", locks[0])
        return "done"

    engine = SimpleNamespace(stack="dev", unlock=locks.clear)
    if others:
        with pytest.raises(StillLocked, match="pulumi cancel -s dev"):
            unlocking(engine, console, action)
        assert locks
    else:
        assert unlocking(engine, console, action) == "done"


def entry(name, token, **more):
    return {"urn": f"urn:pulumi:dev::tests::{token}::{name}", "id": more.pop("id", name), **more}


def test_only_the_lost_cluster_s_objects_are_dropped():
    provider, secret = "pulumi:providers:kubernetes", "kubernetes:core/v1:Secret"

    def made_by(maker, name, **more):
        return entry(name, secret, provider=f"{maker['urn']}::{maker['id']}", **more)

    root = entry("root", "pulumi:pulumi:Stack")
    lost, successor, other = (
        entry(name, f"gpuyard:index:KubeTarget${provider}", id=id_, inputs={"kubeconfig": id_})
        for name, id_ in (("a", "lost"), ("a", "successor"), ("b", "other"))
    )
    users_on_lost, users_own = (entry(name, provider, inputs={"kubeconfig": name}) for name in ("lost", "own"))
    gone = made_by(lost, "gone", parent=root["urn"])
    links = {"dependencies": [root["urn"], gone["urn"]], "propertyDependencies": {"a": [gone["urn"]]}}
    linked = made_by(other, "linked", parent=gone["urn"], deletedWith=gone["urn"], **links)
    staying = [successor, other, users_own, made_by(successor, "new"), made_by(users_own, "theirs")]
    entries = [root, lost, gone, users_on_lost, made_by(users_on_lost, "also"), *staying, linked]
    kept, dropped = without_objects(entries, [Resource.from_export(lost)])
    assert [each.name for each in dropped] == ["a", "gone", "lost", "also"]
    mended = {"parent": root["urn"], "dependencies": [root["urn"]], "propertyDependencies": {"a": []}}
    assert kept == [root, *staying, made_by(other, "linked", **mended)]


@pytest.mark.parametrize(
    ("fault", "at_google", "lost"),
    [
        (None, "refreshed away", False),
        (from_api_server(401), "refreshed away", False),
        (from_front_end(503), "there", False),
        (from_front_end(404), "there", False),
        (from_front_end(404), "gone", True),
        (from_front_end(404), "refreshed away", True),
    ],
)
def test_a_gke_cluster_is_lost_only_if_it_is_silent_and_google_lacks_it(api, console, fault, at_google, lost):
    cluster, other = (Resource.from_export(entry(name, CLUSTER)) for name in ("ours", "other"))
    provider, api.fault = api.provider(dependencies=(cluster.urn,)), lambda _: fault
    state = StackState((other, provider) if at_google == "refreshed away" else (other, cluster, provider))
    engine = SimpleNamespace(has_gone=lambda urn: urn == other.urn or at_google == "gone")
    assert find_lost(engine, state, console) == [(provider, [cluster.urn] * (at_google == "gone"))] * lost


class Backend:
    """A state. A refresh finds only the ids in `existing`, and fails while there are `failures` left."""

    stack = "dev"

    def __init__(self, deployment, existing):
        self.deployment, self.existing, self.failures = deployment, existing, 0

    def export(self):
        return copy.deepcopy(self.deployment)

    def state(self):
        return StackState.from_export(self.deployment)

    def restore(self, deployment):
        self.deployment = deployment | {"pending_operations": []}

    def refresh(self, urns):
        for each in [each for each in self.deployment["resources"] if each["urn"] in urns and "inputs" in each]:
            if self.failures:
                self.failures -= 1
                raise PulumiFailed("no answer", "")
            each.pop("initErrors", None)
            if each["id"] not in self.existing:
                self.deployment["resources"].remove(each)


def test_a_repair_that_fails_is_finished_by_the_next(console, monkeypatch):
    job = entry("job", "kubernetes:batch/v1:Job", inputs={"metadata": {"namespace": "n", "name": "job"}})
    made, never_made, imported = (entry(name, BUCKET, inputs={"name": name}) for name in ("made", "not", "imported"))
    pending = [{"type": "creating", "resource": each} for each in (made, never_made, job)]
    deployment = {
        "resources": [entry("root", "pulumi:pulumi:Stack"), job | {"pendingReplacement": True}],
        "pending_operations": [*pending, {"type": "importing", "resource": imported}],
    }
    backend = Backend(deployment, {"made", "n/job", "imported"})
    monkeypatch.setattr(repair, "engine_of", lambda _: backend)
    backend.failures = 1
    with pytest.raises(PulumiFailed):
        repair.open_for_update(stack_file({}), console)
    _, state = repair.open_for_update(stack_file({}), console)
    assert [each.id for each in state.resources] == ["root", "n/job", "made"]
    assert [each for each in backend.export()["resources"] if each.keys() & {"pendingReplacement", "initErrors"}] == []


def test_a_creation_that_never_ends_is_given_up(console):
    share = entry("share", f"gpuyard:index:FileSystem${FILESTORE}", inputs={"name": "share"})
    backend = Backend({"resources": [share]}, {"share"})
    with pytest.raises(GpuyardError, match="still not finished creating share"):
        repair.await_creations(backend, backend.state(), console)


DEPLOYED = edited(BASE, {"volumes.tmp": {"kind": "bucket", "onDestroy": "delete"}})
PROJECT = {"gcp:project": "other-project"}
ELSEWHERE = {"cluster": {"kind": "existing", "context": "c"}, "pools": None}
REFUSED = {"workloads.train.nodes": "many"}


@pytest.fixture(scope="module")
def state():
    registered = inventory(checked(DEPLOYED).plan()).items()
    return StackState(
        tuple(Resource(urn, inputs=each["inputs"], retained=each["retained"]) for urn, each in registered)
    )


def stack_file(edits):
    draft = checked(edited(DEPLOYED, edits)).draft
    return StackFile(draft.config, draft)


@pytest.mark.parametrize(
    "edits",
    [
        PROJECT,
        {"gcp:project": None},
        {"cluster.location": "us-central1"},
        {"cluster.name": "other", "volumes.tmp": None},
        {"cluster.kind": "autopilot", "volumes.data.onDestroy": "delete"},
        ELSEWHERE,
        ELSEWHERE | {"volumes": None, "workloads": {"job": {"kind": "job", "image": "x"}}},
        REFUSED,
        PROJECT | REFUSED,
    ],
    ids=str,
)
def test_a_file_that_no_update_can_apply_does_not_stop_a_destroy(state, edits):
    planned = preview_destroy(stack_file(edits), state)
    volumes = checked(DEPLOYED).plan().volumes
    assert [each.name for each in planned.deleted] == [volumes["tmp"].name]
    assert [each.storage.name for each in planned.kept] == [volumes["data"].name]


@pytest.mark.parametrize("other", [{}, PROJECT, ELSEWHERE, REFUSED], ids=str)
@pytest.mark.parametrize("edit", [{"volumes.tmp.onDestroy": "keep"}, {"volumes.tmp.kind": "bukcet"}], ids=str)
def test_data_that_the_file_may_want_kept_stops_it_and_the_advice_works(state, edit, other):
    with pytest.raises(GpuyardError, match=r"(?s)Nothing was destroyed.*gpuyard down -s dev --as-deployed"):
        preview_destroy(stack_file(other | edit), state)
    assert len(preview_destroy(stack_file(other | edit), state, as_deployed=True).deleted) == 1


def test_an_unreadable_file_stops_only_a_destroy_that_deletes_data(state):
    file = StackFile(stack_file({}).config, readable=False)
    with pytest.raises(GpuyardError, match="cannot be read"):
        preview_destroy(file, state)
    harmless = StackState(tuple(each for each in state.resources if "-tmp-" not in each.name))
    assert len(preview_destroy(file, harmless).kept) == 1


@pytest.mark.parametrize(
    "text",
    [
        "  gpuyard:tearDown: {after: 1h}",
        "  gpuyard:tear-down: {whenFinished: true}",
        "  gpuyard:reap: {after: 1h}",
        "  teardown: {after: 1h}",
        "  gpuyrad:teardown: {after: 1h}",
        "gpuyard:teardown: {after: 1h}",
        "    teardown: {after: 1h}",
    ],
)
def test_reap_fails_on_a_teardown_section_that_has_no_effect(tmp_path, console, text):
    file = make_project(tmp_path, dev=BASE).stack_file("dev")
    file.write_text(f"{file.read_text()}{text}\n")
    project = Project.find(tmp_path)
    assert reap.candidates(project) == ["dev"]
    result = reap.reap(project, "dev", console, really=True)
    assert (result.outcome, "Write it as gpuyard:teardown" in result.reason) == ("failed", True)


def test_reap_leaves_a_workload_that_is_called_teardown(tmp_path):
    job = {"kind": "job", "image": "x", "after": "train"}
    assert reap.candidates(make_project(tmp_path, dev=edited(BASE, {"workloads.teardown": job}))) == []
