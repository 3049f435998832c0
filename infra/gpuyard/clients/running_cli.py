"""The Pulumi CLI that is running this program. Only it knows which backend holds the program's stack."""

import contextlib
import itertools
import json
import logging
import os
import re
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import decode
from gpuyard.stack.model.state import StackState

_log = logging.getLogger(__name__)
_PAUSES = (0, 0.2, 1, 3)
"""Seconds before each attempt. The update under way may be writing a local backend's file."""
_REFUSAL = "Nothing was changed: without the stack's state, gpuyard cannot tell which edits would lose data."


@dataclass(frozen=True)
class RunningCli:
    """A CLI's executable, folder and environment, with which a second command reaches the same backend."""

    program: str
    folder: Path
    env: Mapping[str, str] = field(repr=False)

    @classmethod
    def find(cls, project: str, stack: str) -> "RunningCli":
        """Finds the CLI that started this process or, for an inline Automation API program, that it started."""
        this = psutil.Process()
        own = this.cmdline()
        if _option(own, "--monitor") and (_option(own, "--project"), _option(own, "--stack")) == (project, stack):
            return cls._above(this)
        found = cls._below(this, project, stack)
        if len(found) > 1:
            fix = "Run those updates one after the other, or each from a process of its own."
            raise GpuyardError(f"This process is updating several stacks named {project}/{stack}. {_REFUSAL}", fix)
        if not found:
            fix = "Run it with pulumi up, or through an Automation API workspace on this machine, as the same user."
            raise GpuyardError(f"Cannot find the Pulumi CLI that runs this program. {_REFUSAL}", fix)
        return found[0]

    @classmethod
    def of_plugin(cls) -> "RunningCli":
        """Finds the CLI that started this process as a provider."""
        with contextlib.suppress(psutil.Error):
            for above in psutil.Process().parents():
                if above.name() == "pulumi":
                    return cls._of(above)
        return cls._inherited()

    @staticmethod
    def started_this_process() -> bool:
        """Tells whether this is a program that Pulumi runs, rather than an inline one of the Automation API."""
        return bool(_option(psutil.Process().cmdline(), "--monitor"))

    def earlier_configs(self, address: str) -> list[dict[str, Any]]:
        """Returns each different config of the latest updates, the newest first, without its secrets."""
        try:
            history = json.loads(self._run("stack", "history", "--json", "--page-size=20", "--stack", address))
        except (GpuyardError, ValueError) as error:
            _log.debug("no history: %s", error)
            return []
        configs = [
            {key: each.get("objectValue", each.get("value")) for key, each in update["config"].items()}
            for update in history
            if update["kind"] == "update"
        ]
        return [each for place, each in enumerate(configs) if each not in configs[:place]]

    def state(self, address: str) -> StackState:
        """Returns a stack's checkpoint. Its secrets stay encrypted."""
        for pause in _PAUSES:
            time.sleep(pause)
            try:
                exported = json.loads(self._run("stack", "export", "--stack", address))
                return StackState.from_export(exported.get("deployment") or {})
            except (GpuyardError, ValueError) as error:
                cause = error
        fix = f"Check that this works, and try again: pulumi stack export --stack {address}"
        raise GpuyardError(f"Cannot read the state of {address}: {cause}\n{_REFUSAL}", fix)

    def version(self) -> tuple[int, ...]:
        """Returns its major and minor version, or nothing for a build that has none."""
        numbers = re.search(r"(\d+)\.(\d+)\.\d+", self._run("version"))
        return tuple(map(int, numbers.groups())) if numbers else ()

    def _run(self, *args: str) -> str:
        _log.debug("running %s %s", self.program, " ".join(args))
        argv, env = [self.program, *args, "--non-interactive"], {**self.env, "PULUMI_SKIP_UPDATE_CHECK": "true"}
        try:
            done = subprocess.run(argv, cwd=self.folder, env=env, stdin=subprocess.DEVNULL, capture_output=True)
        except OSError as error:
            raise GpuyardError(f"Cannot run {self.program}: {error.strerror}") from None
        if done.returncode:
            raise GpuyardError(decode(done.stderr).strip() or f"{self.program} exited with {done.returncode}")
        return decode(done.stdout)

    @classmethod
    def _of(cls, process: psutil.Process) -> "RunningCli":
        return cls(process.exe(), Path(process.cwd()), process.environ())

    @classmethod
    def _above(cls, this: psutil.Process) -> "RunningCli":
        """Returns the parent of the language host. If that is hidden, this process has inherited what it takes."""
        with contextlib.suppress(psutil.Error):
            for below, above in itertools.pairwise(this.parents()):
                if below.name().startswith("pulumi-language"):
                    return cls._of(above)
        return cls._inherited()

    @classmethod
    def _inherited(cls) -> "RunningCli":
        return cls(shutil.which("pulumi") or "pulumi", Path.cwd(), dict(os.environ))

    @classmethod
    def _below(cls, this: psutil.Process, project: str, stack: str) -> list["RunningCli"]:
        """Returns each different CLI that is running an inline program for a stack of this name."""
        found: dict[int, tuple[int, RunningCli]] = {}
        for child in this.children(recursive=True):
            argv = []
            with contextlib.suppress(psutil.Error):
                argv = child.cmdline()
            if _option(argv, "--client") and _option(argv, "--stack").rpartition("/")[2] == stack:
                try:
                    found[child.pid] = child.ppid(), cls._of(child)
                except psutil.NoSuchProcess:
                    continue
                except psutil.AccessDenied:  # this may be the one, so no other can be trusted
                    return []
        wrappers = {parent for parent, _ in found.values()}
        real = [cli for pid, (_, cli) in found.items() if pid not in wrappers]
        real = [cli for cli in real if _project_in(cli.folder) in (project, None)]
        return [cli for index, cli in enumerate(real) if cli not in real[:index]]


def _option(argv: Sequence[str], name: str) -> str:
    for word, following in itertools.pairwise([*argv, ""]):
        if word == name or word.startswith(f"{name}="):
            return following if word == name else word.partition("=")[2]
    return ""


def _project_in(folder: Path) -> str | None:
    from gpuyard.stack.spec.project import Project  # slow to load, and only an inline program needs it

    with contextlib.suppress(GpuyardError):
        return found.name if (found := Project.find(folder)) else None
    return None
