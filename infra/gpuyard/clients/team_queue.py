"""Sends one of gpuyard's own small Jobs to the queue that a team has for it, where it waits for none of the runs."""

from gpuyard.clients.kube import Kube, KubeError, Object
from gpuyard.stack.manifests.merge import merge
from gpuyard.stack.manifests.queues import QUEUE_LABEL


def in_queue(kube: Kube, job: Object, queue: str) -> Object:
    """Returns the Job, for this queue if its namespace has that. In one that is not there, it would never start."""
    try:
        found = kube.get("localqueues", queue, job["metadata"]["namespace"])
    except KubeError as error:
        if error.status != 403:  # a team's members may always read its queues
            raise
        return job
    return dict(merge(job, {"metadata": {"labels": {QUEUE_LABEL: queue}}})) if found else job
