"""Takes readings from one pod, over a connection that stays open."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import decode
from gpuyard.clients.pod_streams import Channel, PodCommand
from gpuyard.runs.usage.cgroup import Counters, read_counters
from gpuyard.runs.usage.nvidia import Gpus, read_gpus
from gpuyard.runs.usage.script import END

_REQUESTS = {Channel.STDERR: b"counters\n", Channel.STDOUT: b"gpus\n"}
"""By the channel on which each is answered."""
_END = f"{END}\n".encode()
_MOST_BYTES = 200_000
_RETRY = 10
"""Seconds until a pod that failed is tried again."""
_SILENCE = 60
"""Seconds without counters after which a connection counts as lost."""
_GLANCE = 0.05
"""Seconds to wait for an answer that is already late."""


@dataclass(frozen=True)
class Reading:
    counters: Counters = field(default_factory=Counters)
    gpus: Gpus = field(default_factory=Gpus)
    problem: str | None = None
    """Why the pod gave nothing."""


_SILENT = Reading(problem="it does not answer")


class Sampler:
    """Works in a thread of its own, so that a pod that hangs holds up no other, and is waited for only once."""

    def __init__(self, connect: Callable[[], PodCommand], has_gpus: bool) -> None:
        self._connect = connect
        self._channels = list(_REQUESTS) if has_gpus else [Channel.STDERR]
        self._command: PodCommand | None = None
        self._asked: dict[int, float] = {}
        """When each request that is still open was sent. It is not sent again, so no nvidia-smi piles up."""
        self._received: dict[int, bytes] = {}
        self._thread: threading.Thread | None = None
        self._reading, self._deadline, self._retry_at, self._closed = _SILENT, 0.0, 0.0, False

    def ask(self, patience: float) -> None:
        """Starts a reading, unless the last is still under way or failed a moment ago."""
        if not self._is_busy() and time.monotonic() >= self._retry_at:
            self._reading, self._deadline = _SILENT, time.monotonic() + patience
            self._thread = threading.Thread(target=self._work, daemon=True)
            self._thread.start()

    def answer(self) -> Reading:
        """Waits for the reading, until its time is up."""
        if self._thread:
            self._thread.join(max(self._deadline + 0.5 - time.monotonic(), 0))
        return self._reading

    def close(self) -> None:
        self._closed = True
        if not self._is_busy():
            self._disconnect()
        elif command := self._command:
            command.abort()

    def _is_busy(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def _work(self) -> None:
        try:
            self._command = self._command or self._connect()
            self._reading = self._read(self._command)
        except (GpuyardError, OSError, ValueError) as error:  # the last two: this machine has too many open sockets
            self._reading, self._retry_at = Reading(problem=_in_short(str(error))), time.monotonic() + _RETRY
            self._disconnect()
        if self._closed:
            self._disconnect()

    def _read(self, command: PodCommand) -> Reading:
        now = time.monotonic()
        if now - self._asked.get(Channel.STDERR, now) > _SILENCE:
            raise GpuyardError(str(_SILENT.problem))
        awaited = [] if Channel.STDERR in self._asked else [each for each in self._channels if each not in self._asked]
        if awaited:
            self._asked |= dict.fromkeys(awaited, now)
            with contextlib.suppress(GpuyardError):  # if the command has ended, what it sent last says why
                command.send(b"".join(_REQUESTS[each] for each in awaited))
        answers: dict[int, str] = {}
        while self._asked:
            left = self._deadline - time.monotonic() if any(each in self._asked for each in awaited) else _GLANCE
            if time.monotonic() > self._deadline + _GLANCE or not command.wait(max(left, 0)):
                break
            answers |= self._receive(command)
        if not answers:
            return _SILENT
        late = Gpus(problem="nvidia-smi does not answer") if Channel.STDOUT in self._channels else Gpus()
        gpus = read_gpus(answers[Channel.STDOUT]) if Channel.STDOUT in answers else late
        return Reading(read_counters(answers.get(Channel.STDERR, "")), gpus)

    def _receive(self, command: PodCommand) -> dict[int, str]:
        """Takes in one message, and returns the answer that it completes, if any."""
        channel, data = command.receive()
        if command.ended:
            raise GpuyardError(command.failure if command.exit_code is None else "its container has stopped")
        if channel not in self._asked or channel is None:
            return {}
        text, end, _ = (self._received.pop(channel, b"") + data).partition(_END)
        if not end:
            self._received[channel] = text[-_MOST_BYTES:]
            return {}
        del self._asked[channel]
        return {channel: decode(text)}

    def _disconnect(self) -> None:
        command, self._command, self._asked, self._received = self._command, None, {}, {}
        if command:
            with contextlib.suppress(GpuyardError):
                command.send(b"exit\n")
            command.close()


def _in_short(failure: str) -> str:
    lacks_shell = '"sh"' in failure and "not found" in failure
    return "its image has no sh, which top needs" if lacks_shell else " ".join(failure.split())
