"""Waits until Kueue's webhook answers. Its pod is ready a little earlier, and until then every new Job is refused."""

import json
import time

import pulumi

from gpuyard.base.errors import GpuyardError
from gpuyard.stack.manifests import queues
from pulumi_gpuyard.base.component import After, in_background
from pulumi_gpuyard.base.lookups import lookups
from pulumi_gpuyard.kube.target import KubeTarget

_PATIENCE = 180


def kueue_answers(target: KubeTarget, ready: pulumi.CustomResource) -> After:
    """Returns what to wait for, once `ready` says that the pod is. Any other failure is left to Pulumi to report."""
    if not lookups().deploying:
        return None
    existing = lookups().existing_cluster(target.stack_plan)

    def wait(values: list[str]) -> None:
        from gpuyard.clients.kube import Kube  # slow to load

        body, deadline = queues.flavor("gpuyard-probe"), time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            try:
                kube = existing or Kube(json.loads(values[1]))
                kube.call("POST", f"/apis/{body['apiVersion']}/resourceflavors", body, dryRun="All")
                return
            except GpuyardError as error:
                if "failed calling webhook" not in str(error):
                    return
            time.sleep(1)

    return in_background(pulumi.Output.all(ready.id, target.gke_kubeconfig or "{}"), wait, ready)
