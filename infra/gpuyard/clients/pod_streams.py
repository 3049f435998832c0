"""Commands and ports inside a pod, over the API server's WebSocket protocol."""

import contextlib
import json
import logging
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import websocket
from kubernetes import client, stream

from gpuyard.base.errors import GpuyardError
from gpuyard.clients.kube import Kube, Object, Unreachable, name_of

_log = logging.getLogger(__name__)
_PING_SECONDS = 20
_BROKEN = (OSError, websocket.WebSocketException)


class Channel(IntEnum):
    """The first byte of each message."""

    STDIN, STDOUT, STDERR, STATUS, RESIZE = range(5)


class PodCommand:
    """A command in a pod's main container. A broken connection raises Unreachable.

    It reads the socket itself, since the client's own reader keeps a copy of all output in memory.
    """

    def __init__(self, kube: Kube, pod: Object, argv: Sequence[str], *, stdin: bool = False, tty: bool = False) -> None:
        flags = {"stdin": stdin, "stdout": True, "stderr": not tty, "tty": tty, "_preload_content": False}
        options = {"container": "main", "command": list(argv), "binary": True, **flags}
        self._stream = _connect(kube, pod, stream.stream, "connect_get_namespaced_pod_exec", options)
        self._socket, self._pod = self._stream.sock, name_of(pod)
        self.ended = False
        _keep_alive(self._socket)
        self.exit_code: int | None = None
        """None until it has ended, and if it never ran."""
        self.failure = "the connection was lost"
        """Why there is no exit code."""

    def send(self, data: bytes, channel: Channel = Channel.STDIN) -> None:
        try:
            self._socket.send_binary(bytes([channel]) + data)
        except _BROKEN as error:
            raise self._lost(error) from None

    def close_input(self) -> None:
        """Signals the end of input. Clusters before Kubernetes 1.30 cannot pass that on."""
        with contextlib.suppress(*_BROKEN):
            self._stream.close_channel(Channel.STDIN)

    def wait(self, seconds: float, *others: int) -> list[Any]:
        """Waits until there is something to receive, or to read from `others`. Returns those that are ready."""
        buffered = isinstance(self._socket.sock, ssl.SSLSocket) and self._socket.sock.pending()
        watched: list[Any] = [self, *others]
        return [self] if buffered else select.select(watched, [], [], seconds)[0]

    def fileno(self) -> int:
        return int(self._socket.sock.fileno())

    def receive(self) -> tuple[int | None, bytes]:
        """Returns the next message's channel and data. The channel is None for a message that is no output."""
        try:
            opcode, message = self._socket.recv_data(control_frame=True)
        except _BROKEN as error:
            raise self._lost(error) from None
        self.ended = opcode == websocket.ABNF.OPCODE_CLOSE
        if opcode not in (websocket.ABNF.OPCODE_BINARY, websocket.ABNF.OPCODE_TEXT) or len(message) < 2:
            return None, b""
        if message[0] == Channel.STATUS:
            self._end(json.loads(message[1:]))
        return (message[0], message[1:]) if message[0] in (Channel.STDOUT, Channel.STDERR) else (None, b"")

    def abort(self) -> None:
        """Wakes another thread that waits in `receive`."""
        with contextlib.suppress(OSError, AttributeError):
            self._socket.abort()

    def close(self) -> None:
        self._socket.shutdown()

    def _end(self, status: Object) -> None:
        causes = status.get("details", {}).get("causes", [])
        codes = [int(each["message"]) for each in causes if each.get("reason") == "ExitCode"]
        self.ended, self.failure = True, status.get("message", "")
        self.exit_code = 0 if status.get("status") == "Success" else next(iter(codes), None)

    def _lost(self, error: Exception) -> Unreachable:
        return Unreachable(f"Lost the connection to {self._pod}: {error}")


def connect_to_port(kube: Kube, pod: Object, port: int) -> socket.socket:
    forward = _connect(kube, pod, stream.portforward, "connect_get_namespaced_pod_portforward", {"ports": str(port)})
    return forward.socket(port)  # type: ignore[no-any-return]


def _keep_alive(connection: Any) -> None:
    """Pings a WebSocket until it is closed, since a front end or a proxy cuts one that is silent."""

    def ping() -> None:
        with contextlib.suppress(*_BROKEN):
            while connection.connected:
                time.sleep(_PING_SECONDS)
                connection.ping()

    threading.Thread(target=ping, daemon=True).start()


def _connect(kube: Kube, pod: Object, opener: Callable[..., Any], method: str, options: Object) -> Any:
    _log.debug("%s on %s", method, name_of(pod))
    # A client of its own, because opening a stream changes the client for a moment, and other threads share ours.
    api = client.CoreV1Api(client.ApiClient(kube.configuration))
    try:
        return opener(getattr(api, method), name_of(pod), pod["metadata"]["namespace"], **options)
    except client.ApiException as error:
        if isinstance(error.__context__, KeyboardInterrupt | SystemExit):  # the library wraps these too
            raise error.__context__ from None
        raise GpuyardError(f"Cannot reach into {name_of(pod)}: {str(error.reason).rpartition('-+-+- ')[2]}") from None
