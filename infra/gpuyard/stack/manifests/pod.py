"""The one pod builder: pure functions from a pod's plan to its template."""

from collections.abc import Mapping, Sequence

from gpuyard.base.units import size
from gpuyard.stack.manifests import Manifest, code, driver, fast_network
from gpuyard.stack.manifests.command import literal
from gpuyard.stack.manifests.merge import merge, pruned
from gpuyard.stack.model.names import (
    ROLE_LABEL,
    RUN_ID_VARIABLE,
    RUN_LABEL,
    RUN_VARIABLE,
    STACK_LABEL,
    TEMPLATE_LABEL,
    USER_LABEL,
    WORKLOAD_LABEL,
)
from gpuyard.stack.model.plan import ClusterPlan, PodPlan, WorkloadPlan
from gpuyard.stack.resolve.autopilot import SAFE_TO_EVICT, bars_extended_duration
from gpuyard.stack.resolve.pod_patch import on_host_network, part, typed_patch
from gpuyard.stack.resolve.pods import fuse_sidecar

_ZONE = "topology.kubernetes.io/zone"

Env = Mapping[str, str | Manifest]
"""Each value is text, or a `valueFrom`."""


def workload_labels(cluster: ClusterPlan, workload: WorkloadPlan) -> dict[str, str]:
    return {STACK_LABEL: cluster.names.prefix, WORKLOAD_LABEL: workload.key, **workload.labels}


def pod_labels(cluster: ClusterPlan, workload: WorkloadPlan, role: str) -> dict[str, str]:
    """Returns the labels that select a role's pods."""
    own = {key: value for key, value in workload_labels(cluster, workload).items() if key != USER_LABEL}
    return {**own, ROLE_LABEL: role, RUN_LABEL: workload.run}


def from_secret(name: str, key: str) -> Manifest:
    return {"secretKeyRef": {"name": name, "key": key}}


def in_zones(zones: Sequence[str]) -> Manifest:
    """Returns an affinity that keeps a pod in these zones."""
    terms = [{"matchExpressions": [{"key": _ZONE, "operator": "In", "values": list(zones)}]}]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def pod_template(
    cluster: ClusterPlan,
    workload: WorkloadPlan,
    pod: PodPlan,
    argv: Sequence[str],
    *,
    env: Env | None = None,
    main: Manifest | None = None,
    patch: Manifest | None = None,
) -> Manifest:
    """Returns a pod's template.

    `env` holds defaults that the user's variables override. `main` and `patch` are merged before `podPatch`.
    """
    secrets = {name: from_secret(cluster.secrets_name, key) for name, key in pod.spec.secret_env.items()}
    own = {"PYTHONUNBUFFERED": "1", "GPUYARD_GPUS": str(pod.gpus)}
    own |= {RUN_VARIABLE: workload.key, RUN_ID_VARIABLE: workload.run_id} if workload.ends else {}
    variables = {**own, **fast_network.env(pod), **(env or {}), **pod.env, **secrets}
    if driver.is_mounted(cluster, pod):
        if argv and driver.VARIABLE not in variables and not any(driver.FIND in word for word in argv):
            argv = driver.through_shell(argv)
        variables |= driver.variables(variables, has_command=bool(argv))
    capabilities = {*pod.spec.capabilities, *(["IPC_LOCK"] if fast_network.transport_of(pod) else [])}
    container = {
        "name": "main",
        "image": pod.spec.image,
        "command": [literal(word) for word in argv],
        "workingDir": workload.working_dir if not pod.helper or code.has_code(workload, pod) else None,
        "env": [
            {"name": name, "value": literal(value) or None}
            if isinstance(value, str)
            else {"name": name, "valueFrom": value}
            for name, value in variables.items()
        ],
        "resources": _resources(pod),
        "securityContext": {"capabilities": {"add": sorted(capabilities)}} if capabilities else None,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **(main or {}),
    }
    template = {
        "metadata": {
            "labels": {TEMPLATE_LABEL: workload.key, **workload.labels, **pod_labels(cluster, workload, pod.role)},
            "annotations": _annotations(cluster, workload, pod),
        },
        "spec": {
            "serviceAccountName": workload.account,
            # Else a Service called `mlflow` or `ray` would set MLFLOW_PORT or RAY_PORT to an address.
            "enableServiceLinks": False,
            # On the host's network a pod would otherwise use the node's resolver, and find no other rank.
            "dnsPolicy": "ClusterFirstWithHostNet" if on_host_network(pod.spec) else None,
            "imagePullSecrets": [{"name": name} for name in workload.pull_secrets],
            "schedulerName": pod.spec.scheduler_name,
            "nodeSelector": pod.pool.node_selector or None,
            "tolerations": list(pod.pool.tolerations),
            "affinity": _affinity(cluster, workload, pod),
            "containers": [container],
        },
    }
    template = pruned(template)
    for each in (_storage(pod), code.patch(workload, pod), fast_network.patch(pod), patch or {}):
        template = merge(template, pruned(each))
    users = typed_patch(pod.spec)
    if cluster.kind == "autopilot" and bars_extended_duration(part(merge(template, users), "spec")):
        template = merge(template, {"metadata": {"annotations": {SAFE_TO_EVICT: None}}})
    return dict(merge(template, users))


def _resources(pod: PodPlan) -> Manifest:
    """Returns the main container's requests and limits.

    Memory is limited to its request, which Ray and /dev/shm size themselves by. CPU is not throttled.
    """
    devices = {
        name: str(count) for name, count in pod.pool.spec.extra_resources.items() if pod.gpus or not pod.pool.gpus
    }
    devices = {} if pod.helper else devices | ({pod.pool.spec.gpu_resource: str(pod.gpus)} if pod.gpus else {})
    requests = pod.requests.quantities() | devices
    return {"requests": requests, "limits": {name: requests[name] for name in ("memory", *devices) if name in requests}}


def _annotations(cluster: ClusterPlan, workload: WorkloadPlan, pod: PodPlan) -> dict[str, str]:
    annotations = {"kubectl.kubernetes.io/default-container": "main"}
    # Autopilot takes this as a request for an extended-duration pod, which Spot does not offer.
    if cluster.kind != "autopilot" or pod.pool.capacities == ["on-demand"]:
        annotations[SAFE_TO_EVICT] = "false"
    if pod.mounts_bucket or code.reads_bucket(workload, pod):
        annotations["gke-gcsfuse/volumes"] = "true"
        autopilot = cluster.kind == "autopilot"
        for name, amount in fuse_sidecar(cluster, pod.gpus, pod.requests.disk).quantities().items():
            # "0" is no limit: a sidecar that is killed at one takes the mount with it for good.
            annotations[f"gke-gcsfuse/{name}-request"] = amount
            annotations[f"gke-gcsfuse/{name}-limit"] = amount if autopilot else "0"
    return annotations


def _affinity(cluster: ClusterPlan, workload: WorkloadPlan, pod: PodPlan) -> Manifest | None:
    pool, affinity = pod.pool, {}
    if cluster.kind == "autopilot" and pool.spec.zones:
        affinity = in_zones(pool.zones)
    if workload.ends and pod.replicas > 1 and pool.spec.capacity != "queued":  # a queued request is for one zone anyway
        together = {"topologyKey": _ZONE, "labelSelector": {"matchLabels": pod_labels(cluster, workload, pod.role)}}
        if not cluster.on_gke:  # its nodes may have no zone
            preferred = [{"weight": 100, "podAffinityTerm": together}]
            return {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
        if len(pool.zones) > 1:
            return {**affinity, "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [together]}}
    return affinity or None


def _storage(pod: PodPlan) -> Manifest:
    volumes = {f"volume-{m.volume.key}": {"persistentVolumeClaim": {"claimName": m.claim}} for m in pod.mounts}
    volumes["shared-memory"] = {"emptyDir": {"medium": "Memory", **({"sizeLimit": size(pod.shm)} if pod.shm else {})}}
    mounts = [
        {"name": f"volume-{m.volume.key}", "mountPath": m.path, "subPath": m.sub_path, "readOnly": m.read_only or None}
        for m in pod.mounts
    ]
    spec: Manifest = {
        "volumes": [{"name": name, **source} for name, source in volumes.items()],
        "containers": [{"name": "main", "volumeMounts": [*mounts, {"name": "shared-memory", "mountPath": "/dev/shm"}]}],
    }
    specs = [mount.volume.spec for mount in pod.mounts]
    # A group would have the kubelet walk a shared file system, and change the owner of files that are not ours.
    if specs and all(each.kind == "bucket" or (each.kind == "claim" and not each.existing) for each in specs):
        spec["securityContext"] = {"fsGroup": 100, "fsGroupChangePolicy": "OnRootMismatch"}
    fresh = [
        mount
        for mount, each, planned in zip(mounts, specs, pod.mounts, strict=True)
        if each.kind in ("filestore", "lustre") and not each.existing and not planned.read_only
    ]
    if fresh:  # a new file system belongs to root, and many images do not run as root
        command = ["chmod", "a+rwx", *(mount["mountPath"] for mount in fresh)]
        opener = code.step("open-volumes", pod.spec.reference, command, fresh)
        spec["initContainers"] = [opener | {"securityContext": {"runAsUser": 0}}]
    return {"spec": spec}
