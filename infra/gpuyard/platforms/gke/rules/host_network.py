"""A pod on the host's network bypasses workload identity, so to Google it is the node."""

from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.resolve.pod_patch import on_host_network

HOST_NETWORK = Rule("host-network", "With `hostNetwork`, a pod on GKE acts as its node, which may read no bucket.")


def check(plan: Draft) -> Iterator[Finding]:
    for workload, pod in plan.pods() if plan.cluster.kind == "standard" else ():
        if not on_host_network(pod.spec):
            continue
        at = (*pod.at("podPatch"), "spec", "hostNetwork")
        instead = "and for fast links between nodes, give the pool fastNetwork: true"
        if pod.mounts_bucket or (workload.code_store and workload.code_store.bucket):
            what = "its bucket" if pod.mounts_bucket else "the bucket that holds its large code"
            message = f"on the host's network this pod acts as the node's account, which may not mount {what}"
            yield HOST_NETWORK.error(at, message, instead, {at: None})
        elif workload.spec.roles or workload.spec.google_account:
            message = "on the host's network this pod acts as the node's account, and not as the workload's"
            yield HOST_NETWORK.error(at, message, instead, {at: None})
