"""GKE's clusters. Each gets a real control plane."""

from typing import Protocol

from packaging.version import Version

from gpuyard.clients.kube import Object
from gpuyard.platforms.gke.catalog.zones import availability, is_zone
from gpuyard.sandbox.cluster import LocalCluster
from gpuyard.sandbox.google import gke_defaults
from gpuyard.sandbox.google.node_pools import DEFAULT_POOL, NodePools, finished, region_of
from gpuyard.sandbox.google.store import Refusal, Request, Routes, Store, merged, path_of
from gpuyard.stack.model import google_types as types
from gpuyard.stack.model.names import digest

_METHODS = "container.projects.locations"
_ELSEWHERE = {
    "desiredClusterAutoscaling": "autoscaling",
    "desiredDefaultEnablePrivateNodes": "networkConfig.defaultEnablePrivateNodes",
    "desiredEnableMultiNetworking": "networkConfig.enableMultiNetworking",
    "desiredGcfsConfig": "nodePoolDefaults.nodeConfigDefaults.gcfsConfig",
}
"""Where an update's field goes, if not to the cluster's field of the same name without `desired`."""


class Clusters(Protocol):
    def create_cluster(self, cluster: Object) -> tuple[LocalCluster, str]:
        """Starts a control plane for a cluster as the API describes it. Returns that, and its DNS endpoint."""

    def update_cluster(self, running: LocalCluster, cluster: Object) -> None: ...

    def delete_cluster(self, running: LocalCluster) -> None: ...


class Gke:
    def __init__(self, store: Store, clusters: Clusters, identity_pools: set[str]) -> None:
        self._store, self._clusters, self._identity_pools = store, clusters, identity_pools
        self.running: dict[str, LocalCluster] = {}
        self._pools = NodePools(store, self.running)
        self.routes: Routes = self._pools.routes | {
            f"{_METHODS}.operations.get": store.operation,
            f"{_METHODS}.clusters.create": self._create,
            f"{_METHODS}.clusters.get": self._get,
            f"{_METHODS}.clusters.list": lambda request: {"clusters": store.under(request.path, types.CLUSTER)},
            f"{_METHODS}.clusters.update": self._update,
            f"{_METHODS}.clusters.setResourceLabels": self._set_labels,
            f"{_METHODS}.clusters.setMaintenancePolicy": self._set_maintenance,
            f"{_METHODS}.clusters.delete": self._delete,
        }

    def _create(self, request: Request) -> Object:
        body = self._completed(request)
        id_, network = f"{request.path}/{body['name']}", body["networkConfig"]
        self._store.add(id_, types.CLUSTER, body, [network["network"], network["subnetwork"]])
        self._identity_pools.update(body.get("workloadIdentityConfig", {}).values())
        self._store.lock.release()  # a control plane takes seconds to start, and other requests go on meanwhile
        try:
            running, endpoint = self._clusters.create_cluster(body)
        finally:
            self._store.lock.acquire()
        self.running[id_] = running
        body["controlPlaneEndpointsConfig"]["dnsEndpointConfig"]["endpoint"], body["status"] = endpoint, "RUNNING"
        if not body["autopilot"].get("enabled"):
            pool = {
                "name": DEFAULT_POOL,
                "config": body.get("nodeConfig", {}),
                "initialNodeCount": body.get("initialNodeCount"),
            }
            self._pools.add(id_, pool)
        return finished(self._store)

    def _completed(self, request: Request) -> Object:
        """Returns a new cluster as GKE would store it."""
        project, location = request.project, request.step("locations")
        body = merged(merged({}, gke_defaults.CLUSTER), request.body["cluster"])
        network = path_of(body.get("network", "default"), f"projects/{project}/global/networks")
        subnets = f"projects/{project}/regions/{region_of(location)}/subnetworks"
        subnet = path_of(body.get("subnetwork", "default"), subnets)
        known = {each["rangeName"] for each in self._store.get(subnet).get("secondaryIpRanges", [])}
        for key in ("clusterSecondaryRangeName", "servicesSecondaryRangeName"):
            if (name := body["ipAllocationPolicy"].get(key)) and name not in known:
                raise Refusal(400, f'Secondary range "{name}" does not exist in subnetwork "{subnet}".')
        if body["autopilot"].get("enabled"):
            pool = f"{'.'.join(reversed(project.split(':')))}.svc.id.goog"
            body = merged(body, gke_defaults.AUTOPILOT | {"workloadIdentityConfig": {"workloadPool": pool}})
        version = _version(body.get("initialClusterVersion"))
        zones = [location] if is_zone(location) else availability().regions.get(location, [])[:3]
        return merged(
            body,
            {
                "id": digest(request.path, body["name"], len(self._store.operations), length=64),
                "location": location,
                "zone": location,
                "locations": body.get("locations") or zones,
                "network": network.rpartition("/")[2],
                "subnetwork": subnet.rpartition("/")[2],
                "networkConfig": {"network": network, "subnetwork": subnet},
                "currentMasterVersion": version,
                "currentNodeVersion": version,
                "selfLink": f"https://container.googleapis.com/v1/{request.path}/{body['name']}",
                "status": "PROVISIONING",
            },
        )

    def _get(self, request: Request) -> Object:
        """As in GKE, the cluster's `nodeConfig` is that of its first pool, whichever that is by now."""
        body, pools = self._store.get(request.path), self._pools.of(request.path)
        return merged(
            body | {"nodeConfig": None}, {"nodePools": pools, "nodeConfig": pools[0]["config"] if pools else None}
        )

    def _update(self, request: Request) -> Object:
        update = dict(request.body["update"])
        if pool := update.pop("desiredNodePoolId", None):
            return self._pools.update_through_cluster(f"{request.path}/nodePools/{pool}", update)
        body = self._store.edit(request.path)
        if wanted := update.pop("desiredMasterVersion", None):
            body["currentMasterVersion"] = _upgraded(body["currentMasterVersion"], _version(wanted))
        for key, value in update.items():
            name = key.removeprefix("desired")
            for step in reversed(_ELSEWHERE.get(key, name[0].lower() + name[1:]).split(".")):
                value = {step: value}
            if key == "desiredAddonsConfig":  # each add-on that is named is replaced whole
                body["addonsConfig"] |= value["addonsConfig"]
            else:
                body |= merged(body, value)
        self._clusters.update_cluster(self.running[request.path], body)
        return finished(self._store)

    def _set_labels(self, request: Request) -> Object:
        self._store.edit(request.path)["resourceLabels"] = request.body.get("resourceLabels", {})
        return finished(self._store)

    def _set_maintenance(self, request: Request) -> Object:
        self._store.edit(request.path)["maintenancePolicy"] = request.body.get("maintenancePolicy") or {}
        return finished(self._store)

    def _delete(self, request: Request) -> Object:
        if self._store.get(request.path)["status"] != "RUNNING":
            raise Refusal(400, "Cluster is running incompatible operation.", "failedPrecondition")
        self._store.remove(
            request.path, [f"{request.path}/nodePools/{each['name']}" for each in self._pools.of(request.path)]
        )
        running = self.running.pop(request.path)
        self._store.lock.release()  # its driver may be waiting to make or delete a disk
        try:
            self._clusters.delete_cluster(running)
        finally:
            self._store.lock.acquire()
        return finished(self._store)


def _version(asked: str | None) -> str:
    """Returns the full version that a prefix such as `1.35` stands for."""
    if not asked or not asked[0].isdigit() or f"{gke_defaults.VERSION}.".startswith((f"{asked}.", f"{asked}-")):
        return gke_defaults.VERSION
    return asked if "-gke." in asked else f"{asked}{'.1' * (asked.count('.') < 2)}-gke.1000000"


def _upgraded(old: str, new: str) -> str:
    if Version(new.partition("-")[0]).minor > Version(old.partition("-")[0]).minor + 1:
        raise Refusal(
            400, f'Master cannot be upgraded to "{new}": cannot upgrade more than one minor version at a time.'
        )
    return new
