"""What `cluster.existing` needs, and the keys that cannot apply to a cluster that the stack never changes."""

from collections.abc import Iterator

from gpuyard.base.findings import Finding
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.rules.cluster_kind import KIND
from gpuyard.stack.rules.cluster_lacks import LACKS as LACKS  # so that its rules are listed, and can be ignored
from gpuyard.stack.spec.entries import MISSING_KEY

_OF_THE_CLUSTER = {
    "network": "the pools and file systems go on the cluster's own network",
    "privateNodes": "the pools' nodes are private if the cluster's are",
    "releaseChannel": "the cluster keeps its own channel",
    "version": "the cluster keeps its own version",
    "maintenance": "the cluster keeps its own maintenance policy",
    "costAllocation": "the cluster keeps its own setting",
    "gpuMetrics": "the cluster keeps its own metrics",
    "patch": "it would change the cluster",
}
_OF_AUTOPILOT = {
    "nodeAccount": "Autopilot's nodes run as the cluster's own account",
    "secureBoot": "Autopilot makes the nodes",
}


def check(plan: Draft) -> Iterator[Finding]:
    cluster = plan.cluster
    if not cluster.spec.existing:
        return
    if not cluster.on_gke:
        at = ("cluster", "existing")
        message = "this key names a GKE cluster, and kind: existing already uses the one that `context` names"
        yield KIND.error(
            at, message, "or set cluster.kind to standard or autopilot, with name and location", {at: None}
        )
        return
    if not cluster.spec.name:
        fix = "add the cluster's name, from: gcloud container clusters list"
        yield MISSING_KEY.error(("cluster", "name"), "`existing` needs the name of the cluster to use", fix)
    written = cluster.spec.written()
    for key, reason in (_OF_THE_CLUSTER | (_OF_AUTOPILOT if cluster.kind == "autopilot" else {})).items():
        if written.get(key) not in (None, {}):
            at = ("cluster", key)
            yield KIND.error(at, f"this key has no effect with `existing`: {reason}", edit={at: None})
