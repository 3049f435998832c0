"""Workspaces on real pods: OpenSSH's own programs and rsync, stopping when idle, and waking."""

import contextlib
import http.server
import json
import os
import re
import shlex
import socket
import subprocess
import threading
import time
import urllib.request

import pexpect
import pytest
import websocket

from gpuyard.clients.kube import label
from gpuyard.stack.manifests.workspace import AWAKE_FILE
from gpuyard.stack.model.names import WORKLOAD_LABEL
from tests.realpods.images import PYTHON, RAY
from tests.realpods.test_ray import opened
from tests.realpods.test_torch import TRICKY
from tests.support import edited, gpuyard, until, write_files

pytestmark = pytest.mark.e2e

IDLE = 30
SMALL = {"kind": "workspace", "ide": "shell", "image": PYTHON, "volumes": ["data"], "cpu": "50m", "memory": "1Gi"}
SLEEPY = SMALL | {"idleStop": f"{IDLE}s"}
# The test images share this machine's /usr. This leaves one with a few programs: no Python, no rsync, no apt.
BARE = (
    "mkdir /tmp/bare; ln -s /usr/bin/{bash,sh,cat,id,sleep} /tmp/bare; /busybox httpd -p 7000 -h /data; PATH=/tmp/bare"
)
# What nvidia-smi prints for --query-gpu=utilization.gpu with csv,noheader,nounits: one line for each GPU.
GPUS = r"""mkdir /tmp/gpu; PATH=/tmp/gpu:$PATH
printf '#!/bin/sh\nprintf "$USE"' > /tmp/gpu/nvidia-smi; chmod +x /tmp/gpu/nvidia-smi"""
WORKLOADS = {
    "lab": SMALL | {"image": RAY, "workingDir": "/data", "setup": "export FROM_SETUP='a b'"},
    "bare": SMALL | {"setup": BARE},
    "idle": SLEEPY | {"gpus": 2, "setup": GPUS, "env": {"USE": r"0\n[N/A]\n"}},
    "training": SLEEPY | {"gpus": 2, "setup": GPUS, "env": {"USE": r"0\n87\n"}},
    "attended": SLEEPY,
}


class User:
    """Someone with an ~/.ssh of their own. OpenSSH finds the real one by the user's id, so it gets -F."""

    def __init__(self, stack, home):
        self.stack, self.home = stack, home
        self.env = stack.copy.env | {"HOME": str(home)}

    def alias(self, workload):
        argv = ["ssh", "-s", self.stack.name, workload, "--alias", workload]
        done = gpuyard(*argv, cwd=self.stack.copy.root, env=self.env)
        assert done.returncode == 0, done.stderr

    def argv(self, program, *args):
        config = str(self.home / ".ssh/config")
        return [program, *(["-e", f"ssh -F {shlex.quote(config)}"] if program == "rsync" else ["-F", config]), *args]

    def run(self, program, *args, env=None, **options):
        """Runs a program as an editor would: from another folder, and without the shell's variables."""
        env = {"PATH": "/usr/bin:/bin", "HOME": str(self.home), **(env or {})}
        argv = self.argv(program, *map(str, args))
        return subprocess.run(argv, cwd="/", env=env, capture_output=True, timeout=180, **{"input": b"", **options})

    @contextlib.contextmanager
    def connected(self, *args):
        with subprocess.Popen(self.argv("ssh", *args), env=self.env, stdin=subprocess.DEVNULL) as process:
            try:
                yield
            finally:
                process.terminate()


@pytest.fixture(scope="module")
def user(deploy, tmp_path_factory):
    stack = deploy("dev", workloads=WORKLOADS)
    user = User(stack, tmp_path_factory.mktemp("home 100%"))
    write_files(user.home, {".ssh/config": "Host other\n  User me\n"})
    for workload in WORKLOADS:
        user.alias(workload)
    stack.up()
    with user.connected("-N", "attended"):
        yield user


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def fetched(port, path="/"):
    with contextlib.suppress(OSError):
        return (
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}").read()
        )


def test_ssh_runs_commands_and_a_shell(user):
    data = os.urandom(3_000_000)
    user.stack.wait("lab", "running")
    done = user.run("ssh", "lab", 'cat; echo "$FROM_SETUP in $PWD as $USER" >&2; exit 7', input=data)
    assert (done.returncode, done.stdout == data, done.stderr) == (7, True, b"a b in /data/home/lab as ray\n")
    assert user.run("ssh", "lab", shlex.join(["printf", "%s", TRICKY])).stdout.decode() == TRICKY
    # No port is open, and nothing runs but the workspace's own shell.
    listing = user.stack.gpuyard("ssh", "lab", "--", "cat /proc/net/tcp /proc/[0-9]*/comm").stdout
    assert "sleep" in listing and " 0A " not in listing and "sshd" not in listing
    terminal = pexpect.spawn("ssh", user.argv("ssh", "lab")[1:], env=user.env | {"TERM": "xterm"}, encoding="utf-8")
    terminal.sendline('echo "$PWD $TERM $(stty size)"; sleep 100')
    terminal.expect("/data xterm 24 80", timeout=90)
    terminal.setwinsize(40, 132)
    terminal.sendintr()
    terminal.expect(r"\^C")
    terminal.sendline("sleep 1; stty size; exit 3")
    terminal.expect("40 132")
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 3
    assert (user.home / ".ssh/config").read_text() == "Include ~/.ssh/gpuyard/*.conf\n\nHost other\n  User me\n"


def test_rsync_scp_and_sftp_copy_both_ways(user, tmp_path):
    files = {
        "src/train.py": b"print(1)\n",
        "src/d\u00e9j\u00e0 vu/weights.bin": os.urandom(20_000_000),
        "src/empty": b"",
    }
    write_files(tmp_path, files)
    (tmp_path / "src/train.py").chmod(0o755)
    for program, flag in (("rsync", "-a"), ("scp", "-rp")):
        for source, target in (
            (tmp_path / "src", f"lab:/data/{program}"),
            (f"lab:/data/{program}", tmp_path / program),
        ):
            done = user.run(program, flag, f"{source}/", target)
            assert (done.returncode, done.stderr) == (0, b"")
        for copy in (user.stack.data / program, tmp_path / program):
            assert all((copy / name.removeprefix("src/")).read_bytes() == content for name, content in files.items())
            assert (copy / "train.py").stat().st_mode & 0o777 == 0o755
    batch = b"cd /data/scp\nrename empty moved\nln -s moved link\nmkdir new\nrm train.py\nls -l\n-get nothing\n"
    done = user.run("sftp", "-b", "-", "lab", input=batch)
    assert (done.returncode, b"not found" in done.stderr) == (0, True) and re.search(rb"\nl.* link\n", done.stdout)
    assert os.readlink(user.stack.data / "scp/link") == "moved" and not (user.stack.data / "scp/train.py").exists()
    refused = user.run("rsync", tmp_path / "src/empty", "bare:/data/")
    assert refused.returncode and b"Add rsync to the image" in refused.stderr


def test_ports_and_the_agent_are_forwarded(user, tmp_path):
    (user.stack.data / "page").write_text("from the pod")
    near, socks, bare = free_port(), free_port(), free_port()
    with (
        user.connected(
            f"-L{near}:localhost:7001", f"-D{socks}", "lab", "python -m http.server -d /data 7001 2>/dev/null"
        ),
        user.connected("-N", f"-L{bare}:localhost:7000", "bare"),
    ):
        assert [until(lambda port=port: fetched(port, "/page"), 90) for port in (near, bare)] == [b"from the pod"] * 2
        with socket.create_connection(("127.0.0.1", socks)) as proxied:  # as VS Code reaches its server
            proxied.sendall(b"\4\1" + (7001).to_bytes(2) + b"\x7f\0\0\1\0")
            assert proxied.recv(8)[1] == 0x5A
            proxied.sendall(b"GET /page HTTP/1.0\r\n\r\n")
            assert proxied.makefile("rb").read().endswith(b"from the pod")
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        subprocess.run(["ssh-keygen", "-q", "-ted25519", "-N", "", "-Cmy-key", "-f", tmp_path / "key"], check=True)
        ask = r"ssh-add -l; exec 3<>/dev/tcp/127.0.0.1/7002; printf 'GET / HTTP/1.0\r\n\r\n' >&3; cat <&3"
        ssh = user.argv("ssh", "-A", f"-R7002:127.0.0.1:{server.server_port}", "lab", ask)
        argv = ["ssh-agent", "sh", "-c", 'ssh-add -q "$0" && exec "$@"', tmp_path / "key", *ssh]
        output = subprocess.run(argv, env=user.env, input="", capture_output=True, text=True, timeout=90).stdout
    assert "my-key (ED25519)" in output and "HTTP/1.0 501" in output


def test_an_idle_workspace_stops_a_busy_one_does_not_and_waking_finds_the_files(user):
    stack = user.stack
    assert user.run("ssh", "idle", "echo kept > /data/work; echo lost > /tmp/work").returncode == 0
    stack.wait("idle", "asleep", seconds=IDLE * 4)
    until(lambda: not [pod for pod in stack.pods() if label(pod, WORKLOAD_LABEL) == "idle"], 60)
    status = stack.json("status")
    assert [status["workloads"][key]["phase"] for key in ("idle", "training", "attended")] == [
        "asleep",
        *["running"] * 2,
    ]
    assert status["pools"]["gpu"]["gpusInUse"] == 2
    assert "Wake it: gpuyard ssh" in stack.gpuyard("exec", "idle", "--", "true").stderr
    stack.pulumi("refresh", "--yes", "--skip-preview")
    assert stack.changes() == []
    woken = user.run("ssh", "-oConnectTimeout=15", "idle", "cat /data/work; ls /tmp/work")
    assert (woken.stdout, b"Waking idle." in woken.stderr, b"No such file" in woken.stderr) == (b"kept\n", True, True)


def test_open_forwards_any_port_and_outlives_the_pod(user):
    stack = user.stack
    (stack.data / "page").write_text("from the pod")
    with stack.start("open", "bare:7000", "--port", "0") as forward:
        try:
            port = int(forward.stdout.readline().rpartition(":")[2])
            assert fetched(port, "/page") == b"from the pod"
            stack.cluster.kube.delete("pods", stack.status_of("bare").pods[0])
            assert until(lambda: fetched(port, "/page"), 90) == b"from the pod"
        finally:
            forward.terminate()
    assert "Name one of its ports, as in bare:6006" in stack.gpuyard("open", "bare").stderr


def test_a_preview_warns_of_unsaved_work(user):
    user.stack.write(edited(user.stack.sections, {"workloads.lab.memory": "2Gi", "workloads.bare": None}))
    said = user.stack.pulumi("preview").stdout
    warned = re.findall(r"the workspace (\w+) is awake, and would be (\w+)\. Unsaved", said)
    user.stack.write(user.stack.sections)
    assert set(warned) == {("bare", "deleted"), ("lab", "restarted")}


@pytest.mark.long
def test_a_kernel_a_page_or_the_processor_keeps_a_workspace_awake(deploy):
    # Neither may fall asleep while the test still opens the other.
    held = f"until [ -e /tmp/opened ]; do touch {AWAKE_FILE}; sleep 1; done &"
    jupyter = SLEEPY | {"ide": "jupyter", "setup": held}
    spinning = SLEEPY | {"setup": "until [ -e /tmp/enough ]; do :; done &"}
    workloads = {"kernel": jupyter, "page": jupyter, "cpu": spinning}
    stack = deploy("signs", workloads=workloads)
    stack.up()

    @contextlib.contextmanager
    def kernel_of(workload):
        with opened(stack, workload) as (ask, password):
            login = {"Authorization": f"token {password}"}
            kernel = json.load(ask("/api/kernels", "{}", **login))["id"]
            address = f"ws://127.0.0.1:{ask.port}/api/kernels/{kernel}/channels"
            with contextlib.closing(websocket.create_connection(address, header=login, timeout=60)) as channel:
                yield channel

    with kernel_of("kernel") as channel:
        header = {"msg_id": "1", "msg_type": "execute_request", "session": "s", "username": "", "version": "5.3"}
        cell = "import os, time; print('started', flush=True)\nwhile not os.path.exists('/tmp/enough'): time.sleep(1)"
        content = {"code": cell, "silent": False}
        channel.send(json.dumps({"header": header, "parent_header": {}, "metadata": {}, "content": content}))
        until(lambda: json.loads(channel.recv())["msg_type"] == "stream", pause=0)
    with kernel_of("page"):
        for key in ("kernel", "page"):
            assert stack.gpuyard("exec", key, "--", "touch", "/tmp/opened").returncode == 0
        time.sleep(IDLE * 2)
        assert {key: stack.status_of(key).phase for key in workloads} == dict.fromkeys(workloads, "running")
    for key in ("kernel", "cpu"):
        assert stack.gpuyard("exec", key, "--", "touch", "/tmp/enough").returncode == 0
    for key in workloads:  # the kernels are still there, with their connections inside the pod
        stack.wait(key, "asleep", seconds=IDLE * 5)
    with opened(stack, "page") as (ask, password):
        assert ask("/api/contents/data", Authorization=f"token {password}").status == 200
    stack.destroy()


@pytest.mark.long
def test_workspaces_take_turns_in_a_queue(deploy):
    queued = SLEEPY | {"gpus": 2, "queue": "dev"}
    stack = deploy("turns", queues={"dev": {"gpus": {"gpu": 2}}}, workloads={"one": queued, "two": queued})
    stack.up()

    def phases():
        return {stack.status_of(key).phase: key for key in ("one", "two")}

    waiting = until(lambda: (now := phases()).keys() == {"running", "queued"} and now["queued"])
    assert [each["name"] for each in stack.json("doctor")["findings"]] == ["in-queue"]
    done = stack.gpuyard("ssh", waiting, "--", "echo $GPUYARD_GPUS")
    assert (done.stdout, "queued (number 1 in line)" in done.stderr) == ("2\n", True), done.stderr
    assert phases().keys() == {"running", "asleep"}
    assert stack.changes() == []
    stack.destroy()
    until(lambda: not stack.pods())
