"""Compute Engine's networks, subnets, routers, firewall rules and address ranges, and their peering with Google."""

import ipaddress
from functools import partial

from gpuyard.clients.kube import Object
from gpuyard.sandbox.google.store import Refusal, Request, Routes, Store, path_of, step_of
from gpuyard.stack.model import google_types as types
from gpuyard.stack.model.names import digest

_ROOT = "https://www.googleapis.com/compute/v1/"
_PEERING = "servicenetworking-googleapis-com"
_COLLECTIONS = {
    "networks": types.NETWORK,
    "subnetworks": types.SUBNET,
    "routers": types.ROUTER,
    "firewalls": types.FIREWALL,
    "globalAddresses": types.ADDRESS,
}
_FILLED_IN: dict[str, Object] = {
    types.NETWORK: {
        "networkFirewallPolicyEnforcementOrder": "AFTER_CLASSIC_FIREWALL",
        "routingConfig": {"bgpBestPathSelectionMode": "LEGACY", "routingMode": "REGIONAL"},
    },
    types.SUBNET: {
        "logConfig": {"enable": False},
        "privateIpv6GoogleAccess": "DISABLE_GOOGLE_ACCESS",
        "purpose": "PRIVATE",
        "stackType": "IPV4_ONLY",
        "state": "READY",
        "fingerprint": "AAAA",
    },
    types.FIREWALL: {"direction": "INGRESS", "priority": 1000, "disabled": False, "logConfig": {"enable": False}},
    types.ADDRESS: {"status": "RESERVED", "labelFingerprint": "AAAA"},
}


class Networks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.routes: Routes = {
            "compute.globalOperations.get": store.operation,
            "compute.regionOperations.get": store.operation,
            "compute.globalAddresses.setLabels": self._set_labels,
            "compute.networks.removePeering": self._remove_peering,
            "servicenetworking.services.connections.create": self._connect,
            "servicenetworking.services.connections.patch": self._reconnect,
            "servicenetworking.services.connections.list": self._connections,
            "servicenetworking.services.connections.deleteConnection": self._disconnect,
            "servicenetworking.operations.get": store.operation,
        }
        for collection, token in _COLLECTIONS.items():
            self.routes |= {
                f"compute.{collection}.insert": partial(self._insert, token),
                f"compute.{collection}.get": lambda request: self._shown(store.get(request.path)),
                f"compute.{collection}.list": partial(self._list, token),
                f"compute.{collection}.delete": self._delete,
            }
            if token != types.ADDRESS:
                self.routes[f"compute.{collection}.patch"] = self._patch

    def _insert(self, token: str, request: Request) -> Object:
        id_, body = f"{request.path}/{request.body['name']}", _FILLED_IN.get(token, {}) | _written(request)
        body |= {"selfLink": _ROOT + id_, "id": str(int(digest(id_, len(self._store.operations), length=15), 16))}
        if region := request.step("regions"):
            body["region"] = f"{_ROOT}projects/{request.project}/regions/{region}"
        if token == types.SUBNET:
            self._refuse_overlap(body)
        self._store.add(id_, token, body, [body["network"].removeprefix(_ROOT)] if "network" in body else [])
        return self._done(id_)

    def _list(self, token: str, request: Request) -> Object:
        return {"items": [self._shown(each) for each in self._store.under(request.path, token)]}

    def _shown(self, body: Object) -> Object:
        """Returns a resource. A network also shows its subnets and its peering."""
        id_, records = body["selfLink"].removeprefix(_ROOT), self._store.records
        subnets = [_ROOT + key for key, each in records.items() if each.token == types.SUBNET and id_ in each.needs]
        peerings = [{"name": _PEERING, "state": "ACTIVE"}] if peering_of(id_) in records else []
        return body | {key: value for key, value in (("subnetworks", subnets), ("peerings", peerings)) if value}

    def _patch(self, request: Request) -> Object:
        self._store.edit(request.path).update(_written(request))
        return self._done(request.path)

    def _set_labels(self, request: Request) -> Object:
        self._store.edit(id_ := request.path.removesuffix("/setLabels"))["labels"] = request.body.get("labels", {})
        return self._done(id_)

    def _delete(self, request: Request) -> Object:
        self._store.remove(request.path)
        return self._done(request.path)

    def _refuse_overlap(self, subnet: Object) -> None:
        for other in self._store.records.values():
            if (
                other.token == types.SUBNET
                and other.body["network"] == subnet["network"]
                and other.body["selfLink"] != subnet["selfLink"]
            ):
                for ours in _ranges(subnet):
                    if any(ours.overlaps(theirs) for theirs in _ranges(other.body)):
                        raise Refusal(
                            400,
                            f"Invalid IPCidrRange: {ours} conflicts with existing subnetwork '{other.body['name']}'",
                            "invalid",
                        )

    def _done(self, id_: str) -> Object:
        operation = {"name": f"operation-{len(self._store.operations)}", "status": "DONE", "targetLink": _ROOT + id_}
        region = step_of(id_, "regions")
        return self._store.remember(
            operation | ({"region": f"{_ROOT}projects/{step_of(id_, 'projects')}/regions/{region}"} if region else {})
        )

    def _network(self, numbered: str) -> str:
        """Returns a network's id. Service Networking names the project by its number."""
        project = self._store.project_id(step_of(numbered, "projects"))
        return f"projects/{project}/global/networks/{step_of(numbered, 'networks')}"

    def _connect(self, request: Request) -> Object:
        network, ranges = self._network(request.body["network"]), request.body["reservedPeeringRanges"]
        for name in ranges:
            self._store.get(f"projects/{step_of(network, 'projects')}/global/addresses/{name}")
        if not (old := self._store.records.get(peering_of(network))):
            body = request.body | {"peering": _PEERING, "service": "services/servicenetworking.googleapis.com"}
            self._store.add(peering_of(network), types.PEERING, body, [network])
        elif old.body["reservedPeeringRanges"] != ranges:
            raise Refusal(400, "Cannot modify allocated ranges in CreateConnection. Please use UpdateConnection.")
        return self._store.finished("")

    def _reconnect(self, request: Request) -> Object:
        self._store.edit(peering_of(self._network(request.body["network"]))).update(request.body)
        return self._store.finished("")

    def _connections(self, request: Request) -> Object:
        found = self._store.records.get(peering_of(self._network(request.query["network"])))
        return {"connections": [found.body]} if found else {}

    def _disconnect(self, request: Request) -> Object:
        self._store.remove(peering_of(self._network(request.body["consumerNetwork"])))
        return self._store.finished("")

    def _remove_peering(self, request: Request) -> Object:
        """Removes the peering even if a service still uses it, which then cannot be reached."""
        network = request.path.removesuffix("/removePeering")
        if request.body.get("name") != _PEERING or peering_of(network) not in self._store.records:
            raise Refusal(400, f"There is no peering '{request.body.get('name')}' on '{network}'", "invalid")
        del self._store.records[peering_of(network)]
        return self._done(network)


def peering_of(network: str) -> str:
    """Returns the id of a network's peering with Google's services."""
    return f"{network}/peerings/{_PEERING}"


def _written(request: Request) -> Object:
    """Returns a request's fields, with a network as the URL that the API answers with."""
    body = {key: value for key, value in request.body.items() if value is not None}
    if "network" in body:
        body["network"] = _ROOT + path_of(body["network"], f"projects/{request.project}/global/networks")
    return body


def _ranges(subnet: Object) -> list[ipaddress.IPv4Network]:
    return [ipaddress.IPv4Network(each["ipCidrRange"]) for each in (subnet, *subnet.get("secondaryIpRanges", []))]
