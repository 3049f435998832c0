"""One SSH session: a shell, a command or SFTP, as a command in a pod."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable

import asyncssh

from gpuyard.access.fanout.member import UNREACHED
from gpuyard.access.pods import PodMember
from gpuyard.access.ssh import commands
from gpuyard.access.ssh.forwarding import Tasks
from gpuyard.base.errors import GpuyardError
from gpuyard.clients.pod_streams import Channel, PodCommand

_MOST_WAITING = 32


class Session(asyncssh.SSHServerSession[bytes]):
    """`agent` takes the path of the user's agent on this machine, and returns the path that it has in the pod."""

    def __init__(self, member: PodMember, tasks: Tasks, agent: Callable[[str], Awaitable[str | None]]) -> None:
        self._member, self._tasks, self._agent = member, tasks, agent
        self._input: asyncio.Queue[tuple[Channel, bytes] | None] = asyncio.Queue()
        self._writable = asyncio.Event()
        self._writable.set()
        self._command: PodCommand | None = None
        self._closed = False

    def connection_made(self, chan: "asyncssh.SSHServerChannel[bytes]") -> None:
        self._channel = chan

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        return subsystem == "sftp"

    def session_started(self) -> None:
        if self._channel.get_terminal_type() is not None:
            self.terminal_size_changed(*self._channel.get_terminal_size())
        self._tasks.start(self._run())

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        self._input.put_nowait((Channel.RESIZE, json.dumps({"Width": width, "Height": height}).encode()))

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        self._input.put_nowait((Channel.STDIN, data))
        if self._input.qsize() > _MOST_WAITING:
            self._channel.pause_reading()

    def eof_received(self) -> bool:
        if self._channel.get_terminal_type() is None:  # closing a terminal's input would end its output too
            self._input.put_nowait(None)
        return True

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed = True
        self._writable.set()
        if self._command:
            self._command.abort()

    async def _run(self) -> None:
        terminal, code = self._channel.get_terminal_type() is not None, UNREACHED
        with contextlib.suppress(BrokenPipeError):  # the client has closed the session
            try:
                argv = await self._argv()
                self._command = await asyncio.to_thread(self._member.execute, argv, stdin=True, tty=terminal)
                code = await self._relay(self._command)
            except GpuyardError as error:
                self._channel.write_stderr(f"{error}\r\n".encode())
        self._channel.exit(code)

    async def _argv(self) -> list[str]:
        channel, variables = self._channel, {}
        if channel.get_subsystem():
            return commands.script("sftp")
        if terminal := channel.get_terminal_type():
            variables["TERM"] = terminal
        if (agent := channel.get_agent_path()) and (inside := await self._agent(agent)):
            variables["SSH_AUTH_SOCK"] = inside
        text = channel.get_command()
        return commands.command(variables, text) if text else commands.shell(variables, terminal is not None)

    async def _relay(self, command: PodCommand) -> int:
        feeding = self._tasks.start(self._feed(command))
        try:
            while not command.ended and not self._closed:
                stream, data = await asyncio.to_thread(command.receive)
                self._channel.write(data, asyncssh.EXTENDED_DATA_STDERR if stream == Channel.STDERR else None)
                await self._writable.wait()
        finally:
            feeding.cancel()
            command.close()
        if command.exit_code is None:
            raise GpuyardError(f"The session has ended: {command.failure}")
        return command.exit_code

    async def _feed(self, command: PodCommand) -> None:
        with contextlib.suppress(GpuyardError):  # the command may have ended without reading
            while True:
                if piece := await self._input.get():
                    await asyncio.to_thread(command.send, piece[1], piece[0])
                else:
                    await asyncio.to_thread(command.close_input)
                if self._input.empty():
                    self._channel.resume_reading()
