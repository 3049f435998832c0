"""Finds, measures and deletes the storage and the networks of one Google Cloud project."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import quote

from gpuyard.base.errors import GpuyardError
from gpuyard.platforms.gke.client.rest import CONNECTIONS, GoogleError, GoogleRest, Object
from gpuyard.stack.model.assets import Asset, AssetKind
from gpuyard.stack.model.retention import DISK_LABEL

_APIS = {"filestore": "file", "lustre": "lustre", "repository": "artifactregistry"}
_SERVICES_PEERING = "servicenetworking-googleapis-com"
_MOST_PAGES = 20
"""Of a thousand objects each. A bucket with more is measured only in part."""


class GoogleProject:
    def __init__(self, project: str, rest: GoogleRest) -> None:
        self.project, self._rest, self._path = project, rest, f"projects/{project}"

    def find(self, kind: AssetKind, name: str, location: str = "") -> Asset | None:
        """Returns a bucket, a repository, a network or a range. A bucket may be in any project."""
        path = f"b/{name}" if kind == "bucket" else Asset(kind, name, location, self.project).id
        found = self._rest.find("storage" if kind == "bucket" else _APIS.get(kind, "compute"), path)
        return self._asset(kind, found) if found else None

    def everywhere(self, kind: AssetKind) -> list[Asset]:
        """Returns all that the project has of one kind, in every location. Its claims are the kept disks."""
        if kind == "claim":
            return [each for each in self.disks() if DISK_LABEL in each.labels]
        if kind == "bucket":
            found = self._rest.items("storage", "b", "items", project=self.project)
        elif kind == "network":
            found = self._rest.items("compute", f"{self._path}/global/networks", "items")
        elif kind == "repository":
            found = self._repositories()
        else:
            found = self._rest.items(_APIS[kind], f"{self._path}/locations/-/instances", "instances")
        return [self._asset(kind, each) for each in found]

    def disks(self) -> list[Asset]:
        """Returns the disks that were made for claims, on any cluster."""
        pages = self._rest.pages("compute", f"{self._path}/aggregated/disks")
        places = (place for page in pages for place in (page.get("items") or {}).values())
        found = (Asset.from_disk(self.project, each) for place in places for each in place.get("disks") or ())
        return list(filter(None, found))

    def label_disk(self, disk: Asset, labels: dict[str, str]) -> None:
        found = self._rest.call("GET", "compute", disk.id)
        body = {"labels": found.get("labels", {}) | labels, "labelFingerprint": found["labelFingerprint"]}
        self._compute("POST", f"{disk.id}/setLabels", body, zone=disk.location)

    def measure(self, bucket: str) -> tuple[int, bool]:
        """Returns the bytes in a bucket, and whether every object was counted."""
        query = {"versions": "true", "fields": "nextPageToken,items(size)"}
        pages = list(itertools.islice(self._rest.pages("storage", f"b/{bucket}/o", **query), _MOST_PAGES))
        count = sum(int(each["size"]) for page in pages for each in page.get("items") or ())
        return count, bool(pages) and not pages[-1].get("nextPageToken")

    def delete(self, asset: Asset) -> None:
        """Deletes something with all that it holds, and waits until it has gone."""
        if asset.kind == "bucket":
            self._delete_bucket(asset.name)
        elif asset.kind == "network":
            self._delete_network(asset)
        elif asset.disk:
            self._compute("DELETE", asset.id, zone=asset.location)
        else:
            snapshots_too = {"force": "true"} if asset.kind == "filestore" else {}
            api = _APIS[asset.kind]
            self._rest.finish(api, self._rest.call("DELETE", api, asset.id, None, **snapshots_too))

    def _asset(self, kind: AssetKind, found: Object) -> Asset:
        """The name in an answer may have the project's number, so only its end is used."""
        steps = found["name"].split("/")
        location = steps[-3] if len(steps) > 2 else found.get("location", "")
        return Asset.from_google(kind, steps[-1], location, self.project, found)

    def _repositories(self) -> list[Object]:
        """Asks each location, since Artifact Registry has no name for all of them."""
        items = partial(self._rest.items, "artifactregistry")
        places = [each["locationId"] for each in items(f"{self._path}/locations", "locations")]
        with ThreadPoolExecutor(CONNECTIONS) as threads:
            lists = threads.map(lambda at: items(f"{self._path}/locations/{at}/repositories", "repositories"), places)
            return [each for found in lists for each in found]

    def _delete_bucket(self, name: str) -> None:
        def delete_object(found: Object) -> None:
            path = f"b/{name}/o/{quote(found['name'], safe='')}"
            try:
                self._rest.call("DELETE", "storage", path, generation=found["generation"])
            except GoogleError as error:
                if error.status != 404:
                    raise

        query = {"versions": "true", "fields": "nextPageToken,items(name,generation)"}
        with ThreadPoolExecutor(CONNECTIONS) as threads:
            for page in self._rest.pages("storage", f"b/{name}/o", **query):
                list(threads.map(delete_object, page.get("items") or ()))
        self._rest.call("DELETE", "storage", f"b/{name}")

    def _delete_network(self, network: Asset) -> None:
        """Deletes a network with the peering and the range that it has for Managed Lustre."""
        found = self._rest.call("GET", "compute", network.id)
        if subnets := found.get("subnetworks"):
            raise GpuyardError(
                f"Nothing was deleted: the network {network.name} has the subnet {subnets[0].rpartition('/')[2]}.",
                "If the stack is up, its state is in another backend: see pulumi whoami -v. Else delete the subnet.",
            )
        if any(each["name"] == _SERVICES_PEERING for each in found.get("peerings") or ()):
            self._compute("POST", f"{network.id}/removePeering", {"name": _SERVICES_PEERING})
        if (addresses := self.find("range", f"{network.name}-lustre")) and addresses.network == network.name:
            self._compute("DELETE", addresses.id)
        self._compute("DELETE", network.id)

    def _compute(self, method: str, path: str, body: Object | None = None, zone: str = "") -> None:
        operation = self._rest.call(method, "compute", path, body)
        self._rest.finish("compute", operation, f"{self._path}/{f'zones/{zone}' if zone else 'global'}/operations/")
