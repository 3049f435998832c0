"""`expose: public` on real pods, with the real Caddy, against Let's Encrypt's own test server."""

import base64
import json
import subprocess

import pytest

from gpuyard.clients.kube import holds, label, name_of
from gpuyard.stack.model.names import FRONT_ROLE, ROLE_LABEL, WORKLOAD_LABEL
from tests.page import page_of
from tests.realpods import software
from tests.realpods.images import PYTHON
from tests.realpods.outside import Pebble, domain_of, give_address, password_of, set_record
from tests.realpods.test_browser import browser_of
from tests.realpods.test_serving import packages
from tests.support import ROOT, edited, until

pytestmark = pytest.mark.long

_SERVE = r"""
import http.server, json
class Model(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.send_header("Content-Type", "text/plain"); self.end_headers()
        self.wfile.write(b"served")
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200); self.send_header("Content-Type", "text/event-stream"); self.end_headers()
        for word in ("one", "two"):
            self.wfile.write(f"data: {json.dumps({'choices': [{'delta': {'content': word}}]})}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")
import signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
http.server.ThreadingHTTPServer(("", 8000), Model).serve_forever()
"""
_CHAT = """
import openai
stream = openai.OpenAI().chat.completions.create(model="m", messages=[], stream=True)
print(*(each.choices[0].delta.content for each in stream))
"""
SERVER = {"kind": "service", "image": PYTHON, "cpu": "50m", "memory": "256Mi", "port": 8000, "expose": "public"}
SERVER |= {"command": ["python", "-c", _SERVE]}


@pytest.fixture(scope="module")
def pebble(cluster):
    return Pebble(cluster)


def issued_by(pebble, profile="shortlived"):
    return {"kind": "existing", "context": "sandbox", "issuer": pebble.issuer | {"profile": profile}}


def findings(stack):
    found = stack.json("doctor")["findings"]
    return {each["workload"]: each for each in found if each["name"].startswith("https-")}


def diagnosis(stack, workload, name):
    return until(lambda: (found := findings(stack).get(workload, {})).get("name") == name and found)


def pods(stack, role):
    living = (each for each in stack.pods() if "deletionTimestamp" not in each["metadata"])
    return {name_of(each): each for each in living if label(each, ROLE_LABEL) == role}


def restart_fronts(stack):
    for pod in (old := pods(stack, FRONT_ROLE)).values():
        stack.cluster.kube.delete("pods", pod, gracePeriodSeconds=1)
    until(
        lambda: sum(holds(pod, "Ready") for name, pod in pods(stack, FRONT_ROLE).items() if name not in old) == len(old)
    )


def test_an_address_and_a_domain_get_one_certificate_each(cluster, deploy, pebble, tmp_path):
    domain, client, before = domain_of("llm"), pebble.client, pebble.orders()
    workloads = {"plain": dict(SERVER), "named": SERVER | {"domain": domain}}
    stack = deploy("https", cluster=issued_by(pebble), workloads=workloads)
    stack.up()
    addresses = {key: give_address(stack, key) for key in workloads}
    sites = {"plain": f"https://{addresses['plain']}", "named": f"https://{domain}"}
    record = f"{domain} A {addresses['named']}"
    assert record in diagnosis(stack, "named", "https-no-record")["fix"]
    until(lambda: client.get(sites["plain"])[0] == 401)
    said = stack.gpuyard("status").stdout
    assert f"named is at https://{domain}, and is closed" in said and record in said
    assert (pebble.orders() - before, client.get(f"https://{addresses['named']}", "--insecure")[0]) == (1, 0)
    set_record(cluster, "llm", addresses["named"])
    until(lambda: client.get(sites["named"])[0] == 401)

    passwords = {key: password_of(stack, key) for key in sites}
    with browser_of(client, tmp_path) as chromium:
        for key, site in sites.items():
            login = ("--oauth2-bearer", passwords[key])
            assert client.get(site, *login) == (200, "served")
            chat = {"OPENAI_BASE_URL": site, "OPENAI_API_KEY": passwords[key], "PYTHONPATH": str(packages(["openai"]))}
            done = client.run(software.python() / "bin/python", "-c", _CHAT, **chat)
            assert done.stdout == "one two\n", done.stderr
            page = page_of(chromium, http_credentials={"username": "gpuyard", "password": passwords[key]})
            assert page.goto(site).text() == "served"
            for path, options in (("/", ()), ("/v1?a=b", login), ("/.well-known/acme-challenge/x", login)):
                head = client.get(site.replace("https", "http") + path, "--include", *options)
                assert head[0] == 308 and f"Location: {site}{path}\n" in head[1] and "Authenticate" not in head[1]
            assert client.get(f"{site.replace('https', 'http')}:443", *login)[0] == 400

    def certificates():
        shown = [until(lambda site=site: client.certificates(site)) for site in sites.values()]
        return [each.partition("-----BEGIN")[2] for each in shown]

    first, sections = certificates(), stack.sections
    edits = [{f"workloads.{key}.env": {"A": value} for key in sites} for value in "12"]
    edits += [{f"workloads.{key}.port": 8001 for key in sites}, {f"workloads.{key}.port": 8000 for key in sites}]
    for edit in edits:  # the last two replace the proxies' pods too
        stack.write(sections := edited(sections, edit))
        stack.pulumi("up", "--yes", "--skip-preview", "--refresh")
        until(lambda: len(pods(stack, FRONT_ROLE)) == 2)
        for _ in range(4):
            restart_fronts(stack)
            assert certificates() == first and all(first)
    for key, site in sites.items():
        until(lambda key=key, site=site: client.get(site, "--oauth2-bearer", passwords[key]) == (200, "served"))
    assert (pebble.orders() - before, stack.changes()) == (2, [])
    until(lambda: not findings(stack))
    kept = cluster.kube.get("secrets", "plain-exposed", stack.live.namespace)["data"]["storage"]
    assert "PRIVATE KEY" in base64.b64decode(kept).decode() and kept[:200] not in json.dumps(stack.resources())
    stack.destroy()


def test_what_release_0_2_0_exposed_moves_to_https_without_a_restart(cluster, deploy, pebble, tmp_path):
    packed = subprocess.check_output(["git", "archive", "f567c3b", "infra", "components"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=packed, cwd=tmp_path, check=True)
    sized = {key: value for key, value in SERVER.items() if key not in ("cpu", "memory")} | {"pool": "gpu", "gpus": 1}
    lab = {"kind": "workspace", "image": PYTHON, "cpu": "50m", "memory": "1Gi", "expose": "public"}
    workloads = {"api": sized, "inner": SERVER | {"expose": "internal"}, "lab": lab}
    pools = {"gpu": {"gpusPerNode": 8, "nodeCpu": 2, "nodeMemory": "4Gi"}}
    stack, client = deploy("upgraded", pools=pools, workloads=workloads), pebble.client
    program = (ROOT / "__main__.py").read_text()
    stack.write_program(f"import sys\nsys.path[:0] = ['{tmp_path}/infra', '{tmp_path}/components']\n{program}")
    stack.up()
    old = {key: give_address(stack, key) for key in workloads}
    plain = [f"http://{old['api']}:8000", f"http://{old['inner']}:8000", f"http://{old['lab']}:8888/login"]
    password = base64.b64decode(cluster.kube.get("secrets", "api-password", stack.live.namespace)["data"]["password"])
    login = ("--oauth2-bearer", password.decode())
    until(lambda: [client.get(each, *login)[0] for each in plain] == [200] * 3)
    running = pods(stack, "main").keys()

    stack.write_program(program)
    stack.write(stack.sections | {"cluster": issued_by(pebble)})
    said = " ".join(stack.up().split())
    assert f"api no longer answers plain HTTP. Its address is now https://{old['api']}, with no port." in said
    assert "lab no longer answers plain HTTP. Its address is now https:// and a new IP address" in said
    until(lambda: [client.get(each, "--max-time", "2", *login)[0] for each in plain] == [0] * 3, 30)
    new = give_address(stack, "lab")
    until(lambda: client.get(f"https://{old['api']}", *login) == (200, "served"))
    until(lambda: client.get(f"https://{new}/login")[0] == 200)
    assert (client.get(f"https://{old['api']}")[0], client.get(f"https://{new}/api/contents")[0]) == (401, 403)
    assert (pods(stack, "main").keys(), stack.changes()) == (running, [])
    assert {label(each, WORKLOAD_LABEL) for each in pods(stack, FRONT_ROLE).values()} == workloads.keys()
    assert "plain HTTP" not in stack.up()
    stack.destroy()


def test_a_certificate_near_its_end_is_renewed_and_doctor_says_why_another_is_missing(deploy, pebble):
    workloads = {key: dict(SERVER) for key in ("brief", "hidden", "aws")} | {"own": SERVER | {"certificate": "lost"}}
    stack, client, before = (
        deploy("renew", cluster=issued_by(pebble, "brief"), workloads=workloads),
        pebble.client,
        pebble.issued(),
    )
    stack.up()
    site = f"https://{give_address(stack, 'brief')}"
    give_address(stack, "own")
    give_address(stack, "aws", hostname="a1.elb.cluster.local")
    # In this mode kube-proxy leads the address nowhere, as if a firewall kept the issuer out.
    give_address(stack, "hidden", ip="10.96.251.1", ipMode="Proxy")

    def serial():
        return client.certificates(site).partition("Serial Number:")[2].partition("\n")[0]

    def stored():
        return stack.cluster.kube.get("secrets", "brief-exposed", stack.live.namespace).get("data")

    first, kept = (
        until(serial),
        until(lambda: "certificates" in str(base64.b64decode((stored() or {}).get("storage", ""))) and stored()),
    )
    assert "urn:ietf:params:acme:error:connection" in diagnosis(stack, "hidden", "https-refused")["evidence"]
    assert diagnosis(stack, "aws", "https-no-domain")["key"] == "workloads.aws.domain"
    assert "no such Secret" in diagnosis(stack, "own", "https-bad-certificate")["evidence"]
    assert [each["open"] for _, each in sorted(stack.json("status")["workloads"].items())] == [
        False,
        True,
        False,
        False,
    ]
    until(lambda: serial() not in ("", first) and stored() != kept, 240)
    assert pebble.issued() - before >= 2
    stack.destroy()
