"""What a member's Job or RayJob must be, for Kueue's quota to count all that it holds."""

from gpuyard.stack.manifests import Manifest
from gpuyard.stack.manifests.queues import KUEUE, QUEUE_LABEL
from gpuyard.stack.manifests.reviewed import reviewed_pods
from gpuyard.stack.manifests.team_policy import fast_network, placement, sizes
from gpuyard.stack.manifests.team_policy.cel import GROUPS, Checks, amount, any_of, literal, on, policy, selects
from gpuyard.stack.manifests.team_queues import CPU_QUEUE, HELPER_QUEUE, KEEPER_QUEUE, gpu_resources
from gpuyard.stack.model.names import KEEPER
from gpuyard.stack.model.plan import Draft, TeamPlan
from gpuyard.stack.resolve.teams import OWN_VOLUMES

LONGEST_GRACE = 600
"""Kueue counts a deleted job's GPUs as free at once, while its pods may keep them for their grace period."""
_RAY = "object.spec.rayClusterSpec"


def job_policy(plan: Draft, team: TeamPlan) -> list[Manifest]:
    amounts = {"cpu": amount("cpu"), "memory": amount("memory"), "disk": amount("ephemeral-storage")}
    amounts["gpus"] = " + ".join(map(amount, gpu_resources(plan)))
    fields = {"spec": "pod.spec", "metadata": "pod.?metadata.orValue({})", "count": "double(group[1])", **amounts}
    described = "{" + ", ".join(f"'{key}': dyn({text})" for key, text in fields.items()) + "}"
    variables = {
        "groups": GROUPS,
        "pods": f"variables.groups.map(group, [group[0]].map(pod, {described})[0])",
        "gpuPods": "variables.pods.filter(pod, pod.gpus > 0.0)",
        "cpuPods": "variables.pods.filter(pod, !(pod.gpus > 0.0))",
        "labels": "object.metadata.?labels.orValue({})",
        "queue": f"variables.labels[?'{QUEUE_LABEL}'].orValue('')",
    }
    checks = _ray() | _queues(plan, team) | _pods(plan, team) | placement.checks(plan, team) | sizes.checks(plan, team)
    return policy(team, "jobs", [on("batch", "jobs", "CREATE"), on("ray.io", "rayjobs", "CREATE")], checks, variables)


def _ray() -> Checks:
    checks = {
        "A team's RayJob brings a cluster of its own, of a fixed size and with KubeRay's own Service.": (
            f"has({_RAY}) && !has(object.spec.clusterSelector) && !{_RAY}.?enableInTreeAutoscaling.orValue(false)"
            f" && !has({_RAY}.headGroupSpec.headService)"
        ),
        # Kueue counts `replicas`, and KubeRay makes at least `minReplicas`.
        "A team's worker group has replicas of at least its minReplicas, and at most 10,000 pods.": (
            f"{_RAY}.?workerGroupSpecs.orValue([]).all(group, has(group.replicas) && group.replicas >= 0"
            " && group.replicas >= group.?minReplicas.orValue(0) && group.?numOfHosts.orValue(1) >= 1"
            " && group.replicas * group.?numOfHosts.orValue(1) <= 10000)"
        ),
        "A team's Ray cluster goes when its job ends: set shutdownAfterJobFinishes, and no ttlSecondsAfterFinished, "
        "deletionStrategy or fault tolerance.": (
            "object.spec.?shutdownAfterJobFinishes.orValue(false) && !has(object.spec.deletionStrategy)"
            f" && object.spec.?ttlSecondsAfterFinished.orValue(0) == 0 && !has({_RAY}.gcsFaultToleranceOptions)"
            " && !('ray.io/ft-enabled' in object.metadata.?annotations.orValue({}))"
        ),
        "A team's RayJob is not in InteractiveMode, in which it cannot be made to give GPUs back.": (
            "object.spec.?submissionMode.orValue('') != 'InteractiveMode'"
        ),
    }
    return {said: f"request.kind.kind == 'Job' || ({text})" for said, text in checks.items()}


def _queues(plan: Draft, team: TeamPlan) -> Checks:
    selectors = {each.name: each.pool.node_selector for each in plan.queues.values() if each.team is team}
    queues, keeper = " or ".join(selectors) or "(the team has no GPUs)", plan.cluster.object_name(KEEPER)
    on_its_pool = [
        f"variables.queue == '{name}' && variables.gpuPods.all(pod, {selects(selector)})"
        for name, selector in selectors.items()
    ]
    chosen = literal([QUEUE_LABEL, f"{KUEUE}/priority-class"])
    return {
        f"A job with GPUs needs the label {QUEUE_LABEL}: {queues}, and the nodeSelector of that queue's pool.": any_of(
            "variables.gpuPods.size() == 0", *on_its_pool
        ),
        f"A job without GPUs waits in the team's queue for CPUs: leave out the label {QUEUE_LABEL}.": (
            f"variables.gpuPods.size() > 0 || variables.queue in {literal([CPU_QUEUE, HELPER_QUEUE, KEEPER_QUEUE])}"
        ),
        "A team's job must wait for Kueue: suspended, with no controller, and with no other key of Kueue's. "
        f"The name and the queue {keeper} are the keeper's.": (
            "object.spec.?suspend.orValue(false) && !has(object.spec.managedBy)"
            f" && (object.metadata.name == '{keeper}') == (variables.queue == '{KEEPER_QUEUE}')"
            " && !object.metadata.?ownerReferences.orValue([]).exists(each, each.?controller.orValue(false))"
            f" && variables.labels.all(key, !key.startsWith('{KUEUE}/') || key in {chosen})"
            f" && object.metadata.?annotations.orValue({{}}).all(key, !key.startsWith('{KUEUE}/'))"
        ),
        "A team's Job has no manualSelector.": "!object.spec.?manualSelector.orValue(false)",
    }


def _pods(plan: Draft, team: TeamPlan) -> Checks:
    runs = (pod.workload.spec.as_run for pod in reviewed_pods(plan, team))
    patched = (pod.spec.get("terminationGracePeriodSeconds", 0) for pod in reviewed_pods(plan, team))
    grace = max([LONGEST_GRACE, *(run.grace for run in runs if run), *patched])
    volumes = [f"has(volume.{kind})" for kind in OWN_VOLUMES]
    volumes.append("volume.?csi.?driver.orValue('') == 'gcsfuse.csi.storage.gke.io'")
    checks = {
        "A team's pod has no priorityClassName, which could push out another team's.": (
            "pod.spec.?priorityClassName.orValue('') == ''"
        ),
        "A team's pod is not privileged.": (
            "(pod.spec.containers + pod.spec.?initContainers.orValue([])).all(each,"
            " !each.?securityContext.?privileged.orValue(false))"
        ),
        "A team's pod has no finalizers, which would keep it from being deleted.": (
            "pod.metadata.?finalizers.orValue([]).size() == 0"
        ),
        f"A team's pod has at most {grace} seconds to stop. A longer gracePeriod must be in one of its templates.": (
            f"pod.spec.?terminationGracePeriodSeconds.orValue(0) <= {grace}"
        ),
    }
    if fast_network.grants(plan, team):  # its own policy has the last word on these
        volumes.append("has(volume.hostPath)")
    else:
        checks["A team's pod takes no device or network of its node by an annotation."] = fast_network.NO_DEVICES
    checks["A team's pod mounts storage only through the team's own claims."] = (
        f"pod.spec.?volumes.orValue([]).all(volume, {any_of(*volumes)})"
    )
    return {said: f"variables.pods.all(pod, {text})" for said, text in checks.items()}
