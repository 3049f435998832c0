"""Teams and templates."""

from tests.check.cases import EXISTING, H100, MLFLOW, RAY, P, W

T = "teams.ml."
MANUAL = {W + "start": "manual"}
ML = {"members": ["ada@example.com"], "gpus": {"a100": 4}, "volumes": ["data"], "workloads": ["train"]}
TEAM = MANUAL | {"teams.ml": ML}
HALVES = TEAM | {T + "gpus.a100": 2, "teams.other": {"gpus": {"a100": 2}}}
CLAIM = {"volumes.data": {"kind": "claim", "size": "1Gi", "accessMode": "many", "storageClass": "nfs"}}
CLAIM |= {"cluster": EXISTING["cluster"], "pools.a100": {"gpusPerNode": 2, "maxNodes": 2}}
JOB = {"kind": "job", "image": "x", "gpus": 0}
SECURITY = {"spec": {"containers": [{"name": "main", "securityContext": {"privileged": True}}]}}

REFUSED = [
    (TEAM | {T + "members": ["domain:example.com"]}, "bad-value", "teams.ml.members[0]"),
    (TEAM | {T + "members": "ada@example.com, bo@example.com"}, "bad-value", "teams.ml.members"),
    (TEAM | {T + "members": ["user:ada"]}, "member", "teams.ml.members"),
    (TEAM | {T + "gpus.a10": 1}, "reference", "teams.ml.gpus.a10"),
    (TEAM | {T + "volumes": ["data", "dat"]}, "reference", "teams.ml.volumes"),
    (TEAM | {T + "workloads": ["train", "trian"]}, "reference", "teams.ml.workloads"),
    (TEAM | {T + "volumes": []}, "team", "workloads.train.volumes"),
    (TEAM | {T + "gpus.a100": 3}, "team", "workloads.train.gpus"),
    (TEAM | {T + "gpus": None}, "team", "workloads.train.gpus"),
    (TEAM | {T + "gpus.a100": 5}, "queue-quota", "teams.ml.gpus.a100"),
    (TEAM | {W + "queue": "ml"}, "team", "workloads.train.queue"),
    (TEAM | {"queues.ml.gpus": {"a100": 1}, P + "maxNodes": 3}, "team", "teams.ml"),
    (MANUAL | {f"teams.{'x' * 53}": ML}, "team", f"teams.{'x' * 53}"),
    (
        TEAM | {"workloads.lab": JOB | {"kind": "workspace"}, T + "workloads": ["train", "lab"]},
        "team",
        "teams.ml.workloads",
    ),
    (TEAM | {W + "capabilities": ["IPC_LOCK"]}, "team", "workloads.train.capabilities"),
    (TEAM | {W + "podPatch": SECURITY}, "team", "workloads.train.podPatch"),
    (TEAM | {W + "podPatch.spec.hostIPC": True}, "team", "workloads.train.podPatch"),
    (
        TEAM | {W + "podPatch.spec.volumes": [{"name": "v", "hostPath": {"path": "/"}}]},
        "team",
        "workloads.train.podPatch",
    ),
    (TEAM | H100 | {P + "fastNetwork": True, T + "gpus.a100": 16}, "team", "workloads.train.pool"),
    (TEAM | RAY | {W + "minNodes": 1}, "team", "workloads.train.minNodes"),
    (TEAM | CLAIM | {"teams.other.volumes": ["data"]}, "team", "teams.other.volumes"),
    (TEAM | CLAIM | {"workloads.mine": JOB | {"volumes": ["data"]}}, "team", "workloads.mine.volumes"),
    (TEAM | CLAIM | {W + "start": "auto"}, "team", "workloads.train.volumes"),
    (MANUAL | {"workloads.later": JOB | {"after": ["train"]}}, "template", "workloads.later.after"),
    (TEAM | {"workloads.later": JOB | {"start": "manual", "after": ["train"]}}, "template", "workloads.later.after"),
    (TEAM | {"workloads.first": JOB | {"start": "manual"}, W + "after": ["first"]}, "template", W + "after"),
]
WARNED = [
    (TEAM | {"workloads.mlflow": MLFLOW}, "team-mlflow"),
    (TEAM | {T + "members": ["group:ml@example.com"]}, "member"),
    (MANUAL | {W + "code": "in-another-repository"}, "code"),
    (TEAM | {W + "start": "auto"}, "past-queues"),
]
ACCEPTED = [
    TEAM | {"workloads.mlflow": MLFLOW, T + "workloads": ["train", "mlflow"]},
    TEAM,
    TEAM | CLAIM | {T + "members": ["user:ada", "group:system:authenticated"]},
    TEAM | {W + "priority": 5, P + "capacity": "queued"},
    TEAM | {"workloads.first": JOB, W + "after": ["first"]},
    HALVES | {T + "borrow": True},
    MANUAL,
]
