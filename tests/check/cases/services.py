"""Services, `needs`, load balancers, and workspaces that stop or queue."""

from gpuyard.stack.spec.base import Secure
from tests.check.cases import MLFLOW, RAY, P, W

S, L = "workloads.api.", "workloads.lab."
SERVER = {"kind": "service", "image": "x", "command": "serve", "port": 8000}
API = {"workloads.api": SERVER}
NEEDS = API | {W + "needs": "api"}
WORKSPACE = {"kind": "workspace", "image": "x", "volumes": ["data"]}
LAB = {"workloads.lab": WORKSPACE}
QUEUE = {"queues.q.gpus": {"a100": 4}, W + "queue": "q", L + "queue": "q", L + "gpus": 2}
CLUSTER = {"kind": "ray-cluster", "image": "rayproject/ray:2.53.0", "gpus": 0}
PUBLIC = API | {S + "expose": "public"}
NAMED = {"expose": "public", "domain": "llm.example.com"}
ROOT_PEM = "-----BEGIN CERTIFICATE-----\nMIIB\nyTCC\n-----END CERTIFICATE-----\n"
ISSUER = {"directory": "https://ca.example.com/acme"}
OWN_API, OWN_LAB = API | {S + "start": "manual"}, LAB | {L + "start": "manual"}
RUN_BUDGET = {"budget.maxPerRun": 500, W + "timeLimit": "1h"}
TEAM = {"teams.a": {"members": ["user:a@example.com"], "gpus": {"a100": 4}, "volumes": ["data"]}}

REFUSED = [
    (API | {S + "port": None}, "missing-key", "workloads.api.port"),
    (API | {S + "port": 65536}, "bad-value", "workloads.api.port"),
    (API | {S + "ready": "http://api/health"}, "bad-value", "workloads.api.ready"),
    (API | {S + "command": None, S + "pip": ["vllm"]}, "missing-key", "workloads.api.command"),
    (API | {S + "command": ["vllm serve"]}, "command", "workloads.api.command"),
    (API | {S + "gpus": 2, S + "replicas": 3, "workloads.train": None}, "pool-size", "workloads.api.replicas"),
    (API | {S + "gpus": 2, S + "nodes": 3, "workloads.train": None}, "pool-size", "workloads.api.nodes"),
    (API | {S + "nodes": 2, S + "replicas": 2}, "service-nodes", "workloads.api.replicas"),
    (API | {S + "nodes": 2, S + "command": None}, "service-nodes", "workloads.api.command"),
    (API | {S + "nodes": 2, "workloads.api-ranks": SERVER}, "name", "workloads.api-ranks"),
    ({f"workloads.{'x' * 53}": SERVER | {"nodes": 2}}, "name", f"workloads.{'x' * 53}"),
    (NEEDS | {S + "gpus": 1}, "pool-size", "workloads.train.nodes"),
    (NEEDS | {W + "needs": ["apo"]}, "reference", "workloads.train.needs"),
    (NEEDS | {S + "enabled": False}, "needs", "workloads.train.needs"),
    (API | {S + "needs": ["train"]}, "needs", "workloads.api.needs"),
    (API | {S + "needs": ["api"]}, "needs", "workloads.api.needs"),
    (LAB | {W + "needs": ["lab"]}, "needs", "workloads.train.needs"),
    (API | {"workloads.m": MLFLOW | {"needs": ["api"]}}, "needs", "workloads.m.needs"),
    (API | {W + "after": ["api"]}, "after", "workloads.train.after"),
    (API | {S + "expose": "public", S + "passwordSecret": "pw"}, "reference", "workloads.api.passwordSecret"),
    (API | {S + "expose": "public", "workloads.api-exposed": SERVER}, "name", "workloads.api-exposed"),
    (RAY | {W + "expose": "public", W + "start": "manual"}, "exposed", "workloads.train.expose"),
    (
        RAY | {W + "expose": "public", W + "nodes": None, W + "workerGroups": {"exposed": {}}},
        "name",
        "workloads.train.workerGroups.exposed",
    ),
    (PUBLIC | {S + "domain": "https://llm.example.com"}, "bad-value", "workloads.api.domain"),
    (PUBLIC | {S + "domain": "*.example.com"}, "bad-value", "workloads.api.domain"),
    (PUBLIC | {S + "domain": "192.0.2.1"}, "bad-value", "workloads.api.domain"),
    (PUBLIC | {S + "domain": "llm.corp.internal"}, "domain", "workloads.api.domain"),
    (API | {f"workloads.{key}": SERVER | NAMED for key in ("a", "b")}, "domain", "workloads.b.domain"),
    (PUBLIC | {"cluster.issuer": {"directory": "http://ca.example.com"}}, "bad-value", "cluster.issuer.directory"),
    (PUBLIC | {"cluster.issuer": ISSUER | {"root": "root.pem"}}, "bad-value", "cluster.issuer.root"),
    (LAB | {L + "idleStop": "5s"}, "bad-value", "workloads.lab.idleStop"),
    (LAB | {L + "idleStop": "1h", L + "volumes": []}, "idle-loses-work", "workloads.lab.idleStop"),
    (LAB | {L + "queue": "qq"}, "reference", "workloads.lab.queue"),
    (LAB | QUEUE | {L + "gpus": 0}, "queue", "workloads.lab.queue"),
    (API | {S + "gpus": 2, P + "capacity": "queued", P + "maxNodes": 3}, "queue", "workloads.api.pool"),
    (LAB | {L + "timeLimit": "8h"}, "server-template", "workloads.lab.timeLimit"),
    (OWN_API | {S + "replicas": 2}, "server-template", "workloads.api.replicas"),
    (OWN_API | {S + "expose": "public"}, "exposed", "workloads.api.expose"),
    (OWN_API | {W + "needs": "api"}, "needs", "workloads.train.needs"),
    (OWN_LAB | {W + "after": "lab"}, "template", "workloads.train.after"),
    (OWN_LAB | {"workloads.ray": CLUSTER, L + "rayCluster": "ray"}, "server-template", "workloads.lab.rayCluster"),
    (OWN_LAB | {L + "passwordSecret": "pw", "secrets.pw": Secure()}, "server-template", "workloads.lab.passwordSecret"),
    (OWN_LAB | RUN_BUDGET, "budget", "workloads.lab.timeLimit"),
    (OWN_LAB | RUN_BUDGET | {L + "timeLimit": "100d", L + "gpus": 1}, "budget", "budget.maxPerRun"),
]
WARNED = [
    (API | {S + "command": "tensorboard --logdir /logs"}, "localhost-only"),
    (API | {S + "command": ["vllm", "serve"], S + "args": ["--host", "127.0.0.1"]}, "localhost-only"),
    (API | {S + "command": "python -m uvicorn app:app --port 8000"}, "localhost-only"),
    (API | {S + "passwordSecret": "pw", "secrets.pw": Secure()}, "exposed"),
    (API | {S + "domain": "llm.example.com"}, "exposed"),
]
ACCEPTED = [
    PUBLIC | {S + "domain": "llm.corp.internal", "cluster.issuer": ISSUER | {"root": ROOT_PEM}},
    API | {S + "expose": "internal", S + "domain": "llm.corp.internal"},
    NEEDS,
    API | {S + "command": None, S + "args": ["--model", "m"]},
    {"workloads.m": MLFLOW | {"expose": "public"}, W + "needs": ["m"]},
    {"workloads.ray": CLUSTER | {"expose": "public"}},
    OWN_LAB | RUN_BUDGET | {L + "timeLimit": "8h", L + "gpus": 1},
    OWN_LAB | {"workloads.ray": CLUSTER},
    OWN_API
    | OWN_LAB
    | TEAM
    | {"teams.a.workloads": ["api", "lab"], S + "gpus": 2, S + "nodes": 2, "workloads.train": None},
    # Neither keeps its GPUs from the job for good.
    LAB | QUEUE,
    LAB | {L + "gpus": 2, L + "idleStop": "1h"},
    LAB | {L + "gpus": 2, P + "capacity": "queued"},
]
