"""Sockets inside a pod, for the forwarding of `gpuyard ssh`. An address is JSON: a host and a port, or a path.

`connect ADDRESS` prints an empty line once it is connected, and then joins the socket to its input and output.
`listen ADDRESS HANDOVER` prints the port that it got, and then a line for each caller, whom the next connection to
HANDOVER is joined to. It ends when its input does.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
import threading
from collections.abc import Callable


def copy(read: Callable[[int], bytes], sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        for data in iter(lambda: read(262144), b""):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def connect(address: str | list[object]) -> None:
    if isinstance(address, str):
        peer = socket.socket(socket.AF_UNIX)
        peer.connect(address)
    else:
        peer = socket.create_connection((str(address[0]), int(str(address[1]))), 30)
        peer.settimeout(None)
    print(flush=True)
    threading.Thread(target=copy, args=(lambda most: os.read(0, most), peer), daemon=True).start()
    for data in iter(lambda: peer.recv(262144), b""):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def listening(address: str | list[object]) -> socket.socket:
    server = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    server.bind(address if isinstance(address, str) else tuple(address))
    server.listen(64)
    return server


def join(one: socket.socket, other: socket.socket) -> None:
    with one, other:
        back = threading.Thread(target=copy, args=(other.recv, one), daemon=True)
        back.start()
        copy(one.recv, other)
        back.join()


def listen(address: str | list[object], handover: str) -> None:
    def accept() -> None:
        while True:
            caller = public.accept()[0]
            print(flush=True)
            with contextlib.suppress(socket.timeout):
                threading.Thread(target=join, args=(caller, private.accept()[0]), daemon=True).start()

    os.umask(0o077)
    public, private = listening(address), listening(handover)
    private.settimeout(30)
    print(0 if isinstance(address, str) else public.getsockname()[1], flush=True)
    threading.Thread(target=accept, daemon=True).start()
    sys.stdin.read()
    for path in (each for each in (address, handover) if isinstance(each, str)):
        os.unlink(path)


if __name__ == "__main__":
    try:
        if sys.argv[1] == "connect":
            connect(json.loads(sys.argv[2]))
        else:
            listen(json.loads(sys.argv[2]), sys.argv[3])
    except OSError as error:
        sys.exit(error.strerror or str(error))
