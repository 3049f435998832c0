"""Connections into a pod and out of it, as streams."""

import asyncio
import contextlib
import json
import os
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import asyncssh

from gpuyard.access.pods import PodMember
from gpuyard.access.ssh import commands
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import decode
from gpuyard.clients.pod_streams import Channel, PodCommand, connect_to_port

Address = str | tuple[str, int]
"""The path of a Unix socket, or a host and a port."""
Streams = tuple[Any, Any]
"""A reader and a writer, of asyncio or of asyncssh."""
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class NoPython(GpuyardError):
    """The image has no Python."""


class Tasks:
    """Holds on to running tasks, of which asyncio keeps only weak references."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(self._running.discard)
        return task


async def connect(member: PodMember, address: Address) -> Streams:
    """Connects from inside a pod. Without Python there, Kubernetes can still reach the pod's own ports."""
    try:
        _, inner = await asyncio.to_thread(_start, member, "connect", json.dumps(address))
    except NoPython:
        if isinstance(address, str) or address[0] not in _LOOPBACK:
            raise
        with contextlib.closing(await asyncio.to_thread(connect_to_port, member.kube, member.pod, address[1])) as given:
            inner = socket.socket(fileno=os.dup(given.fileno()))
    return await asyncio.open_connection(sock=inner)


async def join(one: Streams, other: Streams) -> None:
    """Copies both ways, until both directions have ended."""

    async def copy(reader: Any, writer: Any) -> None:
        while data := await reader.read(262144):
            writer.write(data)
            await writer.drain()
        writer.write_eof()

    with contextlib.closing(one[1]), contextlib.closing(other[1]), contextlib.suppress(OSError, asyncssh.Error):
        await asyncio.gather(copy(one[0], other[1]), copy(other[0], one[1]))


class Listener(asyncssh.SSHListener):
    """Listens inside a pod, and joins each caller to what `onwards` opens."""

    def __init__(self, member: PodMember, tasks: Tasks, onwards: Callable[[], Awaitable[Streams]]) -> None:
        super().__init__()
        self._member, self._tasks, self._onwards = member, tasks, onwards
        self._handover = socket_path()

    async def open(self, address: Address) -> "Listener":
        port, inner = await asyncio.to_thread(_start, self._member, "listen", json.dumps(address), self._handover)
        self._port = int(port)
        callers, self._writer = await asyncio.open_connection(sock=inner)
        self._tasks.start(self._accept(callers))
        return self

    def get_port(self) -> int:
        return self._port

    def close(self) -> None:
        self._writer.close()

    async def wait_closed(self) -> None:
        await self._writer.wait_closed()

    async def _accept(self, callers: asyncio.StreamReader) -> None:
        while await callers.readline():
            self._tasks.start(self._serve())

    async def _serve(self) -> None:
        with contextlib.suppress(GpuyardError, OSError, asyncssh.Error):
            caller = await connect(self._member, self._handover)
            with contextlib.closing(caller[1]):
                await join(caller, await self._onwards())


def socket_path() -> str:
    return f"/dev/shm/gpuyard-{secrets.token_hex(8)}"


def _start(member: PodMember, *arguments: str) -> tuple[bytes, socket.socket]:
    """Starts sockets.py. Returns its first line, and a socket for its input and the rest of its output."""
    command, output, errors = member.execute(commands.script("sockets", *arguments), stdin=True), b"", b""
    while b"\n" not in output and not command.ended:
        stream, data = command.receive()
        output, errors = (output, errors + data) if stream == Channel.STDERR else (output + data, errors)
    first, whole, rest = output.partition(b"\n")
    if not whole:
        command.close()
        failure = NoPython if command.exit_code == commands.NO_PYTHON else GpuyardError
        raise failure(decode(errors).strip() or command.failure)
    ours, theirs = socket.socketpair()
    threading.Thread(target=_from_pod, args=(command, ours, rest), daemon=True).start()
    return first, theirs


def _from_pod(command: PodCommand, sink: socket.socket, first: bytes) -> None:
    threading.Thread(target=_to_pod, args=(sink, command), daemon=True).start()
    with contextlib.closing(command), contextlib.suppress(GpuyardError, OSError):
        sink.sendall(first)
        while not command.ended:
            if (message := command.receive())[0] == Channel.STDOUT:
                sink.sendall(message[1])
    with sink, contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)  # closing alone would not wake the thread that reads it


def _to_pod(source: socket.socket, command: PodCommand) -> None:
    with contextlib.suppress(GpuyardError, OSError):
        while data := source.recv(262144):
            command.send(data)
        command.close_input()
