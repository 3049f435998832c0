"""The small Job through which files reach a volume that only a pod can mount."""

from gpuyard.platforms.gke.catalog.disks import attaches
from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.manifests.merge import pruned
from gpuyard.stack.manifests.pod import in_zones
from gpuyard.stack.model.plan import Draft, PodPlan, VolumePlan
from gpuyard.stack.resolve.claims import disk_of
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
    pod = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
        "imagePullSecrets": [{"name": name} for name in plan.pull_secrets()],
        "securityContext": patch.get("securityContext"),
        "containers": [container],
        "volumes": [{"name": "volume", "persistentVolumeClaim": {"claimName": volume.claim}}],
        **((user and _placement(plan, volume, user)) or (system_placement(cluster) if cluster.found else {})),
    }
    annotations = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"} if cluster.kind != "autopilot" else None
    template = {"metadata": {"annotations": annotations}, "spec": pod}
    spec = {"backoffLimit": 0, "ttlSecondsAfterFinished": 0, "template": template}
    job = manifest("batch/v1", "Job", "", spec=spec)
    return dict(pruned(job | {"metadata": {"generateName": "gpuyard-cp-", "namespace": volume.namespace_in(cluster)}}))


def _placement(plan: Draft, volume: VolumePlan, user: PodPlan) -> Manifest:
    """Returns where the Job's pod may run. A new disk is made where its first pod runs, and stays there."""
    pool = user.pool
    if not plan.cluster.on_gke:
        return {"tolerations": list(pool.tolerations), "nodeSelector": pool.node_selector if volume.one_node else None}
    if not volume.one_node or not pool.zones:
        return {}
    tolerations = list(pool.tolerations) if plan.cluster.kind == "standard" else None
    disk = disk_of(plan, volume)
    unable = disk and any(not each.gpus and not attaches(each.machine, disk) for each in plan.pools.values())
    selector = pool.node_selector if unable else None
    return {"tolerations": tolerations, "affinity": in_zones(pool.zones), "nodeSelector": selector}
