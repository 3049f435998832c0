"""The Pulumi project of a smoke test. It has its own folder and state, which stay until all has been cleaned up."""

import os
import secrets
import shutil
import sys
from pathlib import Path
from typing import Any

import platformdirs
import yaml

from gpuyard.base.errors import GpuyardError
from gpuyard.plan import Checked, check_file
from gpuyard.stack.spec.project import Project

JOB, VOLUME, RESULT = "cuda", "data", "result.json"
_SCRIPT = f"""\
import json, torch
assert torch.cuda.is_available(), "PyTorch sees no GPU"
ones = torch.ones(1024, 1024, device="cuda")
assert (ones @ ones).mean().item() == 1024, "the GPU's result is wrong"
result = json.dumps({{"gpu": torch.cuda.get_device_name(), "cuda": torch.version.cuda}})
print(result)
with open("/{VOLUME}/{RESULT}", "w") as file:
    file.write(result)
"""


class SmokeStack:
    """There is one for each Google project, so that the next test finds what a killed one has left."""

    def __init__(self, google_project: str) -> None:
        self.google_project = google_project
        self.folder = platformdirs.user_state_path("gpuyard") / "smoke-test" / google_project.replace(":", "_")

    @property
    def exists(self) -> bool:
        return any(self.folder.glob("Pulumi.smoke-*.yaml"))

    @property
    def project(self) -> Project:
        found = Project.find(self.folder)
        assert found
        return found

    @property
    def file(self) -> Path:
        return next(self.folder.glob("Pulumi.smoke-*.yaml"))

    @property
    def name(self) -> str:
        return self.file.name.split(".")[1]

    def create(self, location: str, gpu: str) -> None:
        """Writes the project. The stack's name is random, so that two people can test one Google project at once."""
        job = {"kind": "job", "image": "pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime", "volumes": [VOLUME]}
        config = {
            "gcp:project": self.google_project,
            "gpuyard:cluster": {"location": location},
            "gpuyard:pools": {"gpu": {"gpu": gpu, "maxNodes": 1}},
            "gpuyard:volumes": {VOLUME: {"kind": "bucket"}},
            "gpuyard:workloads": {JOB: job | {"command": ["python", "-c", _SCRIPT], "timeLimit": "20m"}},
        }
        files = {
            "Pulumi.yaml": "name: gpuyard-smoke-test\nruntime: python\n",
            "__main__.py": "from pulumi_gpuyard import main\n\nmain()\n",
            f"Pulumi.smoke-{secrets.token_hex(3)}.yaml": yaml.safe_dump({"config": config}),
        }
        try:
            (self.folder / "state").mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                (self.folder / name).write_text(text, "utf-8")
        except OSError as error:
            raise GpuyardError(f"Cannot write to {self.folder}: {error.strerror}.", "Set XDG_STATE_HOME.") from None

    def use_own_state(self) -> None:
        """Points Pulumi at this folder, whatever the user is logged in to. The stack has no secret to encrypt."""
        os.environ.pop("PULUMI_CONFIG_PASSPHRASE_FILE", None)
        os.environ |= {"PULUMI_BACKEND_URL": f"file://{self.folder / 'state'}", "PULUMI_CONFIG_PASSPHRASE": "none"}
        os.environ.setdefault("PULUMI_PYTHON_CMD", sys.executable)

    def checked(self) -> Checked:
        return check_file(self.file, self.project)

    def leave_out_the_gpu(self) -> None:
        content: dict[str, Any] = yaml.safe_load(self.file.read_bytes())
        del content["config"]["gpuyard:pools"], content["config"]["gpuyard:workloads"]
        self.file.write_text(yaml.safe_dump(content), "utf-8")

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
