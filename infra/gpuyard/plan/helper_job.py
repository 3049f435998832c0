"""The small Jobs through which a command reaches what only a pod can: a volume, or a server in another namespace."""

from gpuyard.platforms.choice import platform_of
from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.manifests.agent import FOLDER, with_program
from gpuyard.stack.manifests.merge import merge, pruned
from gpuyard.stack.model.names import SAFE_TO_EVICT
from gpuyard.stack.model.plan import Draft, VolumePlan
from gpuyard.stack.resolve.pod_patch import typed_patch
from gpuyard.stack.resolve.shared_nodes import system_placement

MOUNT = "/volume"
HEARTBEAT = "/dev/shm/wanted"
"""The pod ends by itself once this file has not been made anew for five minutes, as when the laptop was shut."""
_WAIT = f"trap exit TERM; while sleep 300 & wait $!; rm {HEARTBEAT}; do :; done"


def helper_job(plan: Draft, volume: VolumePlan) -> Manifest:
    """Returns the Job that mounts a volume for a copy.

    It goes where a pod that uses the volume could go, with that pod's `securityContext`, and asks for no GPU.
    """
    cluster = plan.cluster
    users = (
        pod
        for workload in plan.workloads.values()
        for pod in workload.working_pods
        if volume in [*(mount.volume for mount in pod.mounts), workload.code_store and workload.code_store.volume]
    )
    user = next(users, None)
    patch = typed_patch(user.spec).get("spec", {}) if user else {}
    main: Manifest = next((each for each in patch.get("containers") or [] if each.get("name") == "main"), {})
    container = {
        "command": ["sh", "-c", _WAIT],
        # So that a link on the volume cannot lead a file off it, to be lost with this pod.
        "securityContext": (main.get("securityContext") or {}) | {"readOnlyRootFilesystem": True},
        "volumeMounts": [{"name": "volume", "mountPath": MOUNT, "subPath": volume.spec.sub_path}],
    }
    placement = user and platform_of(cluster).beside_volume(plan, volume, user.pool)
    pod = {
        "securityContext": patch.get("securityContext"),
        "volumes": [{"name": "volume", "persistentVolumeClaim": {"claimName": volume.claim}}],
        **(placement or (system_placement(cluster) if cluster.borrowed else {})),
    }
    return _job(plan, "cp", volume.namespace_in(cluster), container, pod, {})


def relay_job(plan: Draft, host: str, port: int) -> Manifest:
    """Returns the Job that passes connections on to a server, from a team's namespace."""
    cluster, pools = plan.cluster, sorted((pod.pool for _, pod in plan.pods()), key=lambda each: each.slots)
    container = {
        "command": ["sh", "-c", f'python3 {FOLDER} relay "$@" & {_WAIT}', "sh", host, str(port)],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "securityContext": {"runAsNonRoot": True, "runAsUser": 65534},
        # Off GKE, every node may have a taint.
        "tolerations": list(pools[0].tolerations) if pools and not cluster.makes_nodes else [],
        **(system_placement(cluster) if cluster.borrowed else {}),
    }
    return _job(plan, "open", cluster.namespace, container, pod, with_program("relay"))


def _job(plan: Draft, command: str, namespace: str, main: Manifest, own: Manifest, patch: Manifest) -> Manifest:
    cluster = plan.cluster
    container = {
        "name": "main",
        "image": cluster.pulled(cluster.spec.helper_image),
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "256Mi"}},
        **main,
    }
    pod = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
        "imagePullSecrets": [{"name": name} for name in plan.pull_secrets()],
        "containers": [container],
        **own,
    }
    annotations = {} if cluster.sizes_nodes else {SAFE_TO_EVICT: "false"}
    template = merge(pruned({"metadata": {"annotations": annotations or None}, "spec": pod}), patch)
    spec = {"backoffLimit": 0, "ttlSecondsAfterFinished": 0, "template": template}
    job = manifest("batch/v1", "Job", "", spec=spec)
    return dict(pruned(job | {"metadata": {"generateName": f"gpuyard-{command}-", "namespace": namespace}}))
