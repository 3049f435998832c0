"""The connection to a cluster: a plugin that cannot sign in, keep-alive, and whom it trusts."""

import contextlib
import json
import socket
import ssl
import types

import certifi
import pytest
import websocket

from gpuyard.access.doctor.diagnosis import diagnose_output
from gpuyard.access.outage import patiently
from gpuyard.clients import pod_streams
from gpuyard.clients.kube import Kube, SignedOut, Unreachable
from gpuyard.sandbox.gateway import Handler, Server
from gpuyard.stack.model.cluster_facts import gke_kubeconfig

EXPIRED = "echo Reauthentication failed >&2; exit 1"
WORKING = """echo '{"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "K", "status": {"token": "t"}}'"""


class Cluster(Handler):
    def do_GET(self):
        self.answer(200 if self.headers["Authorization"] == "Bearer t" else self.server.refusal, {"kind": "Status"})


def kube(port, plugin):
    config = json.loads(gke_kubeconfig("c", ""))
    config["clusters"][0]["cluster"]["server"] = f"http://127.0.0.1:{port}"
    config["users"][0]["user"]["exec"] |= {"command": "sh", "args": [str(plugin)]}
    return Kube(config)


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "plugin").write_text(EXPIRED)
    return tmp_path / "plugin"


@pytest.mark.parametrize("refusal", [401, 403])
def test_an_expired_login_is_no_outage_and_a_new_one_is_used(refusal, plugin):
    said = []
    with contextlib.closing(Server(Cluster)) as server:
        server.refusal, cluster = refusal, kube(server.port, plugin)
        with pytest.raises(SignedOut, match=r"Reauthentication failed\n.*gcloud auth login --update-adc"):
            patiently(lambda: cluster.call("GET", "/api"), said.append, 5)
        plugin.write_text(WORKING)
        assert (cluster.call("GET", "/api"), said) == ({"kind": "Status"}, [])


def test_a_plugin_that_fails_while_the_network_is_down_is_an_outage(plugin):
    with socket.socket() as silent, pytest.raises(Unreachable):
        silent.bind(("127.0.0.1", 0))
        kube(silent.getsockname()[1], plugin).call("GET", "/api")


def test_nor_is_it_an_outage_in_pulumi_s_output():
    output = (
        'error: configured Kubernetes cluster is unreachable: Get "https://c/openapi/v2": getting credentials: '
        "exec: executable gke-gcloud-auth-plugin failed with exit code 1"
    )
    assert [each.name for each in diagnose_output("dev", output)] == ["signed-out"]


def test_silent_connections_are_kept_alive(plugin, monkeypatch):
    pool = kube(1, plugin)._client.client.rest_client.pool_manager
    assert (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1) in pool.connection_pool_kw["socket_options"]
    ours, theirs = websocket.WebSocket(), websocket.WebSocket()
    ours.sock, theirs.sock = socket.socketpair()
    ours.connected = True
    theirs.settimeout(30)
    monkeypatch.setattr(pod_streams, "_PING_SECONDS", 0.01)
    monkeypatch.setattr(pod_streams, "_connect", lambda *_: types.SimpleNamespace(sock=ours))
    with contextlib.closing(pod_streams.PodCommand(None, {"metadata": {"name": "p"}}, ["sleep"])):
        assert theirs.recv_frame().opcode == websocket.ABNF.OPCODE_PING
    theirs.shutdown()


def test_a_python_without_authorities_uses_certifi_s(plugin, monkeypatch):
    monkeypatch.setenv(ssl.get_default_verify_paths().openssl_cafile_env, "/nowhere")
    assert kube(1, plugin).configuration.ssl_ca_cert == certifi.where()
