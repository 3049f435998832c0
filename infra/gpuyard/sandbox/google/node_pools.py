"""GKE's node pools. Each becomes a group of simulated nodes in its cluster."""

from gpuyard.clients.kube import Object
from gpuyard.sandbox.cluster import LocalCluster
from gpuyard.sandbox.google import gke_defaults
from gpuyard.sandbox.google.store import Refusal, Request, Routes, Store, merged, path_of
from gpuyard.sandbox.nodes import from_node_pool
from gpuyard.stack.model import google_types as types

DEFAULT_POOL = "default-pool"
"""The pool that a Standard cluster is made with. It gets no nodes here, since it is removed at once."""
_METHODS = "container.projects.locations.clusters.nodePools"
_OF_THE_POOL = {"locations": "locations", "upgradeSettings": "upgradeSettings", "nodeVersion": "version"}
_WRAPPED = ("labels", "taints", "tags", "resourceLabels")


class NodePools:
    def __init__(self, store: Store, running: dict[str, LocalCluster]) -> None:
        self._store, self._running = store, running
        self.routes: Routes = {
            f"{_METHODS}.create": lambda request: self.add(_cluster(request.path), request.body["nodePool"]),
            f"{_METHODS}.get": lambda request: store.get(request.path),
            f"{_METHODS}.list": self._list,
            f"{_METHODS}.update": self._update,
            f"{_METHODS}.setManagement": lambda request: self._set(
                request.path, {"management": request.body["management"]}
            ),
            f"{_METHODS}.setAutoscaling": lambda request: self._set(
                request.path, {"autoscaling": request.body["autoscaling"]}
            ),
            f"{_METHODS}.delete": self._delete,
        }

    def of(self, cluster: str) -> list[Object]:
        return self._store.under(f"{cluster}/nodePools", types.NODE_POOL)

    def add(self, cluster_id: str, given: Object) -> Object:
        cluster, id_ = self._store.get(cluster_id), f"{cluster_id}/nodePools/{given['name']}"
        if cluster["autopilot"].get("enabled"):
            raise Refusal(400, "Autopilot node pools cannot be accessed or modified.")
        inherited = {
            "locations": cluster["locations"],
            "version": cluster["currentMasterVersion"],
            "networkConfig": {
                "enablePrivateNodes": cluster["networkConfig"].get("defaultEnablePrivateNodes"),
                "podRange": cluster["ipAllocationPolicy"].get("clusterSecondaryRangeName"),
                "podIpv4CidrBlock": cluster["ipAllocationPolicy"]["clusterIpv4CidrBlock"],
                "subnetwork": cluster["networkConfig"]["subnetwork"],
            },
        }
        defaults = merged(gke_defaults.NODE_POOL, inherited)
        whole = {key: given[key] for key in ("management", "upgradeSettings") if given.get(key)}  # not merged by field
        pool = merged(defaults, given) | whole
        subnets = cluster["networkConfig"]["subnetwork"].rpartition("/")[0]  # in a Shared VPC, the host project's
        needs = [cluster_id]
        for link in pool["networkConfig"].get("additionalNodeNetworkConfigs", []):
            if not cluster["networkConfig"].get("enableMultiNetworking"):
                raise Refusal(400, "Additional node networks need a cluster with multi-networking enabled.")
            needs.append(path_of(link["subnetwork"], subnets))
        self._store.add(id_, types.NODE_POOL, pool, needs)
        return self._changed(id_)

    def update_through_cluster(self, id_: str, update: Object) -> Object:
        """Applies those changes to a pool that are sent as an update of its cluster."""
        if image := update.get("desiredImageType"):
            return self._set(id_, {"config": self._store.get(id_)["config"] | {"imageType": image}})
        return self._set(id_, {"autoscaling": update["desiredNodePoolAutoscaling"]})

    def _list(self, request: Request) -> Object:
        self._store.get(_cluster(request.path))
        return {"nodePools": self.of(_cluster(request.path))}

    def _update(self, request: Request) -> Object:
        old = self._store.get(request.path)
        changes, config = {}, dict(old["config"])
        for key, value in request.body.items():
            if key in _OF_THE_POOL:
                changes[_OF_THE_POOL[key]] = value
            elif key == "nodeNetworkConfig":
                changes["networkConfig"] = merged(old["networkConfig"], value)
            elif key in _WRAPPED:
                config[key] = next(iter(value.values()), None)
            elif key == "bootDisk":
                config = merged(config, {"diskType": value.get("diskType", config["diskType"])})
                config["diskSizeGb"] = int(value.get("sizeGb", config["diskSizeGb"]))
            elif key not in ("name", "nodePoolId"):
                config[key] = int(value) if key == "diskSizeGb" else value
        return self._set(request.path, changes | {"config": merged({}, config)})

    def _set(self, id_: str, fields: Object) -> Object:
        self._store.edit(id_).update(fields)
        return self._changed(id_)

    def _changed(self, id_: str) -> Object:
        pool, cluster = self._store.get(id_), _cluster(id_)
        beside_cpu_pool = any(not each["config"].get("accelerators") for each in self.of(cluster))
        pool["config"] = gke_defaults.complete_nodes(pool["config"], beside_cpu_pool)
        if pool["name"] != DEFAULT_POOL:
            self._running[cluster].autoscaler.groups[pool["name"]] = from_node_pool(pool)
        return finished(self._store)

    def _delete(self, request: Request) -> Object:
        pool = self._store.remove(request.path)
        self._running[_cluster(request.path)].autoscaler.groups.pop(pool["name"], None)
        return finished(self._store)


def finished(store: Store) -> Object:
    """Returns an operation of GKE's that is already done."""
    return store.remember({"name": f"operation-{len(store.operations)}", "status": "DONE"})


def region_of(location: str) -> str:
    return "-".join(location.split("-")[:2])


def _cluster(path: str) -> str:
    return path.partition("/nodePools")[0]
