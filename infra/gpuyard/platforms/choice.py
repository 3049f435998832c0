"""The platforms that a stack can be on. Each is a `Platform`, and is listed in `PLATFORMS`."""

from gpuyard.platforms import kubernetes
from gpuyard.platforms.gke import platform as gke
from gpuyard.stack.model.plan import ClusterPlan
from gpuyard.stack.platform import Platform

PLATFORMS = {"existing": kubernetes.PLATFORM, "standard": gke.PLATFORM, "autopilot": gke.PLATFORM}
"""By `cluster.kind`."""


def platform_of(cluster: ClusterPlan) -> Platform:
    return PLATFORMS[cluster.kind]
