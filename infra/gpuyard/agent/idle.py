"""Watches a workspace from inside, and scales its Deployment to zero once nobody has used it for long enough."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import subprocess
import time
import urllib.request
from pathlib import Path

from gpuyard.agent.api import InCluster

BUSY_CORES = 0.2
BUSY_BYTES_PER_SECOND = 100_000
_ESTABLISHED, _LISTENING = "01", "0A"
_DIRECT = urllib.request.ProxyHandler({})


def read(path: str) -> str:
    """Returns a file of /proc, or nothing if its process has gone."""
    with contextlib.suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""


def open_files() -> tuple[set[str], set[str]]:
    """Returns what this container's processes have open, and the users of those that will not tell."""
    held, users = set(), set()
    for process in glob.glob("/proc/[0-9]*"):
        try:
            for number in os.listdir(f"{process}/fd"):
                with contextlib.suppress(FileNotFoundError):
                    held.add(os.readlink(f"{process}/fd/{number}"))
        except PermissionError:
            users.update(re.findall(r"(?m)^Uid:\s+(\d+)", read(f"{process}/status")))
        except OSError:
            continue
    return held, users


def connections() -> set[tuple[str, str]]:
    """Returns the connections to this container's servers that it did not make itself.

    The kernel lists the whole pod's sockets, among them those of sidecars, such as the one that mounts buckets.
    """
    rows = [line.split() for name in ("tcp", "tcp6") for line in read(f"/proc/net/{name}").splitlines()[1:]]
    sockets = [(row[1][-4:], row[2][-4:], row[3], row[7], f"socket:[{row[9]}]") for row in rows]
    held, users = open_files()
    served = {port for port, _, state, user, name in sockets if state == _LISTENING and (name in held or user in users)}
    own = {(far, near) for near, far, _, _, name in sockets if name in held}
    return {(near, far) for near, far, state, _, _ in sockets if state == _ESTABLISHED and near in served} - own


def cpu_seconds() -> float:
    """Returns the processor time of every process but this one, with their finished children."""
    others = (path for path in glob.glob("/proc/[0-9]*/stat") if path != f"/proc/{os.getpid()}/stat")
    ticks = sum(sum(map(int, read(path).rpartition(")")[2].split()[11:15])) for path in others)
    return ticks / os.sysconf("SC_CLK_TCK")


def network_bytes() -> int:
    rows = [line.replace(":", " ").split() for line in read("/proc/net/dev").splitlines()[2:]]
    return sum(int(row[1]) + int(row[9]) for row in rows if row[0] != "lo")


def last_touch(awake_file: str) -> float:
    """Returns when a client last said that it is there, or someone last typed in a terminal."""
    times = [0.0]
    for path in (awake_file, *glob.glob("/dev/pts/[0-9]*")):
        with contextlib.suppress(OSError):
            times.append(os.stat(path).st_mtime if path == awake_file else os.stat(path).st_atime)
    return max(times)


def gpu_is_busy() -> bool:
    """A MIG slice reports no figure. Work on it shows in the processor's time."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
        answer = subprocess.run(query, capture_output=True, timeout=30, check=False).stdout
        return any(map(int, re.findall(rb"(?m)^ *(\d+) *$", answer)))
    return False


def kernel_is_busy(port: str) -> bool:
    login = {"Authorization": f"token {os.environ.get('GPUYARD_PASSWORD')}".encode().decode("latin-1")}
    with contextlib.suppress(OSError, ValueError):
        request = urllib.request.Request(f"http://127.0.0.1:{port}/api/kernels", headers=login)
        with urllib.request.build_opener(_DIRECT).open(request, timeout=10) as answer:
            return any(kernel["execution_state"] == "busy" for kernel in json.load(answer))
    return False


def main(scale: str, awake_file: str, jupyter_port: str) -> None:
    """A submitted workspace has no Deployment, and `-` for `scale`. This then returns, which ends the run."""
    limit = int(os.environ["GPUYARD_IDLE_STOP"])
    pause, used = min(limit / 6, 15), time.time()
    while True:
        connected, cpu, traffic = connections(), cpu_seconds(), network_bytes()
        time.sleep(pause)
        busy = (
            bool(connected & connections())  # the kubelet's probes come and go
            or cpu_seconds() - cpu > BUSY_CORES * pause
            or network_bytes() - traffic > BUSY_BYTES_PER_SECOND * pause
            or gpu_is_busy()
            or (jupyter_port != "0" and kernel_is_busy(jupyter_port))
        )
        used = time.time() if busy else max(used, last_touch(awake_file))
        if time.time() - used >= limit:
            print(f"gpuyard: nobody has used this workspace for {limit} seconds, so it stops", flush=True)
            if scale == "-":
                return
            try:
                InCluster().call("PATCH", scale, {"spec": {"replicas": 0}})
                used = time.time()
            except OSError as error:
                print(f"gpuyard: the idle workspace could not stop itself: {error}", flush=True)
