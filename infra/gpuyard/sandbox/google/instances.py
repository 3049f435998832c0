"""Filestore and Managed Lustre instances, and Artifact Registry's repositories. Their APIs have one shape."""

import re
from datetime import UTC, datetime
from functools import partial

from gpuyard.clients.kube import Object
from gpuyard.platforms.gke.catalog.zones import availability
from gpuyard.sandbox.google.networks import peering_of
from gpuyard.sandbox.google.store import Refusal, Request, Routes, Store, path_of
from gpuyard.stack.model import google_types as types

_APIS = {
    types.FILESTORE: ("file", "instances"),
    types.LUSTRE: ("lustre", "instances"),
    types.REPOSITORY: ("artifactregistry", "repositories"),
}
_GROWS_ONLY = ("BASIC_HDD", "BASIC_SSD", "STANDARD", "PREMIUM")


class Instances:
    def __init__(self, store: Store) -> None:
        self._store, self._addresses = store, 0
        self.routes: Routes = {}
        for token, (api, collection) in _APIS.items():
            methods = f"{api}.projects.locations"
            self.routes |= {
                f"{methods}.list": self._locations,
                f"{methods}.operations.get": store.operation,
                f"{methods}.{collection}.create": partial(self._create, token),
                f"{methods}.{collection}.get": partial(self._get, token),
                f"{methods}.{collection}.list": partial(self._list, token),
                f"{methods}.{collection}.patch": partial(self._patch, token),
                f"{methods}.{collection}.delete": partial(self._delete, token),
            }

    def _locations(self, request: Request) -> Object:
        return {
            "locations": [{"name": f"{request.path}/{each}", "locationId": each} for each in availability().regions]
        }

    def _create(self, token: str, request: Request) -> Object:
        (name,) = (value for key, value in request.query.items() if re.fullmatch("(instance|repository)(Id|_id)", key))
        path = f"{request.path}/{name}"
        # The time has microseconds, so that an instance that is made anew can be told from the old one.
        body: Object = request.body | {"name": path, "createTime": datetime.now(UTC).isoformat().replace("+00:00", "Z")}
        networks, needs = f"projects/{request.project}/global/networks", []
        self._addresses += 1
        if token == types.FILESTORE:
            (given,) = body["networks"]
            needs = [path_of(given["network"], networks)]
            needs += [peering_of(needs[0])] if given.get("connectMode") == "PRIVATE_SERVICE_ACCESS" else []
            address = f"10.2.{self._addresses % 256}"
            filled = {"reservedIpRange": f"{address}.0/26", **given, "ipAddresses": [f"{address}.2"]}
            body = {"protocol": "NFS_V3"} | body | {"networks": [filled], "state": "READY"}
        elif token == types.LUSTRE:
            needs = [network := path_of(body["network"], networks), peering_of(network)]
            body |= {"mountPoint": f"10.3.0.{self._addresses % 250 + 3}@tcp:/{body['filesystem']}", "state": "ACTIVE"}
        else:
            body = {"mode": "STANDARD_REPOSITORY", "sizeBytes": "0"} | body
        self._store.add(_id(token, path), token, body, needs)
        return self._store.finished(request.path.rpartition("/")[0], body)

    def _get(self, token: str, request: Request) -> Object:
        return self._store.get(_id(token, request.path))

    def _list(self, token: str, request: Request) -> Object:
        if token == types.REPOSITORY and request.step("locations") == "-":
            raise Refusal(400, "The discovery document does not offer `-` as the location of repositories.")
        return {_APIS[token][1]: self._store.under(_id(token, request.path), token)}

    def _patch(self, token: str, request: Request) -> Object:
        old = self._store.edit(_id(token, request.path))
        masks = (
            re.sub("_(.)", lambda found: found[1].upper(), each) for each in request.query["updateMask"].split(",")
        )
        new = old | {key: request.body.get(key) for key in masks}
        if _size(new) < _size(old) and (token == types.LUSTRE or old["tier"] in _GROWS_ONLY):
            raise Refusal(400, f"The capacity of {old['name']} cannot be decreased.")
        old |= new
        return old if token == types.REPOSITORY else self._store.finished(request.path.rsplit("/", 2)[0], old)

    def _delete(self, token: str, request: Request) -> Object:
        self._store.remove(_id(token, request.path))
        return self._store.finished(request.path.rsplit("/", 2)[0])


def _id(token: str, path: str) -> str:
    """Tells a Lustre instance from a Filestore instance, whose path may be the same."""
    return f"lustre/{path}" if token == types.LUSTRE else path


def _size(body: Object) -> int:
    return int(body.get("capacityGib") or body.get("fileShares", [{}])[0].get("capacityGb", 0))
