"""How a command ends while a thread of its own still talks to the cluster."""

import socket
import subprocess
import sys

import pytest

from gpuyard import __version__

PROGRAM = """\
import atexit, contextlib, sys, threading
from gpuyard.cli import app, main

def ask(address, asked):
    from kubernetes import client
    api = client.CoreV1Api(client.ApiClient(client.Configuration(host=address)))
    while True:
        with contextlib.suppress(Exception):
            api.list_node(_request_timeout=0.01)
        asked.set()

def command(real=app.main):
    atexit.register(print, "cleaned up")
    threading.Thread(target=ask, args=(sys.argv.pop(), asked := threading.Event()), daemon=True).start()
    asked.wait(60)
    real()

app.main = command
main()
"""


@pytest.mark.parametrize(("option", "code", "printed"), [("--version", 0, __version__), ("--no-such", 2, "")])
def test_it_keeps_its_exit_code_and_output_and_cleans_up(option, code, printed):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        argv = [sys.executable, "-c", PROGRAM, option, f"http://127.0.0.1:{silent.getsockname()[1]}"]
        done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == code, done.stderr[-500:]
    assert done.stdout.endswith(f"{printed}\ncleaned up\n".lstrip())
