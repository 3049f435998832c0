"""Saved connections, starting from a file that release 0.2.0 wrote."""

import shutil
from dataclasses import replace

import pytest

from gpuyard.base.errors import GpuyardError
from gpuyard.runs.connections import Connection, find, forget, saved
from tests.support import BASE, ROOT, gpuyard, make_project


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "gpuyard").mkdir()
    shutil.copy(ROOT / "tests/fixtures/connections-f567c3b.json", tmp_path / "gpuyard/connections.json")


def test_those_of_a_release_open():
    assert find("lab") == Connection(
        "speech", "lab", "lab-0a1b2c", "/home/ada/.kube/config", "office", {"": "lab-0a1b2c"}
    )
    assert find(None) == find("prod") == find("acme/vision/prod")
    assert find("prod").kubeconfig["users"][0]["user"]["exec"]["command"] == "gke-gcloud-auth-plugin"
    assert find("speech/prod") is None


def test_stacks_of_one_name_are_kept_apart(tmp_path):
    vision = find("prod")
    for project in ("tests", "speech", "speech"):
        replace(vision, project=project, kubeconfig=str(tmp_path / "none"), context=f"of-{project}").save()
    assert [each.name for each in saved()] == ["speech/lab", "vision/prod", "tests/prod", "speech/prod"]
    with pytest.raises(GpuyardError, match="-s: vision/prod, tests/prod or speech/prod"):
        forget("prod")
    checkout = make_project(tmp_path / "checkout", prod=BASE).root
    assert "the context of-tests" in gpuyard("runs", "-s", "prod", cwd=checkout).stderr
    assert "the context of-speech" in gpuyard("runs", "-s", "speech/prod", cwd=checkout).stderr
    forget("speech/prod"), forget("tests/prod")
    assert find("prod") == vision
