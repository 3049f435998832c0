"""A small Kubernetes API on loopback, with a front end that can fail, and a clock that never waits."""

import json
import threading
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

from gpuyard.access import follow, outage, pods
from gpuyard.clients import kube
from gpuyard.clients.kube import Kube
from gpuyard.kinds import objects_of
from gpuyard.lifecycle import repair
from gpuyard.sandbox.gateway import Handler, Server
from gpuyard.stack.model.state import Resource

PROVIDER = "urn:pulumi:dev::tests::gpuyard:index:GpuStack$gpuyard:index:KubeTarget$pulumi:providers:kubernetes::gpuyard"


def from_front_end(status):
    return status, "<html>Something went wrong</html>"


def from_api_server(status):
    return status, {"kind": "Status", "code": status, "message": "not now"}


class ApiServer(Server):
    """`fault` is given each request's path, and returns a status and a body to answer with instead, or None."""

    def __init__(self):
        self.objects = {"pods": [], "jobs": [], "nodes": []}
        self.groups = ["apps/v1", "batch/v1"]
        self.logs = {}
        self.fault = lambda path: None
        self.tokens = []
        super().__init__(_Handler)

    def kubeconfig(self, **user):
        return {
            "current-context": "c",
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{self.port}"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
            "users": [{"name": "c", "user": user}],
        }

    def kube(self):
        return Kube(self.kubeconfig())

    def provider(self, urn=PROVIDER, **more):
        """As for a cluster that the stack made."""
        return Resource(urn, "id", {"kubeconfig": json.dumps(self.kubeconfig())}, **more)

    def add_job(self, plan, key, uid=None):
        """A workload's Job and its one pod, which runs on the node `a`."""
        parts = objects_of(plan.cluster, plan.workloads[key]).parts
        body = next(part.body for part in parts if part.body["kind"] == "Job")
        name, template = body["metadata"]["name"], body["spec"]["template"]
        given = {"namespace": plan.cluster.namespace, "uid": uid or key, "creationTimestamp": "2026-01-01T00:00:00Z"}
        labels = template["metadata"]["labels"] | {"batch.kubernetes.io/job-name": name}
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        status["containerStatuses"] = [{"name": "main", "state": {"running": {}}}]
        pod = {"metadata": template["metadata"] | given | {"name": name, "labels": labels}, "status": status}
        self.objects["jobs"].append(body | {"metadata": body["metadata"] | given, "status": {}})
        self.objects["pods"].append(pod | {"spec": template["spec"] | {"nodeName": "a"}})
        self.logs[name] = [f"{key} began"]

    def end_job(self, name, code=0):
        job, pod = (
            next(each for each in self.objects[plural] if each["metadata"]["name"] == name)
            for plural in ("jobs", "pods")
        )
        if not job["status"]:
            self.logs[name].append(f"{name} ended")
            state = {"terminated": {"exitCode": code, "reason": "Error"}}
            pod["status"] = {
                "phase": "Failed" if code else "Succeeded",
                "containerStatuses": [{"name": "main", "state": state}],
            }
            job["status"] = {"conditions": [{"type": "Failed" if code else "Complete", "status": "True"}]}

    def respond(self, path, query):
        steps = path.strip("/").split("/")
        if path in ("/version", "/apis"):
            return 200, {"groups": [{"versions": [{"groupVersion": each}]} for each in self.groups]}
        if steps[0] == "apis" and "/".join(steps[1:3]) not in self.groups:
            return 404, "404 page not found\n"
        steps = steps[3 if steps[0] == "apis" else 2 :]
        namespace, (plural, *rest) = (steps[1], steps[2:]) if steps[0] == "namespaces" else (None, steps)
        items = [
            each for each in self.objects.get(plural, []) if namespace in (None, each["metadata"].get("namespace"))
        ]
        if not rest:
            return 200, {"items": items}
        if not (found := [each for each in items if each["metadata"]["name"] == rest[0]]):
            return from_api_server(404)
        if rest[1:] != ["log"]:
            return 200, found[0]
        lines = (f"2026-01-01T00:00:{index:02}.5Z {text}\n" for index, text in enumerate(self.logs[rest[0]]))
        return 200, "".join(line for line in lines if line[:19] >= query.get("sinceTime", [""])[0][:19])


class _Handler(Handler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.server.tokens.append(self.headers["Authorization"])
        status, body = self.server.fault(url.path) or self.server.respond(url.path, parse_qs(url.query))
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


def inject_clock(monkeypatch):
    """Returns a clock that the test's own thread moves: by each pause, and by half a minute at each poll."""
    clock, drain = SimpleNamespace(now=0.0), follow.Follower.drain

    def sleep(seconds):
        if threading.current_thread() is threading.main_thread():
            clock.now += seconds
        else:
            threading.Event().wait(0.01)

    def draining(self, seconds):
        clock.now += 30 if seconds > 1 else 0.1
        assert clock.now < 10_000, "it never ended"
        return drain(self, 0.02)

    for module in (kube, outage, follow, pods, repair):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=sleep))
    monkeypatch.setattr(follow.Follower, "drain", draining)
    return clock
