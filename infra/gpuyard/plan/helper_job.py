"""The small Job through which files reach a volume that only a pod can mount."""

from gpuyard.platforms.choice import platform_of
from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.manifests.merge import pruned
from gpuyard.stack.model.names import SAFE_TO_EVICT
from gpuyard.stack.model.plan import Draft, VolumePlan
from gpuyard.stack.resolve.pod_patch import typed_patch
from gpuyard.stack.resolve.shared_nodes import system_placement

MOUNT = "/volume"
HEARTBEAT = "/dev/shm/wanted"
"""The pod ends by itself once this file has not been made anew for five minutes, as when the laptop was shut."""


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
        "name": "main",
        "image": cluster.pulled(cluster.spec.helper_image),
        "command": ["sh", "-c", f"trap exit TERM; while sleep 300 & wait; rm {HEARTBEAT}; do :; done"],
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "256Mi"}},
        # So that a link on the volume cannot lead a file off it, to be lost with this pod.
        "securityContext": (main.get("securityContext") or {}) | {"readOnlyRootFilesystem": True},
        "volumeMounts": [{"name": "volume", "mountPath": MOUNT, "subPath": volume.spec.sub_path}],
    }
    placement = user and platform_of(cluster).beside_volume(plan, volume, user.pool)
    pod = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
        "imagePullSecrets": [{"name": name} for name in plan.pull_secrets()],
        "securityContext": patch.get("securityContext"),
        "containers": [container],
        "volumes": [{"name": "volume", "persistentVolumeClaim": {"claimName": volume.claim}}],
        **(placement or (system_placement(cluster) if cluster.borrowed else {})),
    }
    annotations = None if cluster.sizes_nodes else {SAFE_TO_EVICT: "false"}
    template = {"metadata": {"annotations": annotations}, "spec": pod}
    spec = {"backoffLimit": 0, "ttlSecondsAfterFinished": 0, "template": template}
    job = manifest("batch/v1", "Job", "", spec=spec)
    return dict(pruned(job | {"metadata": {"generateName": "gpuyard-cp-", "namespace": volume.namespace_in(cluster)}}))
