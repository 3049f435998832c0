"""What is deleted, what is kept, and when: decided from a plan and a state, with no engine and no cluster."""

import datetime
import json

import pytest

from gpuyard.base.errors import GpuyardError
from gpuyard.lifecycle.destroy_plan import plan_destroy, preview_destroy
from gpuyard.lifecycle.stack_file import StackFile
from gpuyard.plan import check_file
from gpuyard.plan.cost import estimate
from gpuyard.plan.guards.schedule import Activity, deployment_time, judge, refuse_moved
from gpuyard.stack.model import google_types
from gpuyard.stack.model.state import Resource, StackState
from gpuyard.stack.spec.policies import Teardown
from gpuyard.stack.spec.project import Project
from pulumi_gpuyard.program.inventory import inventory
from tests.support import BASE, FIXTURES, ROOT, checked, edited, gpuyard, make_project

DUE = edited(BASE, {"teardown.after": "1s"})
START = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
STORED = edited(
    BASE,
    {
        "volumes.data.name": "kept",
        "volumes.tmp": {"kind": "bucket", "name": "tmp", "onDestroy": "delete"},
        "volumes.theirs": {"kind": "bucket", "name": "theirs", "existing": True},
        "volumes.share": {"kind": "filestore", "name": "share", "onDestroy": "keep"},
        "volumes.ml": {"kind": "claim", "size": "1Gi", "onDestroy": "delete"},
        "registries.ml": {"kind": "artifact-registry"},
    },
)


def plan(edits=None):
    return checked(edited(STORED, edits or {})).plan()


def state_after(deployed):
    return StackState(
        tuple(
            Resource(urn, inputs=each["inputs"], outputs=each["inputs"], retained=each["retained"], created=START)
            for urn, each in inventory(deployed).items()
        )
    )


@pytest.fixture(scope="module")
def state():
    return state_after(plan())


def test_what_a_destroy_deletes_and_keeps(state):
    planned = plan_destroy(state, plan())
    assert sorted(map(str, planned.deleted)) == ["the bucket tmp", "the claim ml"]
    kept = {str(each.storage): each.per_month for each in planned.kept}
    assert kept.keys() == {"the bucket kept", "the filestore share", "the repository ml"}
    assert kept["the filestore share"] == estimate(plan()).kept["volume share"]
    assert planned.conflicts == ()


def test_the_state_that_the_first_release_saved():
    folder = FIXTURES / "state-0.1.0"
    saved = StackState.from_export(json.loads((folder / "state.json").read_text())["deployment"])
    planned = plan_destroy(saved, check_file(folder / "Pulumi.dev.yaml", Project.named("tests", ROOT)).draft)
    assert ([each.storage.kind for each in planned.kept], planned.deleted, planned.conflicts) == (
        ["bucket", "repository", "filestore"],
        (),
        (),
    )


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ({"volumes.tmp.onDestroy": "keep"}, r"delete the bucket tmp.* volumes\.tmp says to keep"),
        ({"volumes.data.onDestroy": "delete"}, r"keep the bucket kept.* volumes\.data says to delete"),
        ({"registries.ml.onDestroy": "delete"}, r"keep the repository ml.* registries\.ml says to delete"),
        ({"volumes.tmp": None}, "delete the bucket tmp.* no longer names it"),
        ({"volumes.tmp": {"kind": "bucket", "name": "tmp", "existing": True}}, "delete the bucket tmp.* says to keep"),
    ],
)
def test_an_edit_that_is_not_applied_stops_a_destroy(state, edits, words):
    draft = plan(edits)
    with pytest.raises(GpuyardError, match=f"(?s)Nothing was destroyed.*{words}.*pulumi up -s dev first"):
        preview_destroy(StackFile(draft.config, draft), state)


def test_a_program_s_own_bucket_counts_as_data_and_the_code_s_does_not():
    def bucket(types):
        return Resource(f"urn:pulumi:dev::p::{types}{google_types.BUCKET}::b", "b", retained=False)

    planned = plan_destroy(StackState((bucket(""), bucket("gpuyard:index:CodeArchives$"))))
    assert (list(map(str, planned.deleted)), planned.conflicts) == (["the bucket b"], ())


@pytest.mark.parametrize("labels", [{"labels": {"gpuyard-on-destroy": "keep"}}, {}])
def test_retention_in_the_state_overrules_a_stale_or_missing_label(labels):
    taken_back = Resource(
        f"urn:pulumi:dev::p::gpuyard:index:Bucket${google_types.BUCKET}::b", "b", labels, retained=False
    )
    assert list(map(str, plan_destroy(StackState((taken_back,))).deleted)) == ["the bucket b"]


@pytest.mark.parametrize(
    ("policy", "activity", "hours", "verdict"),
    [
        ({"after": "1h"}, Activity(), 2, (True, "it has been up for 2h")),
        ({"after": "3h"}, Activity(finished=True), 2, (False, "its time is up in 1h")),
        ({"after": "1h"}, Activity(["train is queued"]), 99, (False, "train is queued")),
        ({"whenFinished": True}, Activity(finished=True), 0, (True, "its jobs have ended")),
        ({"whenFinished": True}, Activity(["a pod is running"], finished=True), 0, (False, "a pod is running")),
        ({"whenFinished": True}, Activity(), 99, (False, "no job has run yet")),
    ],
)
def test_when_a_stack_is_due(state, policy, activity, hours, verdict):
    found = judge(Teardown.model_validate(policy), state, activity, START + datetime.timedelta(hours=hours))
    assert (found.due, found.reason) == verdict


def test_a_stack_whose_file_has_moved_is_not_judged(state):
    refuse_moved(plan(), state)
    with pytest.raises(GpuyardError, match="has changed since"):
        refuse_moved(plan({"cluster.namespace": "other"}), state)


def test_a_deployment_has_a_time_only_while_something_is_up(state):
    assert deployment_time(state) == START
    assert deployment_time(StackState(tuple(each for each in state.resources if not each.is_real))) is None


def test_reap_fails_on_each_stack_that_it_cannot_judge(tmp_path):
    circle = {"workloads.train.after": "train"}
    stacks = {"circle": edited(DUE, circle), "vague": edited(DUE, {"teardown.after": "soon"})}
    make_project(tmp_path, **stacks, not_opted_in=edited(BASE, circle))
    (tmp_path / "Pulumi.broken.yaml").write_text("config: [")
    done = gpuyard("reap", "--yes", "--json", cwd=tmp_path)
    found = {each["stack"]: (each["outcome"], each["reason"]) for each in json.loads(done.stdout)["stacks"]}
    assert (done.returncode, list(found)) == (1, ["broken", "circle", "vague"])
    for name, rule in zip(found, ("[file]", "[after]", "[bad-value]"), strict=True):
        assert (found[name][0], rule in found[name][1]) == ("failed", True)
