"""Draws what members might make, garble and delete, and an administrator's edits. `SEEDS="3 4"` draws others.

After each round no team is over its share, by the pods that are on nodes, and no command of the administrator's fails.
"""

import contextlib
import json
import os
import random
import time
from collections import Counter

import pytest

from gpuyard.clients.kube import KubeError, label, name_of
from gpuyard.sandbox.nodes import requests
from tests.sandbox.team_world import APART, GPU, SPREAD, STACK, about, deployed, job, on_nodes, pod, ray_job, refusal
from tests.support import edited, gpuyard, until

pytestmark = [pytest.mark.e2e, pytest.mark.long, pytest.mark.xdist_group(__name__)]
SEEDS = [int(each) for each in os.environ.get("SEEDS", "1 2").split()]
POOLS, NODE = ("h100", "a100"), {"cpu": 160, "memory": 800 * 2**30, GPU: 8}
CORES = {"a": 4, "b": 64}
GARBLE = ["oops", "", "[" * 2000, "null", "[]", '{"at": 1e999}', '{"phase": 3}', "\x1b[2J\x1b]0;x\x07", "9" * 5000]
EDITS = [
    {"teams.a.gpus.a100": 1},
    {"teams.a.cpus": 2},
    {"teams.b.members": None},
    {"teams.b": None},
    {"teams.c": STACK["teams"]["b"], "teams.b": None},
    {"workloads.prepare": None, "teams.a.workloads": ["train", "ray"], "teams.b.workloads": ["wide"]},
]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with deployed(tmp_path_factory.mktemp("draws")) as found:
        yield found


def draw_pod(draw, nodes):
    """Returns a pod and its pool. Most are sound but for one thing, since a second would hide it."""
    gpus = draw.choice([0, 0, 1, 1, 4, 8])
    pool = draw.choice(POOLS) if gpus else None
    sound = {"cpu": str(max(gpus * draw.choice([1, 20]), 1)), "memory": f"{max(gpus * draw.choice([1, 100]), 1)}Gi"}
    large = {"name": "side", "image": "x", "restartPolicy": "Always", "resources": {"requests": {"cpu": "90"}}}
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    twists = [
        {"pool": draw.choice(POOLS)},
        {"asks": {"cpu": "150"}},
        {"asks": {"memory": "500Gi"}},
        {"asks": {}},
        {"initContainers": [large]},
        {"resources": {"requests": {"cpu": "150", "memory": "700Gi"}}},
        {"nodeName": draw.choice(nodes)},
        {"affinity": on_nodes("pool", "In", draw.choice(POOLS)), **tolerant},
        {"affinity": APART},
        {"topologySpreadConstraints": SPREAD},
        tolerant,
    ]
    keys = {"gpus": gpus, "pool": pool, "asks": sound} | (draw.choice(twists) if draw.random() < 0.5 else {})
    return pod(**keys), keys["pool"]


def draw_job(draw, team, nodes):
    template, pool = draw_pod(draw, nodes)
    queue = f"{team}.{pool}" if pool else None
    if draw.random() < 0.15:
        queue = draw.choice([None, "default", "gpuyard-helpers", "gpuyard-runs", "a.h100", "b.a100"])
    if team == "a" and draw.random() < 0.3:
        group = draw.choice([{}, {}, {"numOfHosts": 2}, {"minReplicas": 4, "maxReplicas": 4}])
        more = draw.choice([{}, {}, {"ttlSecondsAfterFinished": 86400}, {"head": draw_pod(draw, nodes)[0]}])
        return ray_job(template, queue, group=group, submissionMode="HTTPMode", **more)
    count = draw.choice([1, 1, 1, 2, 4, 40])
    return job(template, queue, parallelism=count, completions=count)


def garble(draw, member):
    """Spoils one part of a record, and adds a copy of the publication."""
    for record in member.kube.list("configmaps", member.namespace, labelSelector="gpuyard.io/part=record"):
        key, text = draw.choice(["format", "made.0", "end.0", "closed.0", "clock.0", "about"]), draw.choice(GARBLE)
        with contextlib.suppress(ValueError, RecursionError, TypeError):
            said = json.loads(record["data"]["about"])
            if draw.random() < 0.5 and isinstance(said, dict) and said:
                value = draw.choice([None, -1, 1e300, [[]], {}, ["pool h100"], text])
                key, text = "about", json.dumps(said | {draw.choice(sorted(said)): value})
        if draw.random() < 0.7:
            member.kube.patch("configmaps", record, {"data": {key: text}})
    refusal(member, about("ConfigMap", "v1", labels={"gpuyard.io/published": "true"}) | {"data": {}}, keep=True)


def end_some(draw, world, member):
    for plural in ("jobs", "rayjobs"):
        for each in sorted(world.kube.list(plural, member.namespace), key=name_of):
            how = draw.choice([None, None, None, "Background", "Orphan", "Orphan"])
            if how:
                with contextlib.suppress(KubeError):
                    member.kube.delete(plural, each, propagationPolicy=how)
            elif ray_id := each.get("status", {}).get("jobId"):
                world.box.gateway.finished_ray_jobs.add(ray_id)


def excess(world):
    """Returns how the teams are over their shares. A pod holds as much of its node as of any one resource."""
    pools, found = {name_of(node): label(node, "pool") for node in world.kube.list("nodes")}, []
    for team, namespace in (("a", world.a), ("b", world.b)):
        quota, held, cores = STACK["teams"][team]["gpus"], Counter(), 0
        for each in world.pods(namespace):
            asked, pool = requests(each["spec"]), pools.get(each["spec"]["nodeName"])
            if pool and not asked.get(GPU):
                found.append(f"{name_of(each)} is on {pool} without a GPU")
            elif pool:
                held[pool] += max(float(asked.get(name, 0)) / whole for name, whole in NODE.items())
            else:
                cores += float(asked.get("cpu", 0))
        # Team b's template `wide` has 1 GPU and 5/8 of a node's memory, which leaves the node's other GPUs usable.
        slack = {"a100": 0.5} if team == "b" else {}
        found += [
            (team, key, nodes) for key, nodes in held.items() if nodes > quota.get(key, 0) / 8 + slack.get(key, 0)
        ]
        if cores > CORES[team] + 2 * sum(quota.values()) * (team == "a") + 1:  # Ray's heads, and the helpers
            found.append((team, "cpu", cores))
    return found


def settle(world):
    """Waits until Kueue has looked at every job, and no pod has come or gone for some seconds."""
    last, since = None, time.monotonic()

    def is_quiet():
        nonlocal last, since
        pods = [each for namespace in (world.a, world.b) for each in world.pods(namespace)]
        judged = [bool(each.get("status", {}).get("conditions")) for each in world.kube.list("workloads")]
        if (now := (sorted(map(name_of, pods)), judged)) != last:
            last, since = now, time.monotonic()
        return all(judged) and time.monotonic() - since > 5

    until(is_quiet, 300)


def ask_everything(draw, world):
    done = {
        command: world.gpuyard(*command.split())
        for command in ("runs --json", "cost --json", "status", "doctor", "reap", "down")
    }
    done["connect"] = gpuyard("connect", "--context", "sandbox", cwd=world.ann.folder, env=world.copy.env, input="")
    world.write(edited(STACK, draw.choice(EDITS)))
    done["preview"] = world.pulumi("preview", check=False)
    world.write(STACK)
    for command, each in done.items():
        said = each.stdout + each.stderr
        assert not any(sign in said for sign in ("Traceback", "\x1b", "a bug")), (command, said)
        # These end with 1 for a finding, for want of --yes, or for work that the edit would end.
        expected = {"doctor": "", "status": "", "down": "--yes", "preview": "would"}
        assert each.returncode == 0 or (command in expected and expected[command] in said), (command, said)
        assert each.returncode == 0 or command not in ("doctor", "status") or each.stdout, (command, said)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_team_is_over_its_share_and_no_command_fails(world, seed):
    draw, seen = random.Random(seed), Counter()
    nodes = sorted(map(name_of, world.kube.list("nodes")))
    members = {"a": world.ann, "b": world.bob}
    for member in members.values():
        member.submit("prepare", "--sweep", "N=1,2")
    for _ in range(3):
        for team, member in members.items():
            for _ in range(25):
                seen["refused" if refusal(member, draw_job(draw, team, nodes), keep=True) else "made"] += 1
            garble(draw, member)
        for _ in range(2):
            settle(world)
            with contextlib.suppress(AssertionError):  # the pods of a deleted job take a moment to go
                until(lambda: not excess(world), 60)
            assert excess(world) == []
            seen["gpus"] += sum(world.held(world.a)[pool, GPU] for pool in POOLS)
            for member in members.values():
                end_some(draw, world, member)
    ask_everything(draw, world)
    assert min(seen[key] for key in ("refused", "made", "gpus")) > 10, seen
    assert not world.box.cluster.failure
    world.clear()
