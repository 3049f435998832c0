"""The images in a manifest, and their names in a mirror."""

from typing import Any

from gpuyard.base.keys import walk
from gpuyard.stack.manifests import Manifest
from gpuyard.stack.model.plan import ClusterPlan

_CONTAINERS = ("containers", "initContainers")


def images_in(body: Manifest) -> list[str]:
    found = (value for path, value in walk(body) if path[-1:] == ("image",) and path[-3:-2] and path[-3] in _CONTAINERS)
    return list(dict.fromkeys(image for image in found if isinstance(image, str)))


def mirrored(cluster: ClusterPlan, value: Any, key: str = "") -> Any:
    """Returns the manifest with, for each container, the image that nodes pull. The original is not changed."""
    if not cluster.mirror:
        return value
    if isinstance(value, list):
        return [mirrored(cluster, item, key) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {name: mirrored(cluster, item, name) for name, item in value.items()}
    if key in _CONTAINERS and isinstance(image := value.get("image"), str):
        copy["image"] = cluster.pulled(image)
    return copy
