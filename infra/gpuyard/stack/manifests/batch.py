"""A Kubernetes Job that is one run of a workload."""

from gpuyard.stack.manifests import Manifest, manifest, ordering
from gpuyard.stack.manifests.command import NEVER_WHOLE, OUT_OF_TIME
from gpuyard.stack.manifests.objects import UNAWAITED, Objects
from gpuyard.stack.spec.workloads import Run


def run_once(spec: Run, grace: int) -> Manifest:
    """Returns the pod settings for one attempt.

    The deadline counts from when a node takes the pod, so it also ends one that never gets past its image.
    """
    return {"restartPolicy": "Never", "activeDeadlineSeconds": spec.time_limit and spec.time_limit + grace}


def add_job(objects: Objects, spec: Run, template: Manifest, **more: object) -> None:
    """Adds a workload's Job, and what holds it back for `after`.

    It has no TTL: a Job that removed itself would be created, and run, again after a refresh.
    """
    final = {"containerName": "main", "operator": "In", "values": [OUT_OF_TIME, NEVER_WHOLE]}
    rules = [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "FailJob", "onExitCodes": final},
    ]
    metadata, suspension = ordering.start_conditions(objects.cluster, objects.workload, spec)
    body = {
        "backoffLimit": spec.retries,
        "podFailurePolicy": {"rules": rules},
        "template": template,
        **suspension,
        **more,
    }
    objects.add(manifest("batch/v1", "Job", objects.workload.name, metadata, spec=body), annotations=UNAWAITED)
    ordering.add_gate(objects)
