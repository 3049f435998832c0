"""What CONTRIBUTING.md says it takes to add something, tried on a copy of the source."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import BASE, ROOT, edited, gpuyard, make_project

KIND = '''
from gpuyard.findings import Rule
from gpuyard.manifests.pod import pod_template
from gpuyard.manifests.service import add_server
from gpuyard.plan.kind import Kind, Page
from gpuyard.spec.workloads import Service
from gpuyard.spec.volumes import AbsolutePath

UNMOUNTED = Rule("board-logs", "TensorBoard reads a volume.")


class TensorBoard(Service, Kind):
    """Shows a folder of logs."""

    log_dir: AbsolutePath
    """Where the logs are."""

    def check(self, plan, workload):
        if not any(self.log_dir.startswith(mount.path) for mount in workload.pods[0].mounts):
            yield UNMOUNTED.error((*workload.path, "logDir"), "this is on no volume", "mount one")

    def addresses(self, name):
        return {"BOARD": f"http://{name}:6006"}

    def page(self, workload):
        return Page(workload.key, 6006)

    def build(self, objects):
        argv = ["tensorboard", "--bind_all", "--logdir", self.log_dir]
        template = pod_template(objects.cluster, objects.workload, objects.workload.pods[0], argv)
        add_server(objects, template, 6006, expose=self.expose)
'''
RULE = """
from gpuyard.findings import Rule

UNTAGGED = Rule("untagged", "An image has a tag.")


def check(plan):
    for _, pod in plan.pods():
        if ":" not in pod.spec.image:
            yield UNTAGGED.error(pod.at("image"), "this image has no tag", "add one")
"""
DIAGNOSIS = """
billing:
  sources: [pulumi]
  pattern: 'Billing must be enabled'
  cause: The project has no billing account.
  fix: Link one.
"""


class Fork:
    """The package, copied, and a project that uses the copy."""

    def __init__(self, folder):
        self.package, self.project = folder / "source/gpuyard", folder / "project"
        shutil.copytree(ROOT / "infra/gpuyard", self.package, ignore=shutil.ignore_patterns("__pycache__"))
        self.env = os.environ | {"PYTHONPATH": str(self.package.parent)}

    def append(self, name, text):
        with (self.package / name).open("a") as file:
            file.write(text)

    def json(self, sections, *args, **options):
        make_project(self.project, dev=sections)
        return json.loads(gpuyard(*args, "--json", cwd=self.project, env=self.env, **options).stdout)

    def broken_rules(self, sections):
        return [each["rule"] for each in self.json(sections, "check")["findings"]]


@pytest.fixture
def fork(tmp_path):
    return Fork(tmp_path)


def test_a_workload_kind_is_one_file(fork):
    board = {"kind": "tensor-board", "image": "x", "logDir": "/data/logs"}
    sections = {
        "cluster": {"kind": "existing", "context": "c"},
        "volumes": {"data": {"kind": "claim", "size": "1Gi"}},
        "workloads": {"board": board | {"volumes": ["data"]}, "train": {"kind": "job", "image": "x"}},
    }
    assert fork.broken_rules(sections) == ["bad-value"]
    fork.append("kinds/tensor_board.py", KIND)
    assert fork.broken_rules(edited(sections, {"workloads.board": board})) == ["board-logs"]
    assert fork.broken_rules(edited(sections, {"workloads": {}, "checks.ignore": "board-logs"})) == []
    assert fork.broken_rules(sections) == []

    script = "pulumi up -s dev -y -f >&2 && pulumi stack export -s dev"
    done = gpuyard("sandbox", "--", "sh", "-c", script, cwd=fork.project, env=fork.env)
    state = {each["type"]: each for each in json.loads(done.stdout)["deployment"]["resources"]}
    assert "$gpuyard:index:TensorBoard$" in state["kubernetes:apps/v1:Deployment"]["urn"]
    assert state["pulumi:pulumi:Stack"]["outputs"]["open"] == {"board": "gpuyard open -s dev board"}
    (job,) = state["kubernetes:batch/v1:Job"]["outputs"]["spec"]["template"]["spec"]["containers"]
    assert {"name": "BOARD", "value": "http://board:6006"} in job["env"]

    page = [sys.executable, "-c", "from tests.reference import *; print(*reference_sections())"]
    reference = subprocess.check_output(page, cwd=ROOT, env=fork.env, text=True)
    assert "| `logDir` | required | Where the logs are. |" in reference


def test_a_rule_is_one_file(fork):
    fork.append("plan/rules/untagged.py", RULE)
    assert fork.broken_rules(BASE) == []
    assert fork.broken_rules(edited(BASE, {"workloads.train.image": "python"})) == ["untagged"]


def test_a_diagnosis_is_one_entry(fork):
    fork.append("ops/doctor/diagnoses.yaml", DIAGNOSIS)
    report = fork.json(BASE, "doctor", "--log", "-", input="Error 403: Billing must be enabled for activation")
    assert [each["name"] for each in report["findings"]] == ["billing"]


def test_a_gpu_is_only_data(fork):
    sections = edited(BASE, {"pools.a100": {"gpu": "z1", "gpusPerNode": 4, "maxNodes": 2}})
    assert fork.broken_rules(sections) == ["unknown-gpu"]
    gpus = fork.package / "catalog/data/gpus.json"
    new = {"nvidia-z1": {"shortNames": ["z1"], "defaultMachines": {"4": "z1-gpu-4g"}}}
    gpus.write_text(json.dumps(json.loads(gpus.read_text()) | new))
    fork.append("catalog/data/gpu-machines.csv", "z1-gpu-4g,z1,96,768,amd64,nvidia-z1,4,,0,,,pd-balanced,on-demand,,\n")
    fork.append("catalog/data/offers.csv", "z1-gpu-4g,europe-west4-b,\n")
    fork.append("catalog/data/default-zones.csv", "z1-gpu-4g,europe-west4-b\n")
    fork.append("catalog/data/hourly-prices.csv", "europe-west4,z1-gpu-4g,50,,\n")
    pool = fork.json(sections, "show")["pools"]["a100"]
    assert (pool["machineType"], pool["zones"], round(pool["nodePerHour"])) == ("z1-gpu-4g", ["europe-west4-b"], 50)
    assert [each["perHour"] for each in fork.json(sections, "gpus", "z1")["offers"]] == [50]
    assert fork.json(BASE, "show")["pools"]["a100"]["nodePerHour"] == pytest.approx(11.19, abs=0.01)
