"""A sandbox whose pools run short and whose keeper is killed, with a witness of every change to a run's pods."""

import contextlib
import json
import os
import random
import threading
import time
from unittest import mock

from gpuyard.agent.api import RANK, ROLE, STACK, WORKLOAD, InCluster, epoch, is_active
from gpuyard.agent.keeper import Keeper
from gpuyard.agent.pod_states import has_gpus, node_of
from gpuyard.agent.record import SUBMISSION
from gpuyard.clients.kube import ClusterError, label, name_of, url
from gpuyard.plan import check_file
from gpuyard.runs.account import account_of
from gpuyard.runs.listing import statuses
from gpuyard.runs.records import Records
from gpuyard.sandbox.nodes import ZONE
from gpuyard.sandbox.session import Sandbox
from tests.support import Deployment, make_project, until


class Killed(BaseException):
    """No handler of the keeper's catches it, so it is as good as SIGKILL."""


class MortalKeeper(InCluster):
    """Runs the keeper with its own rights, and kills it before or after a request, as `fate` says."""

    def __init__(self, stack, pod):
        self._stack, self._place = stack, (pod["metadata"]["namespace"], label(pod, STACK))
        account = stack.box.cluster.plane.as_in_pod(self._place[0], pod["spec"]["serviceAccountName"])
        with mock.patch.dict(os.environ, account):
            super().__init__()
        threading.Thread(target=self._live, daemon=True).start()

    def call(self, method, path, body=None, **query):
        self._meet_fate(method, path)
        answer = super().call(method, path, body, **query)
        self._meet_fate(method, None)
        return answer

    def _meet_fate(self, method, path):
        if self._stack.fate(method, path):
            self._stack.kills += 1
            raise Killed

    def _live(self):
        keeper = Keeper(self, *self._place)
        while not self._stack.is_over.wait(0.5) and self._stack.is_running(self):
            try:
                keeper.step()
            except Killed:
                keeper = Keeper(self, *self._place)
            except OSError as error:
                print("the keeper met", repr(error))


class Scarcity(Deployment):
    @classmethod
    @contextlib.contextmanager
    def of(cls, folder, sections):
        project = make_project(folder, dev=sections)
        with Sandbox(project, project.stack_files()) as box:
            stack = cls(project, box.copy)
            stack.up()
            stack._begin(box)
            try:
                yield stack
            finally:
                stack.is_over.set()

    def _begin(self, box):
        """The stack has only templates so far, and so no keeper."""
        self.box, self.kube, self.plan = box, box.cluster.kube, check_file(self.project.stack_file("dev")).plan()
        self.is_over, self.kills, self.faults, self._keepers, self._pods = threading.Event(), 0, [], {}, {}
        self.spare()
        box.cluster.autoscaler.idle_seconds = 4
        box.cluster.kubelet._keep = self._keep
        threading.Thread(target=self._witness, daemon=True).start()

    def _keep(self, pod):
        if (namespace := pod["metadata"]["namespace"]) not in self._keepers:
            self._keepers[namespace] = MortalKeeper(self, pod)

    def forget_keepers(self):
        """Ends them, for when their accounts have gone."""
        self._keepers = {}

    def is_running(self, keeper):
        return keeper in self._keepers.values()

    def spare(self):
        self.fate = lambda method, path: False

    def kill_at_random(self, seed):
        draw = random.Random(seed)
        self.fate = lambda method, path: draw.random() < (0.01 if method == "GET" else 0.15)

    def kill_before(self, method, ending):
        """Keeps killing the keeper at a request. Returns an event that is set once it has got that far."""
        reached = threading.Event()
        self.fate = lambda m, path: m == method and (path or "").endswith(ending) and not reached.set()
        return reached

    def _witness(self):
        """Notes any moment at which a run has pods of two jobs, a rank twice, or GPUs in two pools or zones."""
        text = b""
        with contextlib.suppress(ClusterError):
            for piece in self.kube.lines(url("pods"), watch="true", labelSelector=WORKLOAD, resourceVersion="0"):
                try:
                    event = json.loads(text := text + piece)
                except ValueError:
                    continue
                text, pod = b"", event["object"]
                if event["type"] == "ERROR":
                    self.faults.append(pod)
                    break
                own = self._pods.setdefault(label(pod, WORKLOAD), {})
                own.pop(pod["metadata"]["uid"], None)
                if event["type"] != "DELETED" and is_active(pod) and has_gpus(pod):
                    node = self.kube.get("nodes", node_of(pod)) if node_of(pod) else None
                    rank = pod["metadata"]["annotations"].get(RANK, name_of(pod))
                    place = node and (self.pool_of(node), label(node, ZONE))
                    own[pod["metadata"]["uid"]] = pod["metadata"]["ownerReferences"][0]["uid"], rank, place
                owners, ranks, places = ({each[n] for each in own.values()} - {None} for n in range(3))
                if len(owners) > 1 or len(ranks) < len(own) or len(places) > 1:
                    self.faults.append(list(own.values()))
        if not self.is_over.is_set():
            self.faults.append("the witness has gone")

    def has_witnessed(self, key, pods):
        return self._pods.get(key, {}).keys() == {each["metadata"]["uid"] for each in pods}

    def pool_of(self, node):
        labels = node["metadata"]["labels"].items()
        return next(
            (key for key, each in self.plan.pools.items() if each.gpus and each.node_selector.items() <= labels), ""
        )

    def nodes(self, pool):
        return [each for each in self.kube.list("nodes") if self.pool_of(each) == pool]

    def pods(self, key):
        found = self.kube.list("pods", labelSelector=f"{WORKLOAD}={key},{ROLE}!=after")
        return [each for each in found if is_active(each) and has_gpus(each)]

    def limit(self, pool, nodes=0, cause="stock"):
        """Also takes the idle nodes that the pool has beyond that."""
        self.box.supply.limit(self.plan.pools[pool], nodes, cause)
        time.sleep(0.5)
        busy = {node_of(pod) for pod in self.kube.list("pods", labelSelector=WORKLOAD) if is_active(pod)}
        for node in sorted(self.nodes(pool), key=lambda each: name_of(each) not in busy)[nodes:]:
            if name_of(node) not in busy:
                self.take(name_of(node))

    def take(self, node):
        with contextlib.suppress(ClusterError):  # the autoscaler may have been first
            self.kube.delete("nodes", {"metadata": {"name": node}})
        for pod in self.kube.list("pods", fieldSelector=f"spec.nodeName={node}"):
            with contextlib.suppress(ClusterError):
                self.kube.delete("pods", pod, gracePeriodSeconds=0)

    def submit(self, *args):
        done = self.gpuyard("submit", *args)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()[0]

    def settle(self, key, pool, count, seconds=150):
        """Returns a run's pods once they all run on this pool."""

        def placed():
            pods, nodes = self.pods(key), set(map(name_of, self.nodes(pool)))
            running = [pod for pod in pods if pod["status"]["phase"] == "Running" and node_of(pod) in nodes]
            return len(pods) == len(running) == count and pods

        try:
            return until(placed, seconds, 1)
        except AssertionError:
            raise AssertionError(f"{key} is not on {pool}:\n{self.gpuyard('runs', key).stdout}") from None

    def runs(self, key=None):
        """Returns what `runs --json` prints, without the time that a command takes to start."""
        known = Records.of(self.plan, self.kube).all()
        chosen = [each for each in known if key in (None, each.name, each.about.workload, *each.runs)]
        found = [each for each in statuses(self.kube, chosen) if key not in each.submission.runs or key == each.name]
        return {
            "runs": [each.to_json() for each in found],
            **(account_of(self.kube, found[-1]).to_json() if found else {}),
        }

    def tried(self, key):
        return [(each["pool"], each["cause"]) for each in self.runs(key)["tried"]]

    def job(self, key):
        found = (self.kube.list(each, labelSelector=f"{WORKLOAD}={key}") for each in ("rayjobs", "jobs"))
        return next((job for jobs in found for job in jobs if label(job, ROLE) != "after"), None)

    def succeed(self, key):
        """Ends a run as if its command had, and returns its account."""
        self.box.cluster.kubelet.endings[key] = 0
        self.box.gateway.finished_ray_jobs.add(self.job(key).get("status", {}).get("jobId"))
        until(lambda: self.runs(key)["runs"][-1]["ended"], 120, 2)
        until(lambda: not self.pods(key), 60)
        del self.box.cluster.kubelet.endings[key]
        return self.runs(key)

    def reset(self):
        self.spare()
        if going := [each["name"] for each in self.runs()["runs"] if not each["ended"]]:
            self.gpuyard("stop", *going)
        self.box.supply.lift()
        self.box.supply.searches_zones = True
        self.box.cluster.autoscaler._events._failed_at.clear()  # a pool that rests gives no cause
        self.box.cluster.kubelet.waiting.clear()
        until(lambda: not any(map(has_gpus, filter(is_active, self.kube.list("pods", labelSelector=WORKLOAD)))))
        for job in self.kube.list("jobs", labelSelector=f"{SUBMISSION},{WORKLOAD}"):  # their pods slow every later step
            with contextlib.suppress(ClusterError):
                self.kube.delete("jobs", job, propagationPolicy="Background")
        faults, self.faults = self.faults, []
        assert not faults


def placed_at(pods):
    return max(epoch(pod["status"]["startTime"]) for pod in pods)
