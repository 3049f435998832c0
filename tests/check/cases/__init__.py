"""Edits of a small stack, by topic. A module lists those that are REFUSED, WARNED about and ACCEPTED.

The first two give each edit's rule, and REFUSED also its key. A module's ELSEWHERE names rules that other tests cover.
"""

from gpuyard.spec.base import Secure

P, W, V = "pools.a100.", "workloads.train.", "volumes.data."
AUTOPILOT = {"cluster.kind": "autopilot", P + "gpu": "t4"}
EXISTING = {
    "cluster": {"kind": "existing", "context": "c"},
    P + "nodeSelector": {"gpu": "a100"},
    "volumes.data": {"kind": "claim", "name": "x", "existing": True},
}
RAY = {W + "kind": "ray-job", W + "image": "rayproject/ray:2.53.0"}
SHARE = {V + "kind": "filestore", V + "onDestroy": "keep"}
H100 = {P + "gpu": "h100", P + "gpusPerNode": 8}
R = "registries.harbor."
PRIVATE = {
    "registries.harbor": {"kind": "private", "server": "registry.example.com", "username": "u", "passwordSecret": "p"},
    "secrets.p": Secure(),
}
BUILT = PRIVATE | {W + "image": {"build": "fixtures/image"}}
MLFLOW = {"kind": "mlflow", "volumes": ["data"]}
