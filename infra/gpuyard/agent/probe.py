"""Runs on each member of a group, on its own Python (3.7 or later), and prints what it found as one line of JSON.

What the vendors' tools print goes back as it is, to be read by `nvidia.py` and `ascend.py`.
"""

from __future__ import annotations

import contextlib
import datetime
import glob
import importlib
import json
import os
import platform
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

PATIENCE = 20
CHUNK, CHUNKS = bytes(1 << 20), 32
ASCEND = "/usr/local/Ascend"
TOOL_FOLDERS = ["/usr/local/sbin", "/usr/local/bin", ASCEND + "/driver/tools"]
"""Where Huawei installs its tools. They are not on the PATH of every SSH session."""


def facts() -> dict[str, Any]:
    found = {"python": platform.python_version(), "links": links()}
    if "GPUYARD_GPUS" in os.environ:
        found["gpus_given"] = os.environ["GPUYARD_GPUS"]
    driver, cann = ASCEND + "/driver/version.info", cann_folder()
    answer = {
        "facts": found,
        "gpu_query": tool("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"),
        "gpu_list": tool("nvidia-smi", "-L"),
        "npu_table": tool("npu-smi", "info"),
        "npu_driver": read(driver) if os.path.exists(driver) else None,
        "cann": cann_files(cann) if cann else None,
    }
    try:
        answer["backend"] = torch_facts(found)
    except Exception as error:  # a missing library of CUDA or CANN shows as one of several types
        found["torch_npu" if "torch" in found else "torch"] = "unknown"
        causes = [each for each in (error, error.__cause__) if each]
        answer["torch_error"] = " ".join("; ".join(f"{type(each).__name__}: {each}" for each in causes).split())
    return answer


def tool(name: str, *arguments: str, seconds: float = 40) -> tuple[int, str]:
    """Returns a program's exit code and output. As in a shell, 127 is not installed and 124 is too slow."""
    path = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *TOOL_FOLDERS]))
    if not path:
        return 127, ""
    try:
        process = subprocess.Popen([path, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        return 126, str(error)
    try:
        output = process.communicate(timeout=seconds)[0].decode(errors="replace")
    except subprocess.TimeoutExpired:
        process.kill()  # and no waiting: a process that is stuck in a driver does not end
        return 124, ""
    return 126 if process.returncode == 127 else process.returncode, output  # the loader's, for a missing library


def cann_folder() -> str | None:
    """Returns the CANN that is in use, or else the one that is installed in a usual place."""
    usual = [
        f"{root}/{name}"
        for root in (os.path.expanduser("~/Ascend"), ASCEND)
        for name in ("cann", "ascend-toolkit/latest", "nnae/latest")
    ]
    named = [os.environ.get(name, "") for name in ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")]
    return next((folder for folder in named + usual if os.path.isdir(folder)), None)


def cann_files(folder: str) -> list[str]:
    names = (platform.machine() + "-linux/ascend_toolkit_install.info", "ascend_nnae_install.info", "version.cfg")
    return [read(f"{folder}/{name}") for name in names]


def enter_cann() -> None:
    """Starts this program again after CANN's `set_env.sh`, unless that has run. torch_npu cannot load without it."""
    folder = cann_folder()
    if not folder or "ASCEND_HOME_PATH" in os.environ or "GPUYARD_IN_CANN" in os.environ or not shutil.which("bash"):
        return
    for script in (folder + "/set_env.sh", os.path.dirname(folder) + "/set_env.sh"):
        if os.path.exists(script):
            with open("/proc/self/cmdline", "rb") as file:
                arguments = [os.fsdecode(each) for each in file.read().split(b"\0")[1:-1]]
            again = 'command=("$@"); set --; . "$0" >/dev/null; GPUYARD_IN_CANN=1 exec "${command[@]}"'
            os.execvp("bash", ["bash", "--norc", "-c", again, script, sys.executable, *arguments])


def npu_ports(chips: list[int]) -> dict[str, str]:
    """Returns all that `hccn_tool` says about each chip's network port."""

    def ask(chip: int) -> str:
        questions = ("-link", "-ip", "-net_health")
        return "\n".join(tool("hccn_tool", "-i", str(chip), each, "-g", seconds=15)[1] for each in questions)

    with ThreadPoolExecutor(4) as pool:
        return {str(chips[place]): answers for place, answers in enumerate(pool.map(ask, chips))}


def links() -> str:
    links = []
    for port in sorted(glob.glob("/sys/class/infiniband/*/ports/*")):
        links.append(f"{read(port + '/state')} {read(port + '/rate')}")
    for device in sorted(glob.glob("/sys/class/net/*")):
        if os.path.exists(device + "/device") or os.path.basename(device).startswith("eth"):
            links.append(f"{read(device + '/operstate')} {read(device + '/speed')} Mb/s mtu {read(device + '/mtu')}")
    return "; ".join(sorted(links)) or "none"


def optional(name: str) -> Any:
    """Imports a module, or returns None if it is not installed. One that is installed and broken raises."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        return None


def torch_facts(found: dict[str, str]) -> str | None:
    """Adds PyTorch's versions and devices to the facts, and returns the backend that it would reduce with."""
    torch = optional("torch")
    if not torch:
        found["torch"] = "none"
        return None
    found.update(torch=str(torch.__version__), cuda=str(torch.version.cuda))
    torch_npu = optional("torch_npu")
    if torch_npu:
        found.update(torch_npu=str(torch_npu.__version__), npus_in_torch=str(torch.npu.device_count()))
    gpus = torch.cuda if torch_npu else getattr(torch, "accelerator", torch.cuda)
    found["gpus_in_torch"] = str(gpus.device_count())
    found["nccl"] = str(torch.cuda.nccl.version()) if torch.cuda.is_available() else "none"
    return backend_and_device(torch)[0]


def backend_and_device(torch: Any) -> tuple[str, str]:
    if optional("torch_npu") and torch.npu.is_available():
        return "hccl", "npu:0"
    return ("nccl", "cuda") if torch.cuda.is_available() else ("gloo", "cpu")


def read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read().strip()
    return "?"


def mesh(rank: int, addresses: list[str], port: int) -> dict[str, Any]:
    """Greets every other member, then times a transfer to the next two. Each rank has a port of its own."""
    server = socket.socket()
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    server.bind((addresses[rank] if addresses[rank].startswith("127.") else "", port + rank))
    server.listen(len(addresses) + 8)
    world = len(addresses)
    ring = [(rank + step) % world for step in range(1, min(world, 3))]

    def serve() -> None:
        server.settimeout(2 * PATIENCE)
        with contextlib.suppress(OSError):
            for _ in range(world - 1 + len(ring)):
                with server.accept()[0] as peer:
                    peer.settimeout(PATIENCE)
                    while peer.recv(1 << 20):
                        pass

    listener = threading.Thread(target=serve, daemon=True)
    listener.start()
    deadline = time.time() + PATIENCE
    reached = {other for other in range(world) if other != rank and greet((addresses[other], port + other), deadline)}
    speeds = {}
    for other in (each for each in ring if each in reached):
        with contextlib.suppress(OSError), socket.create_connection((addresses[other], port + other), PATIENCE) as peer:
            started = time.time()
            for _ in range(CHUNKS):
                peer.sendall(CHUNK)
            peer.shutdown(socket.SHUT_WR)
            peer.recv(1)
            speeds[other] = CHUNKS * len(CHUNK) / (time.time() - started)
    listener.join(PATIENCE)
    return {"unreached": [other for other in range(world) if other != rank and other not in reached], "speeds": speeds}


def greet(address: tuple[str, int], deadline: float) -> bool:
    while True:
        with contextlib.suppress(OSError), socket.create_connection(address, 2):
            return True
        if time.time() > deadline:
            return False
        time.sleep(0.2)


def all_reduce(rank: int, addresses: list[str], port: int) -> dict[str, Any]:
    """Times an all-reduce. It uses one device of each member, since only the network between them is in question."""
    torch: Any = importlib.import_module("torch")
    backend, device = backend_and_device(torch)
    world, rendezvous = len(addresses), f"tcp://{addresses[0]}:{port}"
    if backend == "hccl":
        torch.npu.set_device(device)
    torch.distributed.init_process_group(backend, rendezvous, datetime.timedelta(seconds=90), world, rank)
    data = torch.ones((16 if device == "cpu" else 256) << 18, device=device)
    seconds = []
    for _ in range(6):
        started = time.time()
        torch.distributed.all_reduce(data)
        data[0].item()  # waits for the device
        seconds.append(time.time() - started)
    torch.distributed.destroy_process_group()
    bus = data.numel() * 4 * 2 * (world - 1) / world / sorted(seconds[1:])[2]
    return {"backend": backend, "bytes_per_second": bus, "correct": abs(data[0].item() / world**6 - 1) < 1e-3}


if __name__ == "__main__":
    enter_cann()
    step, *arguments = json.loads(sys.argv[1])
    print("\n" + json.dumps(globals()[step](*arguments)))
