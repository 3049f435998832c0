"""Passes connections from the pod's own loopback on to one server, for `gpuyard open`."""

from __future__ import annotations

import contextlib
import os
import socket
import threading

PORT = 29400
STARTED = "/dev/shm/relaying"
"""This file appears once it listens. It holds why the server did not answer, or nothing."""


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        for data in iter(lambda: source.recv(65536), b""):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _serve(client: socket.socket, address: tuple[str, int]) -> None:
    with client, contextlib.suppress(OSError), socket.create_connection(address, 10) as server:
        server.settimeout(None)
        (back := threading.Thread(target=_copy, args=(server, client), daemon=True)).start()
        _copy(client, server)
        back.join()


def main(host: str, port: str) -> None:
    listener, address = socket.create_server(("127.0.0.1", PORT)), (host, int(port))
    with open(f"{STARTED}.new", "w", encoding="utf-8") as file:
        try:
            socket.create_connection(address, 10).close()
        except OSError as error:
            file.write(str(error))
    os.replace(file.name, STARTED)
    while True:
        threading.Thread(target=_serve, args=(listener.accept()[0], address), daemon=True).start()
