"""What each kind of cluster needs, and the keys that it has no use for."""

import re
from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath, dotted, walk
from gpuyard.base.text import listing
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.spec.base import Model
from gpuyard.stack.spec.entries import BAD_VALUE, MISSING_KEY

KIND = Rule("cluster-kind", "A key must apply to this kind of cluster.", fatal=True)
AUTOPILOT = Rule("autopilot", "Autopilot bans privileged pods, host access and some capabilities.")

PROJECT_ID = r"([-a-z0-9.]+:)?[a-z][-a-z0-9]{4,28}[a-z0-9]"

_STANDARD, _GKE, _EXISTING = ("standard",), ("standard", "autopilot"), ("existing",)
_CLUSTER_KEYS = {
    _STANDARD: "systemPool cpuPool",
    _GKE: "location network privateNodes releaseChannel version maintenance labels enableApis imageStreaming"
    " costAllocation gpuMetrics",
    _EXISTING: "context kubeconfig codeVolume codeRegistry",
}
_POOL_KEYS = {
    _STANDARD: "machineType minNodes diskSize localSsds labels taints fastNetwork compact",
    _GKE: "zones capacity reservation fallback driver sharing",
    _EXISTING: "nodeSelector tolerations nodeCpu nodeMemory gpuResource extraResources",
}
_AUTOPILOT_BANNED_FIELDS = (
    r"spec\.(host(IPC|Network|PID)|volumes\[\d+\]\.hostPath|\w+\[\d+\]\.securityContext\.privileged)"
)
AUTOPILOT_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE", "NET_RAW"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT", "SYS_PTRACE"),
}


def check(plan: Draft) -> Iterator[Finding]:
    if ("cluster",) in plan.spec.incomplete and "kind" not in plan.cluster.spec.model_fields_set:
        return
    yield from _required(plan)
    yield from _misplaced(plan, ("cluster",), plan.cluster.spec, _CLUSTER_KEYS)
    for pool in plan.own_pools():
        yield from _misplaced(plan, pool.path, pool.spec, _POOL_KEYS)
    if plan.cluster.kind == "autopilot":
        yield from _autopilot_bans(plan)
    if not plan.cluster.on_gke:
        yield from _google_only(plan)


def _required(plan: Draft) -> Iterator[Finding]:
    cluster = plan.cluster
    if not cluster.on_gke:
        if not cluster.spec.context:
            message = "an existing cluster needs a context, so that switching kubectl's default never moves the stack"
            yield MISSING_KEY.error(("cluster", "context"), message, "add one of: kubectl config get-contexts")
        return
    if not cluster.project:
        fix = f"pulumi config set -s {plan.config.stack} gcp:project YOUR_PROJECT_ID"
        yield MISSING_KEY.error(("gcp:project",), "GKE needs a Google project", fix)
    elif not re.fullmatch(PROJECT_ID, cluster.project):
        form = "6 to 30 lower-case letters, digits, hyphens"
        reason = "variables are not expanded" if "$" in cluster.project else form
        message = f"{cluster.project!r} is not a project id ({reason})"
        yield BAD_VALUE.error(("gcp:project",), message, "use the id, not the name or number: gcloud projects list")
    if not cluster.spec.location:
        yield MISSING_KEY.error(("cluster", "location"), "GKE needs a region or zone", "add one; see gpuyard gpus")


def _misplaced(plan: Draft, path: KeyPath, spec: Model, table: dict[tuple[str, ...], str]) -> Iterator[Finding]:
    changed = spec.model_dump(by_alias=True, exclude_defaults=True)
    for kinds, keys in table.items():
        for key in keys.split():
            if key in changed and plan.cluster.kind not in kinds:
                message = f"this key is for {listing(kinds, 'and')} clusters, and this one is {plan.cluster.kind}"
                yield KIND.error((*path, key), message, "or change cluster.kind", {(*path, key): None})


def _autopilot_bans(plan: Draft) -> Iterator[Finding]:
    for _, pod in plan.pods():
        if banned := sorted(set(pod.spec.capabilities) - AUTOPILOT_CAPABILITIES):
            at, allowed = pod.at("capabilities"), [name for name in pod.spec.capabilities if name not in banned]
            yield AUTOPILOT.error(at, f"Autopilot does not allow {listing(banned)}", edit={at: allowed or None})
        patched = (path for path, value in walk(pod.spec.pod_patch) if value)
        if used := sorted({str(path[-1]) for path in patched if re.fullmatch(_AUTOPILOT_BANNED_FIELDS, dotted(path))}):
            message = f"Autopilot does not allow {listing(used)}"
            yield AUTOPILOT.error(pod.at("podPatch"), message, "remove it, or use cluster.kind: standard")


def _google_only(plan: Draft) -> Iterator[Finding]:
    for key, volume in plan.volumes.items():
        if volume.spec.kind != "claim":
            fix = "make a PersistentVolumeClaim for it, and use kind: claim with existing: true"
            yield KIND.error(
                ("volumes", key, "kind"), f"a {volume.spec.kind} needs a standard or autopilot cluster", fix
            )
    for key, registry in plan.registries.items():
        if registry.spec.kind == "artifact-registry":
            yield KIND.error(("registries", key, "kind"), "only a GKE stack creates a repository", "use kind: private")
