"""What Autopilot's admission refuses of a pod's placement. docs/limits-pods.md lists each limit with its source."""

from collections.abc import Iterator

from gpuyard.base.findings import Finding
from gpuyard.base.text import listing
from gpuyard.stack.model.plan import Draft, PodPlan
from gpuyard.stack.resolve.pod_patch import Part, containers, entries, part
from gpuyard.stack.rules.cluster_kind import AUTOPILOT, AUTOPILOT_CAPABILITIES

_GPU = "nvidia.com/gpu"
_STANDARD_ONLY = ("cloud.google.com/gke-nodepool", "iam.gke.io/gke-metadata-server-enabled")
"""Labels that manifests for Standard often select."""
_SAFE_SYSCTLS = (
    "kernel.shm_rmid_forced",
    *("net.ipv4.ip_local_port_range", "net.ipv4.ip_local_reserved_ports", "net.ipv4.ip_unprivileged_port_start"),
    *("net.ipv4.ping_group_range", "net.ipv4.tcp_syncookies", "net.ipv4.tcp_fin_timeout"),
    *("net.ipv4.tcp_keepalive_", "net.ipv4.tcp_rmem", "net.ipv4.tcp_wmem"),
)
_OR_STANDARD = "remove it, or use cluster.kind: standard"


def check(plan: Draft) -> Iterator[Finding]:
    for _, pod in plan.pods() if plan.cluster.kind == "autopilot" else ():
        if pod.pool.gpus and pod.pool.valid and not pod.gpus:
            at = pod.at("pool")
            message = "Autopilot puts a pod on a GPU node only if it asks for a GPU"
            yield AUTOPILOT.error(at, message, "or give it one with gpus: 1", {at: None})
        if banned := list(_banned(pod, part(pod.spec.pod_patch, "spec"))):
            yield AUTOPILOT.error(pod.at("podPatch"), f"Autopilot does not allow {listing(banned)}", _OR_STANDARD)


def _banned(pod: PodPlan, spec: Part) -> Iterator[str]:
    asks_for_gpu = pod.gpus or any(_GPU in part(each, "resources", "limits") for each in containers(spec))
    if not asks_for_gpu and any(each.get("key") == _GPU for each in entries(spec, "tolerations")):
        yield f"a toleration of {_GPU} in a pod with no GPU"
    yield from (f"selecting nodes by {key}" for key in _STANDARD_ONLY if part(spec, "nodeSelector").get(key))
    for name in (str(each.get("name")) for each in entries(part(spec, "securityContext"), "sysctls")):
        if not name.startswith(_SAFE_SYSCTLS):
            yield f"the sysctl {name}"
    for container in containers(spec):
        added = part(container, "securityContext", "capabilities").get("add")
        names = {str(each).removeprefix("CAP_") for each in added} if isinstance(added, list) else set()
        yield from (f"the capability {name}" for name in sorted(names - AUTOPILOT_CAPABILITIES))
        if any(port.get("hostPort") for port in entries(container, "ports")):
            yield "a hostPort"
