"""Makes a run of each job once Pulumi has deployed it."""

import json
import threading
from collections.abc import Sequence
from typing import Any

import pulumi

from gpuyard.base.errors import GpuyardError
from gpuyard.stack.manifests import Manifest
from gpuyard.stack.model.plan import Plan
from pulumi_gpuyard.base.component import in_background
from pulumi_gpuyard.base.diagnostics import warn
from pulumi_gpuyard.base.lookups import lookups, once
from pulumi_gpuyard.kube.target import KubeObject, KubeTarget


def make_run(
    target: KubeTarget, plan: pulumi.Input[Plan], key: str, kind: str, job: KubeObject, ending: pulumi.Output[Any]
) -> None:
    """Gives a job its record. If it was made again and held back, it first gets the `ending` that it had."""
    if not lookups().deploying:
        return
    from gpuyard.clients.kube import Kube  # slow to load, and a preview does without
    from gpuyard.runs.from_up import record_job

    existing, one_at_a_time = lookups().existing_cluster(target.stack_plan), once("records", threading.Lock)

    def work(values: Sequence[Any]) -> None:
        known, status, kubeconfig = values[:3]
        kube, workload = existing or Kube(json.loads(kubeconfig)), known.workloads[key]
        if status:
            place: Manifest = {"metadata": {"namespace": known.cluster.namespace, "name": workload.name}}
            kube.patch(f"{kind.lower()}s", place, {"status": status}, "status")
        try:
            with one_at_a_time:
                record_job(kube, known, workload, kind)
        except GpuyardError as error:
            warn(f"{key} runs, but gpuyard runs and stop do not know it until a later update. {error}")

    helper = target.images.ready([target.plan.spec.helper_image])
    in_background(pulumi.Output.all(plan, ending, target.gke_kubeconfig or "{}", job.id, *helper), work, job)
