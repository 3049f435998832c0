"""Runs Pulumi on one stack, through its Automation API."""

import contextlib
import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

from pulumi import automation

from gpuyard.base.errors import GpuyardError
from gpuyard.stack.model.names import END_RUNS_VARIABLE
from gpuyard.stack.model.state import Operation, Resource, StackState, Step

T = TypeVar("T")
Say = Callable[[str], None]
_log = logging.getLogger(__name__)


class NoSuchStack(GpuyardError):
    """The backend has no state of this name."""


class PulumiFailed(GpuyardError):
    """A Pulumi command failed. `output` is all that it printed."""

    def __init__(self, cause: str, output: str) -> None:
        super().__init__(cause)
        self.output = output


@dataclass(frozen=True)
class LockHolder:
    user: str
    host: str
    pid: int


class StackLocked(PulumiFailed):
    """Another update holds the stack's lock, or died holding it."""

    @property
    def holders(self) -> list[LockHolder]:
        """The holders that a self-managed backend names. Pulumi tells them only in its message."""
        named = re.findall(r"created by (\S+)@(\S+) \(pid (\d+)\)", self.output)
        return [LockHolder(user, host, int(pid)) for user, host, pid in named]


class _Workspace(automation.LocalWorkspace):
    def select_stack(self, stack_name: str) -> None:
        """Leaves the user's selected stack as it is. Every command names its stack anyway."""


@dataclass
class _Transcript:
    """What one command reported."""

    events: list[automation.EngineEvent] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """The lines of its standard error."""

    @property
    def complaints(self) -> str:
        diagnostics = (each.diagnostic_event for each in self.events if each.diagnostic_event)
        said = "".join(each.message for each in diagnostics if each.severity in ("error", "info#err"))
        return said + "\n".join(self.errors)


class Engine:
    """Pulumi's operations on one stack.

    `env`, if given, is the whole environment: Pulumi then sees none of this process's variables.
    """

    def __init__(self, root: Path, stack: str, env: Mapping[str, str] | None = None) -> None:
        self.root, self.stack, self._env = root, stack, env
        self.ignores_file = False
        """Destroy and refresh without the stack's file, which Pulumi may be unable to read."""

    def state(self) -> StackState:
        return StackState.from_export(self.export())

    def export(self) -> dict[str, Any]:
        """Returns the deployment. Unlike `export_stack`, this leaves secrets encrypted, and needs no passphrase."""
        return json.loads(self._command("stack", "export")).get("deployment") or {}

    def restore(self, deployment: Mapping[str, Any]) -> None:
        """Replaces the state with a deployment that `export` returned."""
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump({"version": 3, "deployment": deployment}, file)
            file.flush()
            self._command("stack", "import", f"--file={file.name}")

    def select_or_create(self) -> None:
        self._command("stack", "select", "--create")

    def preview(self) -> list[Step]:
        """Returns the changes to real resources that an update would make."""
        events = self._operate("preview", self._stack.preview)
        steps = (_step(each.resource_pre_event.metadata) for each in events if each.resource_pre_event)
        return [step for step in steps if step and step.old.is_real]

    def up(self, say: Say | None = None) -> None:
        self._operate("up", self._stack.up, say, show_secrets=False)

    def destroy(self, say: Say | None = None) -> None:
        """Destroys the stack, also with submitted runs that have not ended. The caller asks about those."""
        self._stack.workspace.env_vars = {**self._stack.workspace.env_vars, END_RUNS_VARIABLE: "1"}
        self._operate_on_state("destroy", self._stack.destroy, say, show_secrets=False)

    def refresh(self, urns: Sequence[str]) -> None:
        self._operate_on_state("refresh", self._stack.refresh, target=list(urns), show_secrets=False)

    def has_gone(self, urn: str) -> bool:
        """Asks a resource's provider whether it no longer exists. The state is not changed."""
        events = self._operate_on_state("refresh", self._stack.preview_refresh, target=[urn])
        return any(
            each.summary_event.resource_changes.get(automation.OpType.DELETE) for each in events if each.summary_event
        )

    def unlock(self) -> None:
        self._call("cancel", self._stack.cancel, _Transcript())

    @cached_property
    def _stack(self) -> automation.Stack:
        program = shutil.which("pulumi", path=self._env["PATH"] if self._env else None)
        if not program:
            raise GpuyardError("pulumi is not on PATH. Install it: https://www.pulumi.com/docs/install/")
        try:
            command = automation.PulumiCommand(root=str(Path(program).parents[1]) if self._env else None)
        except Exception as error:  # it could not be started, or is too old; the errors share no base class
            raise GpuyardError(f"Cannot use {program}: {error}", "Check it with: pulumi version") from None
        # The Automation API can only add to the environment, so each variable that must not get in is blanked.
        variables = dict.fromkeys(os.environ, "") | dict(self._env) if self._env else {}
        workspace = _Workspace(str(self.root), env_vars=variables, pulumi_command=command)
        return automation.Stack.select(self.stack, workspace)

    def _command(self, *args: str) -> str:
        workspace, transcript = self._stack.workspace, _Transcript()
        argv = [*args, "--stack", self.stack]
        run = partial(workspace.pulumi_command.run, argv, workspace.work_dir, workspace.env_vars)
        return self._call(" ".join(args[:2]), partial(run, on_error=transcript.errors.append), transcript).stdout

    def _operate_on_state(
        self, name: str, operation: Callable[..., object], say: Say | None = None, **options: Any
    ) -> list[automation.EngineEvent]:
        """Runs an operation that needs no program. If the stack's file is in Pulumi's way, a blank one stands in."""
        if not self.ignores_file:
            return self._operate(name, operation, say, **options)
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            json.dump(_secrets_settings(self.export()), file)
            file.flush()
            return self._operate(name, operation, say, config_file=file.name, **options)

    def _operate(
        self, name: str, operation: Callable[..., object], say: Say | None = None, **options: Any
    ) -> list[automation.EngineEvent]:
        """Runs an operation of the engine, and returns its events. `say` hears each line that it prints.

        It runs in another thread, so that after an interrupt Pulumi can still finish its steps and save the state.
        """
        transcript = _Transcript()

        def show(line: str) -> None:
            with contextlib.suppress(OSError):  # Pulumi must still be read from when the terminal has gone
                if say:
                    say(line)

        options |= {"on_output": show, "on_error": show if say else transcript.errors.append, "color": "never"}
        action = partial(operation, on_event=transcript.events.append, **options)
        with ThreadPoolExecutor(1) as background:
            try:
                background.submit(self._call, name, action, transcript).result()
            except (KeyboardInterrupt, SystemExit):
                show("Waiting for Pulumi to finish the steps under way.")
                raise
        return transcript.events

    def _call(self, name: str, action: Callable[[], T], transcript: _Transcript) -> T:
        _log.debug("pulumi %s, on %s in %s", name, self.stack, self.root)
        try:
            return action()
        except automation.StackNotFoundError:
            fix = f"See which backend this is with pulumi whoami -v, or make it: pulumi stack init {self.stack}"
            raise NoSuchStack(f"Pulumi's backend has no stack {self.stack}. {fix}") from None
        except automation.CommandError as error:
            failure = StackLocked if isinstance(error, automation.ConcurrentUpdateError) else PulumiFailed
            cause = f"pulumi {name} failed for {self.stack}:\n{transcript.complaints or error}".rstrip()
            raise failure(cause, str(error)) from None


def _secrets_settings(deployment: Mapping[str, Any]) -> dict[str, str]:
    """Returns the keys of a stack file that open a deployment's secrets."""
    state = deployment.get("secrets_providers", {}).get("state") or {}
    if "encryptedkey" in state:
        return {"secretsprovider": state["url"], "encryptedkey": state["encryptedkey"]}
    return {"encryptionsalt": state["salt"]} if "salt" in state else {}


def _step(event: automation.StepEventMetadata) -> Step | None:
    if event.op.value not in get_args(Operation):
        return None
    old, new = (
        Resource(event.urn, side.id, side.inputs or {}, retained=bool(side.retain_on_delete))
        if side
        else Resource(event.urn)
        for side in (event.old, event.new)
    )
    return Step(cast(Operation, event.op.value), old, new)
