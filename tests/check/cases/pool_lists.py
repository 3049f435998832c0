"""A job's list of pools."""

from tests.check.cases import EXISTING, RAY, P, V, W

L4 = {"pools.l4": {"gpu": "l4", "maxNodes": 4}}
TWO = L4 | {W + "pool": ["a100", "l4"]}
AT = W + "pool[1]"
GROUPS = RAY | {W + "nodes": None, W + "workerGroups": {"a": {}, "b": {}}}
TEAM = {W + "start": "manual", "teams.nlp": {"gpus": {"l4": 4}, "volumes": ["data"], "workloads": ["train"]}}
CLAIM = {"volumes.data": {"kind": "claim", "size": "10Gi", "onDestroy": "delete"}, W + "nodes": 1}
SECOND = {"workloads.second": {"kind": "torch-job", "image": "x", "command": "true", "nodes": 2, "pool": "a100"}}


def then(**keys):
    return L4 | {W + "pool": ["a100", {"pool": "l4", **keys}]}


def other(kind, **keys):
    return L4 | {"workloads.train": {"kind": kind, "image": "rayproject/ray:2.53.0", "pool": ["a100", "l4"], **keys}}


REFUSED = [
    # The list itself
    ({W + "pool": []}, "bad-value", W + "pool"),
    (L4 | {W + "pool": "a100, l4"}, "bad-value", W + "pool"),
    ({W + "pool": {"pool": "a100", "nodes": 1}}, "bad-value", W + "pool"),
    ({W + "pool": [{"pool": "a100", "nodes": n} for n in range(1, 10)]}, "bad-value", W + "pool"),
    ({W + "pool": ["a100", "a100"]}, "pool-list", AT),
    ({W + "pool": ["a100", {"pool": "a100", "nodes": 2, "env": {"A": "b"}}]}, "pool-list", AT),
    (L4 | {W + "pool": ["a100", "l44"]}, "reference", AT),
    (L4 | {W + "pool": ["a100", {"pool": "l44", "nodes": 1}]}, "reference", AT + ".pool"),
    (L4 | {W + "pool": ["a100", {"nodes": 1}]}, "missing-key", AT + ".pool"),
    (L4 | {W + "pool": ["a100", ["l4"]]}, "bad-value", AT),
    (then(node=1) | {W + "moveAfter": "5m"}, "unknown-key", AT + ".node"),
    (then(nodes=0), "bad-value", AT + ".nodes"),
    (then(env={"LR": 0.1}), "quote-text", AT + ".env.LR"),
    ({W + "moveAfter": "5m"}, "pool-list", W + "moveAfter"),
    ({W + "pool": ["a100"], W + "moveAfter": "5m"}, "pool-list", W + "moveAfter"),
    (other("service", port=80), "bad-value", W + "pool"),
    (other("workspace"), "bad-value", W + "pool"),
    (other("ray-cluster"), "bad-value", W + "pool"),
    # Other rules, on a later entry
    (then(nodes=5), "pool-size", AT + ".nodes"),
    (TWO | {"pools.l4.maxNodes": 1}, "pool-size", AT + ".nodes"),
    (then(gpus=2), "pod-gpus", AT + ".gpus"),
    (TWO | {W + "gpus": 2}, "pod-gpus", AT + ".gpus"),
    (TWO | {W + "memory": "100Gi"}, "pod-size", W + "memory"),
    (then(nodes=2) | {W + "kind": "job", W + "nodes": 1}, "job-nodes", AT + ".nodes"),
    (then(env={"OUT": "/data/$GPUYARD_POOL"}), "not-expanded", AT + ".env.OUT"),
    (then(env={"HF_TOKEN": "hf_" + "aB3d" * 9}), "credential", AT + ".env.HF_TOKEN"),
    (TWO | {"pools.l4.capacity": "flex-start", W + "timeLimit": "8d"}, "run-time", W + "timeLimit"),
    (TWO | {"queues.q.gpus": {"a100": 4}, W + "queue": "q"}, "queue", AT),
    (TWO | {"queues.q.gpus": {"a100": 4, "l4": 1}, W + "queue": "q"}, "queue", W + "queue"),
    (L4 | {W + "pool": ["l4", "a100"], W + "timeLimit": "1h", "budget.maxPerRun": 30}, "budget", "budget.maxPerRun"),
    (TWO | TEAM | {"teams.nlp.gpus": {"a100": 4, "l4": 1}}, "team", AT + ".gpus"),
    (
        then(nodes=2) | CLAIM | {P + "zones": ["europe-west4-a"], "pools.l4.zones": ["europe-west4-a"]},
        "shared-claim",
        W + "volumes",
    ),
    (TWO | CLAIM | {P + "zones": ["europe-west4-a"], "pools.l4.zones": ["europe-west4-b"]}, "claim-zone", V[:-1]),
    # What all entries share is said once
    (TWO | {W + "command": None}, "missing-key", W + "command"),
    (then(nodes=4) | {W + "env": {"OUT": "/data/$GPUYARD_RUN"}}, "not-expanded", W + "env.OUT"),
    # Ray
    (then(nodes=2) | GROUPS, "ray-keys", AT + ".nodes"),
    (TWO | GROUPS | {W + "workerGroups.b.pool": "l4"}, "pool-list", W + "workerGroups.b.pool"),
    (
        TWO | GROUPS | {W + "workerGroups.b.pool": ["a100", "l4"], W + "pool": "a100"},
        "bad-value",
        W + "workerGroups.b.pool",
    ),
    (then(gpus=1) | GROUPS | {W + "workerGroups": {"a": {"gpus": 1}}}, "pool-list", AT + ".gpus"),
]
WARNED = [
    (TWO | SECOND, "half-placed"),
    ({W + "command": "echo $GPUYARD_POOL"}, "empty-variable"),
]
ACCEPTED = [
    TWO | {W + "moveAfter": "5m"},
    {W + "pool": ["a100", {"pool": "a100", "nodes": 1}]},
    TWO | {"pools.l4.capacity": "queued", W + "priority": 3},
    TWO | TEAM,
    TWO | GROUPS | {"pools.cpus": {"gpusPerNode": 0}, W + "workerGroups.b.pool": "cpus"},
    then(nodes=4, gpus=1) | RAY,
    TWO | EXISTING | {"pools.l4": {"gpusPerNode": 1, "maxNodes": 4}},
]
