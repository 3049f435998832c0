"""A pool's labels and taints must be ones that GKE lets it have."""

import re
from collections.abc import Iterator

from gpuyard.base.findings import Edit, Finding
from gpuyard.base.text import listing
from gpuyard.platforms.gke.patch import patch_of, value_at
from gpuyard.platforms.gke.pools import GKE
from gpuyard.platforms.gke.rules.capacity import CONFLICT
from gpuyard.stack.model.plan import Draft, PoolPlan

_GPU = "nvidia.com/gpu"
_RESERVED = r"(?!([^/]*\.)?node-restriction\.kubernetes\.io/)([^/]*\.)?(kubernetes|k8s|gpuyard)\.io/"
_GOOGLE = r"([^/]*\.)?(cloud\.google\.com|gke\.io)/"
_SANDBOX = "sandbox.gke.io/runtime"
_SET_BY_GKE = (
    r"sandbox\.gke\.io/runtime|iam\.gke\.io/gke-metadata-server-enabled|topology\.gke\.io/zone|cloud\.google\.com/"
    r"(machine-family|gke-(nodepool|spot|preemptible|flex-start|queued|provisioning|accelerator(-count)?"
    r"|boot-disk|container-runtime|os-distribution))"
)
"""Labels that say what a node is. GKE derives them, and pods and prices go by them."""
_MOST_CHARACTERS, _SURELY_FITS = 1024, 900


def check(plan: Draft) -> Iterator[Finding]:
    for pool in plan.own_pools() if plan.cluster.kind == "standard" else ():
        yield from _labels(pool)
        yield from _taints(pool)


def _labels(pool: PoolPlan) -> Iterator[Finding]:
    at, labels = (*pool.path, "labels"), pool.spec.labels

    def without(keys: list[str]) -> Edit:
        return {at: {key: value for key, value in labels.items() if key not in keys} or None}

    length = sum(len(key) + len(value) for key, value in (labels | pool.node_selector).items())
    patched = value_at(patch_of("pool", pool.spec.patch), "nodeConfig.labels")
    if managed := [key for key in labels if re.fullmatch(_SET_BY_GKE, key)]:
        yield CONFLICT.error(at, f"only GKE may set {listing(managed, 'and')}", edit=without(managed))
    elif isinstance(patched, dict) and (managed := [key for key in patched if re.fullmatch(_SET_BY_GKE, key)]):
        message = f"only GKE may set {listing(managed, 'and')}"
        yield CONFLICT.error((*pool.path, "patch"), message, "remove that from nodeConfig.labels")
    elif reserved := [key for key in labels if re.match(_RESERVED, key)]:
        message = f"{listing(reserved, 'and')}: that prefix is reserved for Kubernetes or gpuyard"
        yield CONFLICT.error(at, message, edit=without(reserved))
    elif long := [key for key in labels if len(key.rpartition("/")[0]) > 253]:
        yield CONFLICT.error(at, "a label's prefix has at most 253 characters", edit=without(long))
    elif labels and length > _SURELY_FITS:
        report = CONFLICT.error if length > _MOST_CHARACTERS else CONFLICT.warning
        message = f"with gpuyard's own these have {length} characters, and GKE allows {_MOST_CHARACTERS:,} in all"
        yield report(at, message, "shorten or remove some")
    elif googles := [key for key in labels if re.match(_GOOGLE, key)]:
        message = (
            f"{listing(googles, 'and')}: GKE sets labels with this prefix itself, and may refuse or overwrite yours"
        )
        yield CONFLICT.warning(at, message, "unless Google's manual tells you to set it", without(googles))


def _taints(pool: PoolPlan) -> Iterator[Finding]:
    """Refuses a second taint with the same key and effect, be the first the user's, GKE's or gpuyard's."""
    added = {_GPU: "GKE"} if pool.gpus else {}
    added |= {f"{GKE}compute-class": "gpuyard"} if pool.compute_class else {}
    seen, rest, message = set(), [], ""
    for taint in pool.spec.taints:
        if taint.key == _SANDBOX:
            message = f"only GKE may set the {_SANDBOX} taint"
        elif taint.key in added and taint.effect == "NoSchedule":
            message = f"{added[taint.key]} adds the {taint.key} taint itself, and a node cannot have it twice"
        elif (taint.key, taint.effect) in seen:
            message = f"a node cannot have two {taint.effect} taints with the key {taint.key}"
        else:
            rest.append(taint.written())
        seen.add((taint.key, taint.effect))
    if message:
        yield CONFLICT.error((*pool.path, "taints"), message, edit={(*pool.path, "taints"): rest or None})
