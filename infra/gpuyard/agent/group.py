"""Runs one rank of a torch-job, and starts, stops and restarts all ranks together.

Kubernetes replaces a failed pod but leaves its peers hanging in a collective. So each rank keeps a connection to
rank 0, which starts them all once all are there. The first rank to fail exits, which Kubernetes counts as one retry;
the others stop their command and wait in place for its replacement.
"""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time

PORT = int(os.environ.get("GPUYARD_GROUP_PORT", "29499"))
OUT_OF_TIME, NEVER_WHOLE = 124, 222
GRACE = 20


def say(text: str) -> None:
    print("gpuyard:", text, file=sys.stderr, flush=True)


def send(peer: socket.socket, *words: object) -> None:
    with contextlib.suppress(OSError):
        peer.sendall(" ".join(map(str, words)).ljust(32).encode())


def receive(peer: socket.socket, timeout: float) -> list[str] | None:
    """None after the timeout; ["lost"] if the peer has gone."""
    with selectors.DefaultSelector() as selector:
        selector.register(peer, selectors.EVENT_READ)
        if not selector.select(timeout):
            return None
    try:
        return peer.recv(32).decode("ascii").split() or ["lost"]
    except (OSError, ValueError):
        return ["lost"]


def keep_alive(peer: socket.socket) -> socket.socket:
    """A node that dies closes no connection; this notices within a minute."""
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in ((socket.TCP_KEEPIDLE, 20), (socket.TCP_KEEPINTVL, 10), (socket.TCP_KEEPCNT, 4)):
        peer.setsockopt(socket.IPPROTO_TCP, option, value)
    return peer


def gather(server: socket.socket, nodes: int) -> tuple[dict[int, socket.socket], int]:
    ranks: dict[int, socket.socket] = {}
    failures = 0
    while len(ranks) < nodes:
        peer = keep_alive(server.accept()[0])
        hello = receive(peer, 5) or []
        if len(hello) == 3 and hello[0] == "rank" and "".join(hello[1:]).isdigit() and int(hello[1]) < nodes:
            ranks[int(hello[1])], failures = peer, max(failures, int(hello[2]))
        if len(ranks) == nodes:
            ranks = {rank: each for rank, each in ranks.items() if receive(each, 0) is None}
    return ranks, failures


def first_trouble(ranks: dict[int, socket.socket]) -> tuple[int, str] | None:
    """None once every rank has succeeded."""
    waiting = set(ranks)
    with selectors.DefaultSelector() as selector:
        for rank, peer in ranks.items():
            selector.register(peer, selectors.EVENT_READ, rank)
        while waiting:
            for key, _ in selector.select():
                report = (receive(ranks[key.data], 0) or ["lost"])[0]
                if report != "ok":
                    return key.data, report
                waiting.discard(key.data)
    return None


def coordinate(server: socket.socket, nodes: int, retries: int) -> None:
    while True:
        ranks, failures = gather(server, nodes)
        for peer in ranks.values():
            send(peer, "go", failures)
        culprit, report = first_trouble(ranks) or (-1, "ok")
        failures += report == "failed"
        final = report in ("ok", "late") or failures > retries
        verdict = "done" if report == "ok" else "stop" if final else "again"
        for rank in sorted(ranks, reverse=True):  # rank 0 last, since this thread ends with it
            send(ranks[rank], "exit" if rank == culprit else verdict, failures, culprit)
        # Kubernetes deletes the running pods of a failed Job, logs and all. So the culprit leaves last.
        for rank in sorted(ranks, key=lambda rank: rank == culprit):
            while rank != culprit and receive(ranks[rank], GRACE + 5) not in (None, ["lost"]):
                pass
            ranks[rank].close()
        if final:
            return


def join(master: str, rank: int, failures: int, patience: int) -> tuple[socket.socket, int]:
    deadline = time.time() + patience
    while time.time() < deadline:
        with contextlib.suppress(OSError):
            peer = keep_alive(socket.create_connection((master if rank else "127.0.0.1", PORT), 5))
            send(peer, "rank", rank, failures)
            answer = receive(peer, deadline - time.time()) or ["lost"]
            if answer[0] == "go":
                return peer, int(answer[1])
            peer.close()
        time.sleep(0.5)
    say(f"the other ranks did not all arrive within startTimeout ({patience}s); giving the GPUs back")
    sys.exit(NEVER_WHOLE)


def stop(child: subprocess.Popen[bytes]) -> None:
    """Also ends what the command left behind in its process group."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGTERM)
        deadline = time.time() + GRACE
        while time.time() < deadline:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(-child.pid, os.WNOHANG)
            os.killpg(child.pid, 0)
            time.sleep(0.1)
        os.killpg(child.pid, signal.SIGKILL)


def attempt(peer: socket.socket, argv: list[str], deadline: float) -> tuple[list[str], int]:
    """The verdict on this attempt, and this rank's exit code."""
    child, code = subprocess.Popen(argv, start_new_session=True), None
    try:
        while True:
            verdict = receive(peer, 0.1)
            if verdict:
                return verdict, code or 0
            if code is None and time.time() > deadline:
                say("timeLimit is up")
                code = OUT_OF_TIME
            elif code is None and child.poll() is not None:
                code = child.returncode if child.returncode >= 0 else 128 - child.returncode
            else:
                continue
            send(peer, {0: "ok", OUT_OF_TIME: "late"}.get(code, "failed"))
    except SystemExit:
        peer.close()  # before the others can fail for want of this rank, which would use up a retry
        raise
    finally:
        stop(child)


def main(master: str, *words: str) -> int:
    numbers, argv = words[:4], list(words[4:])
    nodes, retries, patience, limit = map(int, numbers)
    rank, failures, deadline = int(os.environ["GPUYARD_RANK"]), 0, 0.0
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    coordinator = None
    if rank == 0:
        server = socket.socket()
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.bind((master if master == "127.0.0.1" else "", PORT))
        server.listen(1024)
        coordinator = threading.Thread(target=coordinate, args=(server, nodes, retries), daemon=True)
        coordinator.start()
    while True:
        peer, failures = join(master, rank, failures, patience)
        deadline = deadline or time.time() + (limit or float("inf"))
        verdict, code = attempt(peer, argv, deadline)
        failures = int(verdict[1]) if verdict[1:] else failures
        if verdict[0] == "exit":
            say(f"rank {rank} ended first, with exit code {code}")
            receive(peer, GRACE + 10)
            time.sleep(3)
            return code
        peer.close()
        if verdict[0] != "done":
            next_step = "stopping" if verdict[0] == "stop" else "waiting to restart with it"
            say(f"rank {verdict[2] if verdict[2:] else 0} has ended; {next_step}")
        if verdict[0] in ("done", "stop"):
            if coordinator:
                coordinator.join(GRACE + 10)
            return 0
