"""The one pod builder: pure functions from a pod's plan to its template."""

from collections.abc import Mapping, Sequence

from gpuyard.base.units import size
from gpuyard.stack.manifests import Manifest, code, driver
from gpuyard.stack.manifests.command import literal
from gpuyard.stack.manifests.merge import merge, pruned
from gpuyard.stack.manifests.tracking import run_tags
from gpuyard.stack.model.names import (
    ROLE_LABEL,
    RUN_ID_VARIABLE,
    RUN_LABEL,
    RUN_VARIABLE,
    SAFE_TO_EVICT,
    STACK_LABEL,
    TEMPLATE_LABEL,
    USER_LABEL,
    WORKLOAD_LABEL,
)
from gpuyard.stack.model.plan import ClusterPlan, PodPlan, WorkloadPlan
from gpuyard.stack.resolve.pod_patch import on_host_network, own_patch

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_ZONE = "topology.kubernetes.io/zone"
POOL_VARIABLE = "GPUYARD_POOL"

Env = Mapping[str, str | Manifest]
"""Each value is text, or a `valueFrom`."""


def workload_labels(cluster: ClusterPlan, workload: WorkloadPlan) -> dict[str, str]:
    return {STACK_LABEL: cluster.names.prefix, WORKLOAD_LABEL: workload.key, **workload.labels}


def role_labels(cluster: ClusterPlan, workload: WorkloadPlan, role: str) -> dict[str, str]:
    """Returns the labels that select a role's pods, of whichever run."""
    own = {key: value for key, value in workload_labels(cluster, workload).items() if key != USER_LABEL}
    return {**own, ROLE_LABEL: role}


def pod_labels(cluster: ClusterPlan, workload: WorkloadPlan, role: str) -> dict[str, str]:
    """Returns the labels that select a role's pods in this run."""
    return {**role_labels(cluster, workload, role), RUN_LABEL: workload.run}


def from_secret(name: str, key: str) -> Manifest:
    return {"secretKeyRef": {"name": name, "key": key}}


def with_file(name: str, path: str, text: str) -> Manifest:
    """Returns the patch that mounts a file, alone in its folder. The pod carries its text, so it needs no object."""
    folder, _, file = path.rpartition("/")
    item = {"path": file, "fieldRef": {"fieldPath": f"metadata.annotations['gpuyard.io/{name}']"}}
    return {
        "metadata": {"annotations": {f"gpuyard.io/{name}": text}},
        "spec": {
            "volumes": [{"name": name, "downwardAPI": {"items": [item]}}],
            "containers": [{"name": "main", "volumeMounts": [{"name": name, "mountPath": folder}]}],
        },
    }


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
    settings = cluster.pod_settings(cluster, pod, pod.mounts_bucket or code.reads_bucket(workload, pod))
    secrets = {name: from_secret(cluster.secrets_name, key) for name, key in pod.spec.secret_env.items()}
    own = {"PYTHONUNBUFFERED": "1", "GPUYARD_GPUS": str(pod.gpus)}
    own |= {RUN_VARIABLE: workload.key, RUN_ID_VARIABLE: workload.run_id} if workload.ends else {}
    own |= {} if workload.entry is None else {POOL_VARIABLE: str(workload.spec.pool)}
    variables = {**own, **settings.env, **(env or {}), **pod.env, **secrets}
    variables |= run_tags(variables)
    if pod.gpus and cluster.mounts_driver:
        if argv and driver.VARIABLE not in variables and not any(driver.FIND in word for word in argv):
            argv = driver.through_shell(argv)
        variables |= driver.variables(variables, has_command=bool(argv))
    capabilities = {*pod.spec.capabilities, *settings.capabilities}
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
            "annotations": {_DEFAULT_CONTAINER: "main", SAFE_TO_EVICT: "false", **settings.annotations},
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
            "affinity": _affinity(cluster, workload, pod, settings.zones),
            "containers": [container],
        },
    }
    template = pruned(template)
    for each in (_storage(pod), code.patch(workload, pod), settings.patch, patch or {}):
        template = merge(template, pruned(each))
    users = own_patch(workload.spec, pod.spec)
    if settings.may_evict(template, users):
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


def _affinity(cluster: ClusterPlan, workload: WorkloadPlan, pod: PodPlan, zones: Sequence[str]) -> Manifest | None:
    pool, affinity = pod.pool, in_zones(zones) if zones else {}
    # A queued request is for one zone anyway.
    if pool.spec.capacity != "queued" and (selector := _in_one_zone(cluster, workload, pod)):
        together = {"topologyKey": _ZONE, "labelSelector": selector}
        if len(pool.zones) > 1 or (workload.entry is not None and pool.in_cloud):
            return {**affinity, "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [together]}}
        if not cluster.makes_nodes:  # its nodes may have no zone, and would then take no pod that requires one
            preferred = [{"weight": 100, "podAffinityTerm": together}]
            return {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    return affinity or None


def _in_one_zone(cluster: ClusterPlan, workload: WorkloadPlan, pod: PodPlan) -> Manifest | None:
    """Selects the pods that share a zone with this one: its role's, or all those on an entry's pool."""
    labels = pod_labels(cluster, workload, pod.role)
    roles = [each.role for each in workload.working_pods if each.pool.key == workload.spec.pool]
    if workload.entry is not None and len(roles) > 1 and pod.role in roles:
        del labels[ROLE_LABEL]
        return {"matchLabels": labels, "matchExpressions": [{"key": ROLE_LABEL, "operator": "In", "values": roles}]}
    return {"matchLabels": labels} if workload.spec.has_ranks and pod.replicas > 1 else None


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
    # A group would have the kubelet walk a shared file system, and change the owner of files that are not ours.
    if pod.mounts and pod.owns_its_files:
        spec["securityContext"] = {"fsGroup": 100, "fsGroupChangePolicy": "OnRootMismatch"}
    fresh = [
        mount
        for mount, planned in zip(mounts, pod.mounts, strict=True)
        if planned.volume.traits.file_server and not planned.volume.spec.existing and not planned.read_only
    ]
    if fresh:  # a new file system belongs to root, and many images do not run as root
        command = ["chmod", "a+rwx", *(mount["mountPath"] for mount in fresh)]
        opener = code.step("open-volumes", pod.spec.reference, command, fresh)
        spec["initContainers"] = [opener | {"securityContext": {"runAsUser": 0}}]
    return {"spec": spec}
