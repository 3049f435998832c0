"""The tags by which an MLflow run gets our run's name."""

import json

import pytest

from gpuyard.base.keys import walk
from gpuyard.kinds import objects_of
from gpuyard.stack.manifests.tracking import CONTEXT_VARIABLE
from tests.check.cases import MLFLOW, RAY, W
from tests.support import BASE, checked, edited

TRACKED = {"workloads.m": MLFLOW}


def contexts(edits):
    plan = checked(edited(BASE, edits)).plan()
    job = plan.workloads["train"]
    bodies = [each.body for each in objects_of(plan.cluster, job).parts]
    entries = (value for _, value in walk(bodies) if isinstance(value, dict) and value.get("name") == CONTEXT_VARIABLE)
    return job, [json.loads(each["value"]) for each in entries]


@pytest.mark.parametrize("edits", [TRACKED, RAY | TRACKED, {W + "env": {"MLFLOW_TRACKING_URI": "http://elsewhere"}}])
def test_a_job_with_a_tracking_server_names_its_runs(edits):
    job, found = contexts(edits)
    assert found == [{"mlflow.runName": "train", "gpuyard.run": "train", "gpuyard.runId": job.run_id}] * len(job.pods)


def test_the_user_s_own_context_stays_and_a_job_without_mlflow_gets_none():
    assert contexts(TRACKED | {W + "env": {CONTEXT_VARIABLE: '{"a": "b"}'}})[1] == [{"a": "b"}]
    assert contexts({})[1] == []
