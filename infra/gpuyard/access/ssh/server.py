"""The SSH server, which `ssh` starts as its ProxyCommand and speaks to on standard input and output.

It asks for no key: whoever can start it already has the Kubernetes login that it uses.
"""

import asyncio
import contextlib
import os
import signal
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import asyncssh

from gpuyard.access.pods import PodMember
from gpuyard.access.ssh.forwarding import Address, Listener, Tasks, connect, join, socket_path
from gpuyard.access.ssh.session import Session
from gpuyard.access.waking import kept_awake
from gpuyard.base.errors import GpuyardError

_MOST_THREADS = 1024
_LOOK_SECONDS = 15


def serve(find: Callable[[], PodMember], say: Callable[[str], None]) -> None:
    """Serves one connection. `find` may take minutes, so it is called after the handshake, which has a time limit."""
    ours, theirs = socket.socketpair()
    threading.Thread(target=_from_client, args=(ours,), daemon=True).start()
    threading.Thread(target=_to_client, args=(ours,), daemon=True).start()
    for ending in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):  # ssh sends the first when it is done
        signal.signal(ending, lambda *_: _hang_up(ours))
    asyncio.run(_serve(theirs, find, say))


async def _serve(link: socket.socket, find: Callable[[], PodMember], say: Callable[[str], None]) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_MOST_THREADS))
    options: dict[str, Any] = {"encoding": None, "line_editor": False, "login_timeout": 0, "gss_host": None}
    with contextlib.ExitStack() as held, contextlib.suppress(asyncssh.Error, OSError):
        connection = await asyncssh.run_server(
            link,
            server_factory=partial(_Server, find, say, held),
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            **options,
        )
        await connection.wait_closed()
    os._exit(0)  # a thread may still be waiting for the cluster, and nobody for that thread


class _Server(asyncssh.SSHServer):
    def __init__(self, find: Callable[[], PodMember], say: Callable[[str], None], held: contextlib.ExitStack) -> None:
        self._find, self._say, self._held, self._tasks = find, say, held, Tasks()
        self._agent: asyncio.Task[str | None] | None = None

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn

    async def begin_auth(self, username: str) -> bool:
        try:
            self._member = await asyncio.to_thread(self._find)
        except GpuyardError as error:
            self._say(str(error))
            self._connection.abort()
            return True
        self._held.enter_context(kept_awake(self._member))
        self._tasks.start(self._end_with_the_pod())
        return False

    def session_requested(self) -> Session:
        return Session(self._member, self._tasks, self._forward_agent)

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> Any:
        return partial(self._forward, (dest_host, dest_port))

    def unix_connection_requested(self, dest_path: str) -> Any:
        return partial(self._forward, dest_path)

    async def server_requested(self, listen_host: str, listen_port: int) -> Listener | bool:
        """Listens on the pod's loopback, whatever address was asked for, as sshd does by default."""

        async def onwards() -> Any:
            return await self._connection.open_connection(listen_host, listener.get_port(), "127.0.0.1", 1)

        listener = Listener(self._member, self._tasks, onwards)
        return await self._open(listener, ("127.0.0.1", listen_port), f"listen on port {listen_port}") or False

    async def _forward(self, address: Address, reader: Any, writer: Any) -> None:
        try:
            await join((reader, writer), await connect(self._member, address))
        except GpuyardError as error:
            self._say(f"Cannot reach {address if isinstance(address, str) else '{}:{}'.format(*address)}: {error}\r")
            writer.close()

    async def _forward_agent(self, here: str) -> str | None:
        async def start() -> str | None:
            listener = Listener(self._member, self._tasks, partial(asyncio.open_unix_connection, here))
            return path if await self._open(listener, path := socket_path(), "forward the SSH agent") else None

        self._agent = self._agent or asyncio.create_task(start())
        return await self._agent

    async def _open(self, listener: Listener, address: Address, purpose: str) -> Listener | None:
        try:
            return await listener.open(address)
        except GpuyardError as error:
            self._say(f"Cannot {purpose}: {error}\r")
            return None

    async def _end_with_the_pod(self) -> None:
        """Closes the connection once the pod has gone, so that a client which reconnects finds the next one."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            with contextlib.suppress(GpuyardError):
                if not await asyncio.to_thread(self._member.still_runs):
                    self._connection.disconnect(asyncssh.DISC_BY_APPLICATION, "the pod has gone")
                    return


def _hang_up(link: socket.socket) -> None:
    with contextlib.suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)


def _from_client(sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(0, 262144):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def _to_client(source: socket.socket) -> None:
    with contextlib.suppress(OSError), open(1, "wb", closefd=False) as sink:
        while data := source.recv(262144):
            sink.write(data)
            sink.flush()
