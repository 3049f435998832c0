"""Who reaches what under a stack's network policies, by an evaluator that knows only Kubernetes's definitions."""

import ipaddress
import itertools
from dataclasses import dataclass, field

import pytest

from gpuyard.base.keys import walk
from gpuyard.kinds import objects_of
from gpuyard.plan.publishing import checked_from, publish
from pulumi_gpuyard.program import inventory as recording
from tests.support import ROOT, checked, edited

JOB = {"kind": "job", "image": "x", "command": "true", "gpus": 0}
SERVER = {"kind": "service", "image": "x", "command": "serve", "port": 8000}
STACK = {
    "gcp:project": "my-project",
    "cluster": {"location": "us-central1"},
    "pools": {"l4": {"gpu": "l4", "maxNodes": 4}},
    "volumes": {
        "data": {"kind": "bucket"},
        "nfs-a": {"kind": "filestore", "onDestroy": "delete"},
        "nfs-b": {"kind": "filestore", "onDestroy": "delete"},
        "fast": {"kind": "lustre", "onDestroy": "delete"},
    },
    "workloads": {
        "api": SERVER,
        "llm": SERVER | {"gpus": 1, "nodes": 2},
        "private": SERVER | {"expose": "internal"},
        "tracking": {"kind": "mlflow", "volumes": ["data"]},
        "ray": {"kind": "ray-cluster", "image": "rayproject/ray:2.54.0", "gpus": 0},
        "lab": {"kind": "workspace", "image": "x", "volumes": ["data"]},
        "own": JOB,
        "job-a": JOB | {"start": "manual", "needs": ["api"]},
        "job-b": JOB | {"start": "manual"},
    },
    "teams": {
        "a": {"workloads": ["job-a", "tracking"], "volumes": ["nfs-a", "fast"]},
        "b": {"workloads": ["job-b", "ray", "llm"], "volumes": ["nfs-b"]},
    },
}
GIVEN = {"a": {"job-a", "api", "tracking", "nfs-a", "fast"}, "b": {"job-b", "ray", "llm", "nfs-b"}}
FILE_SYSTEMS = {"nfs-a": ("10.9.0.2", 2049), "nfs-b": ("10.9.1.2", 2049), "fast": ("10.9.2.2", 988)}


@dataclass
class Peer:
    name: str
    address: str = "10.4.0.9"
    port: int = 8000
    namespace: str | None = None
    """Only a pod has one."""
    labels: dict = field(default_factory=dict)
    is_node: bool = False


def selects(selector, labels):
    tests = {
        "In": lambda term: labels.get(term["key"]) in term["values"],
        "NotIn": lambda term: labels.get(term["key"]) not in term["values"],
        "Exists": lambda term: term["key"] in labels,
        "DoesNotExist": lambda term: term["key"] not in labels,
    }
    terms = selector.get("matchExpressions", [])
    return selector.get("matchLabels", {}).items() <= labels.items() and all(tests[t["operator"]](t) for t in terms)


class Network:
    """Calico matches pods and nodes by `ipBlock`, and Cilium does not. Kubernetes allows both."""

    def __init__(self, objects, blocks_match_inside):
        self.policies = [each for each in objects if each.get("kind") == "NetworkPolicy"]
        self.spaces = {}
        for about in (each["metadata"] for each in objects if each.get("kind") == "Namespace"):  # or a patch of one
            self.spaces.setdefault(about["name"], {}).update(about["labels"])
        self.blocks_match_inside = blocks_match_inside

    def connects(self, client, server):
        ends = (client, "Egress", "to", server), (server, "Ingress", "from", client)
        return all(self._allows(*end, server.port) for end in ends)

    def _allows(self, pod, way, side, other, port):
        specs = [each["spec"] for each in self.policies if each["metadata"]["namespace"] == pod.namespace]
        specs = [each for each in specs if way in each["policyTypes"] and selects(each["podSelector"], pod.labels)]
        return not specs or any(
            (not rule.get("ports") or port in [each["port"] for each in rule["ports"]])
            and (not rule.get(side) or any(self._matches(each, pod.namespace, other) for each in rule[side]))
            for spec in specs
            for rule in spec.get(way.lower(), [])
        )

    def _matches(self, entry, home, peer):
        if block := entry.get("ipBlock"):
            within = [
                ipaddress.ip_address(peer.address) in ipaddress.ip_network(each)
                for each in (block["cidr"], *block.get("except", []))
            ]
            return (
                within[0] and not any(within[1:]) and (self.blocks_match_inside or not (peer.namespace or peer.is_node))
            )
        space = self.spaces.get(peer.namespace, {}) | {"kubernetes.io/metadata.name": peer.namespace}
        there = selects(entry["namespaceSelector"], space) if "namespaceSelector" in entry else peer.namespace == home
        return bool(peer.namespace) and there and selects(entry.get("podSelector", {}), peer.labels)


def pods_in(bodies, namespace):
    """A peer for each pod template, named after its workload."""
    for body in bodies:
        for path, template in walk(body):
            if path[-1:] == ("template",) and "containers" in template["spec"]:
                labels = template["metadata"]["labels"]
                name = (
                    "front" if labels["gpuyard.io/role"] == "exposed" else labels.get("gpuyard.io/workload", "helper")
                )
                yield Peer(name, namespace=namespace, labels=labels)


@pytest.fixture(scope="module")
def stack():
    """The plan, and what its program registers when Google gives the file systems the addresses above."""
    plan = checked(STACK).plan()
    addresses = {plan.volumes[key].name: address for key, (address, _) in FILE_SYSTEMS.items()}
    placeholders = recording._placeholders

    def with_addresses(token, id_, inputs):
        if token.startswith(("gcp:filestore", "gcp:lustre")):
            address = addresses[inputs.get("instanceId") or inputs["name"]]
            return {"networks": [{"ipAddresses": [address]}], "mountPoint": f"{address}@tcp:/fs"}
        return placeholders(token, id_, inputs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recording, "_placeholders", with_addresses)
        return plan, [each["inputs"] for each in recording.inventory(plan).values()]


@pytest.mark.parametrize("blocks_match_inside", [True, False], ids=["Calico", "Cilium"])
def test_a_team_reaches_what_it_was_given_and_nothing_else_of_the_stack(stack, blocks_match_inside):
    (plan, objects), runs = stack, {}
    network = Network(objects, blocks_match_inside)
    for team in GIVEN:
        view = checked_from(publish(plan, team), ROOT / "tests").draft
        bodies = [part.body for part in objects_of(view.cluster, view.workloads[f"job-{team}"]).parts]
        (runs[team],) = pods_in(bodies, view.cluster.namespace)
    own = list(pods_in(objects, plan.cluster.namespace))
    shares = [Peer(key, *place) for key, place in FILE_SYSTEMS.items()]
    dns = Peer("dns", port=53, namespace="kube-system")
    outside = [
        dns,
        Peer("node-local dns", "169.254.20.10", 53, is_node=True),
        Peer("api server", "10.0.0.2", 443, is_node=True),
        Peer("metadata", "169.254.169.254", 80),
        Peer("internet", "203.0.113.7", 22),
        Peer("internet, v6", "2001:db8::7", 22),
    ]
    assert {each.name for each in own} >= {"api", "llm", "private", "tracking", "ray", "lab", "own", "front"}
    for team, run in runs.items():
        reached = {each.name for each in (*own, *shares, *runs.values(), *outside) if network.connects(run, each)}
        assert reached == GIVEN[team] | {"front"} | {each.name for each in outside}
        # A member chooses the labels of a pod, so none may open anything.
        for posing in (Peer("", namespace=run.namespace, labels=each.labels) for each in own):
            assert {each.name for each in (*own, *shares) if network.connects(posing, each)} <= reached
    operator = Peer("kuberay", namespace="kuberay-system")
    for client, server in itertools.product([*own, operator], [*own, *shares, *runs.values(), *outside]):
        assert network.connects(client, server), (client.name, server.name)
    assert {each.name for each in own if network.connects(outside[-2], each)} == {"front"}


def test_a_stack_without_teams_has_no_policy():
    listed = recording.inventory(checked(edited(STACK, {"teams": None})).plan())
    assert not [urn for urn in listed if "NetworkPolicy" in urn]
