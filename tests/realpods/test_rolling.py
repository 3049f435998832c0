"""An edit of a service under a steady load, through its HTTPS front, on real pods."""

import contextlib
import json
import subprocess
import threading

import pytest

from gpuyard.clients.kube import name_of, url
from tests.realpods import software
from tests.realpods.outside import Client, give_address, password_of
from tests.realpods.test_spanning import SMALL, ask, pods_of
from tests.support import edited, until, write_files

pytestmark = pytest.mark.long

# It dies at once on SIGTERM, with whatever it was answering.
ABRUPT = """\
import http.server, os, signal, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
class Server(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(float(self.path[1:]))
        self.send_response(200); self.end_headers(); self.wfile.write(b"VERSION")
http.server.ThreadingHTTPServer(("", 8000), Server).serve_forever()
"""


@contextlib.contextmanager
def steady(request, clients):
    """Yields a list that each client's answers are added to, one request after another."""
    answers, done = [], threading.Event()

    def keep_asking():
        while not done.is_set():
            answers.append(request())

    threads = [threading.Thread(target=keep_asking) for _ in range(clients)]
    for each in threads:
        each.start()
    try:
        yield answers
    finally:
        done.set()
        for each in threads:
            each.join()


def test_transformers_streams_through_the_front_and_an_edit_loses_no_request(deploy, tmp_path):
    model, server = software.transformers()[2], software.transformers_server() / "bin/transformers"
    llm = {"kind": "service", "gpus": 1, "port": 8000, "ready": "/health", "expose": "internal", **SMALL}
    llm |= {"command": f"{server} serve {model} --host 0.0.0.0 --device cpu", "cpu": "200m", "memory": "2Gi"}
    llm["env"] = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    stack = deploy("streaming", workloads={"llm": llm})
    stack.up()
    address = give_address(stack, "llm")
    stack.wait("llm", "running")
    (root := tmp_path / "root.pem").write_text(stack.gpuyard("status", "--authority").stdout)
    client, login = Client(stack.cluster, root), f"Authorization: Bearer {password_of(stack, 'llm')}"
    until(lambda: client.get(f"https://{address}/health", "--header", login)[0] == 200)
    body = {"model": str(model), "prompt": "The capital of France is", "max_tokens": 12, "temperature": 0}
    curl = ["curl", "--silent", "--no-buffer", "--max-time", "100", "--cacert", root, "--header", login]
    curl += ["--json", json.dumps(body | {"stream": True}), f"https://{address}/v1/completions"]

    def complete():
        """Returns the pieces of a reply, or what went wrong."""
        done = subprocess.run([*client.prefix, *curl], capture_output=True, text=True)
        events = [json.loads(line[6:]) for line in done.stdout.splitlines() if line.startswith("data: {")]
        choices = [choice for each in events for choice in each.get("choices", [])]
        is_whole = not done.returncode and choices and choices[-1].get("finish_reason")
        return tuple(each["text"] for each in choices) if is_whole else (done.returncode, done.stdout)

    reply, (old,) = complete(), map(name_of, pods_of(stack, "llm"))
    assert len(reply) > 5 and all(isinstance(each, str) for each in reply), reply
    with steady(complete, clients=2) as answers:
        stack.write(edited(stack.sections, {"workloads.llm.args": ["--enable-log-requests"]}))
        assert "llm goes on answering" in stack.up()
        until(lambda: old not in map(name_of, pods_of(stack, "llm")), 300)
        before = len(answers)
        until(lambda: len(answers) > before + 4)
    print(f"{len(answers)} replies of {len(reply)} pieces: {''.join(reply)!r}")
    assert before > 4 and set(answers) == {reply}
    assert stack.changes() == []
    stack.destroy()


def test_a_slow_request_outlasts_its_pod_s_end_and_old_pods_keep_their_code(deploy, tmp_path):
    def release(version, **edits):
        write_files(tmp_path, {"serve.py": ABRUPT.replace("VERSION", version)})
        stack.write(edited(stack.sections, {f"workloads.api.{key}": value for key, value in edits.items()}))
        return stack.up()

    def code_maps():
        names = map(name_of, stack.cluster.kube.list("configmaps", stack.live.namespace))
        return [each for each in names if each.startswith("api-code")]

    write_files(tmp_path, {"serve.py": ""})
    api = {"kind": "service", "gpus": 4, "port": 8000, "code": str(tmp_path), **SMALL}
    api["command"] = 'until [ -e "/data/$GATE" ]; do sleep 1; done; exec python serve.py'
    stack = deploy("abrupt", workloads={"api": api | {"volumes": ["data"]}})
    release("one")
    until(lambda: ask(stack, "api", "/0") == "one")

    # The new version does not become ready yet. An old pod that is lost meanwhile comes back with the old code.
    assert "api goes on answering" in release("two", env={"GATE": "open"})
    until(lambda: "the earlier version answers" in stack.status_of("api").detail)
    (old,) = stack.status_of("api").earlier
    stack.cluster.kube.call("DELETE", url("pods", stack.live.namespace, name_of(old)))
    until(lambda: [pod for pod in stack.status_of("api").earlier if name_of(pod) != name_of(old)])
    until(lambda: name_of(old) not in map(name_of, pods_of(stack, "api")))
    # A pod is ready a moment before kube-proxy leads its service to it.
    assert (until(lambda: ask(stack, "api", "/0"), 60), stack.changes()) == ("one", [])

    with steady(lambda: ask(stack, "api", "/0.1"), 2) as quick, steady(lambda: ask(stack, "api", "/20"), 1) as slow:
        (stack.data / "open").touch()
        until(lambda: len(pods_of(stack, "api")) == 1 and quick[-1:] == ["two"])
    assert (set(quick), slow[0]) == ({"one", "two"}, "one") and "" not in slow

    said = release("three", gpus=8)
    assert "api does not answer until its new version is ready, since both versions need 2 nodes" in said
    until(lambda: ask(stack, "api", "/0") == "three")
    assert len(code_maps()) == 1
    stack.destroy()
