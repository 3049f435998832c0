"""Reads the paths of Google's resources, and the names of the images that Google's registries hold."""

import re
from dataclasses import dataclass

_GCR_LOCATIONS = {"gcr.io": "us", "us.gcr.io": "us", "eu.gcr.io": "europe", "asia.gcr.io": "asia"}


@dataclass(frozen=True, order=True)
class RepositoryPath:
    project: str
    location: str
    name: str

    def __str__(self) -> str:
        return f"projects/{self.project}/locations/{self.location}/repositories/{self.name}"


def step_of(path: str, collection: str) -> str:
    """Returns the name that follows a collection in a path, or "" if the path has no such collection."""
    found = re.search(f"(?:^|/){collection}/([^/]+)", path)
    return found[1] if found else ""


def host_of(network: str, project: str) -> str | None:
    """Returns the project that shares a network with this one, or None if the network is its own."""
    owner = step_of(network, "projects")
    return owner if owner not in ("", project) else None


def subnet_in(network: str, subnet: str, project: str, region: str) -> str:
    """Returns a subnet as GKE must be given it. It would look for a bare name in the cluster's own project."""
    host = host_of(network, project)
    if not host or step_of(subnet, "projects"):
        return subnet
    return f"projects/{host}/regions/{step_of(subnet, 'regions') or region}/subnetworks/{subnet.rpartition('/')[2]}"


def repository_of(image: str) -> RepositoryPath | None:
    """Returns the Artifact Registry repository that holds an image, or None if the image is elsewhere."""
    if not (found := re.match(r"([^/]+)/((?:[^/]+\.[^/]+/)?[^/]+)/([^/]*)", image)):
        return None
    host, project = found[1], found[2].replace("/", ":")
    if host.endswith("-docker.pkg.dev"):
        return RepositoryPath(project, host.removesuffix("-docker.pkg.dev"), found[3])
    return RepositoryPath(project, _GCR_LOCATIONS[host], host) if host in _GCR_LOCATIONS else None
