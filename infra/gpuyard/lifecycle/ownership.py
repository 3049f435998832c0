"""What an unfinished `gpuyard run` leaves for the one that reattaches: its deployment, and its jobs."""

import contextlib
import datetime
from collections.abc import Collection
from pathlib import Path

from gpuyard.base.text import decode
from gpuyard.kinds.controllers import JOB_TOKENS
from gpuyard.plan.guards.schedule import deployment_time
from gpuyard.stack.model.state import StackState
from gpuyard.stack.spec.config import StackConfig


def logs_folder(config: StackConfig) -> Path:
    return config.project.root / "gpuyard-logs" / config.stack


class Ownership:
    """A file that holds the time at which the deployment began. Only that one may be destroyed unasked."""

    def __init__(self, config: StackConfig) -> None:
        self._file = logs_folder(config) / "started-by-run"

    def covers(self, state: StackState) -> bool:
        with contextlib.suppress(OSError, ValueError):
            return datetime.datetime.fromisoformat(decode(self._file.read_bytes())) == deployment_time(state)
        return False

    def take(self, state: StackState) -> None:
        """Writes the file, after `up`, however that ended. If this fails, a run that reattaches asks first."""
        with contextlib.suppress(OSError):
            if began := deployment_time(state):
                self._file.parent.mkdir(parents=True, exist_ok=True)
                self._file.write_text(began.isoformat())

    def release(self) -> None:
        with contextlib.suppress(OSError):
            self._file.unlink()


class Unreported:
    """A file with the uids of the jobs that a run has not reported on. The next run counts them as its own."""

    def __init__(self, config: StackConfig) -> None:
        self._file = logs_folder(config) / "followed-by-run"

    def read(self) -> set[str]:
        with contextlib.suppress(OSError):
            return set(decode(self._file.read_bytes()).split())
        return set()

    def write(self, state: StackState, earlier: Collection[str]) -> None:
        """Notes the state's jobs, but for the `earlier` ones."""
        jobs = (each for each in state.resources if each.token in JOB_TOKENS.values())
        uids = {each.outputs.get("metadata", {}).get("uid", "") for each in jobs}
        with contextlib.suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.write_text("\n".join(sorted(uids.difference(earlier))))

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            self._file.unlink()
