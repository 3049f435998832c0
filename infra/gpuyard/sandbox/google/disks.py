"""Compute Engine's disks, and the driver that makes one for each claim on GKE. A disk outlives its cluster."""

import json
from collections.abc import Callable
from contextlib import suppress

from gpuyard.base.units import GIB
from gpuyard.clients.kube import Kube, KubeError, Object, name_of
from gpuyard.platforms.gke.catalog.disks import BALANCED, DISK_CLASSES, DYNAMIC, DYNAMIC_CLASS
from gpuyard.sandbox.claims import provision_claims
from gpuyard.sandbox.google.store import Refusal, Request, Routes, Store
from gpuyard.stack.model import google_types as types
from gpuyard.stack.model.assets import Asset
from gpuyard.stack.model.names import digest

_ROOT = "https://www.googleapis.com/compute/v1/"
_DRIVER = "pd.csi.storage.gke.io"


class Disks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.routes: Routes = {
            "compute.zoneOperations.get": store.operation,
            "compute.disks.aggregatedList": self._list,
            "compute.disks.get": lambda request: store.get(request.path),
            "compute.disks.setLabels": self._set_labels,
            "compute.disks.delete": self._delete,
        }

    def drive(self, kube: Kube, project: str, zone: Callable[[str], str]) -> None:
        """Takes one step as a cluster's driver: makes the disks of new claims, and deletes those of deleted ones.

        `zone` gives the zone for a claim's name.
        """
        provision_claims(kube, lambda claim: self._make(kube, claim, project, zone(name_of(claim))))
        self.reclaim(kube)

    def reclaim(self, kube: Kube) -> None:
        """Deletes the disk of each claim that has gone, and its volume."""
        volumes = [each for each in kube.list("persistentvolumes") if name_of(each).startswith("pvc-")]
        claims = {None, *(each["metadata"]["uid"] for each in kube.list("persistentvolumeclaims") if volumes)}
        for volume in volumes:
            spec = volume["spec"]
            if spec.get("claimRef", {}).get("uid") not in claims and spec["persistentVolumeReclaimPolicy"] == "Delete":
                with self._store.lock, suppress(Refusal):
                    self._store.remove(spec["csi"]["volumeHandle"])
                with suppress(KubeError):
                    kube.delete("persistentvolumes", volume)

    def _make(self, kube: Kube, claim: Object, project: str, zone: str) -> Object:
        metadata, class_name = claim["metadata"], claim["spec"].get("storageClassName")
        classes = kube.call("GET", "/apis/storage.k8s.io/v1/storageclasses")["items"]
        found: Object = next((each for each in classes if name_of(each) == class_name), {})
        if found.get("provisioner") != _DRIVER and class_name not in (*DISK_CLASSES, DYNAMIC_CLASS):
            return {"csi": {"driver": "sandbox", "volumeHandle": "none"}}
        parameters, name = found.get("parameters", {}), f"pvc-{metadata['uid']}"
        kind = parameters.get("type", DISK_CLASSES.get(class_name, BALANCED))
        tags = {"pv/name": name, "pvc/name": metadata["name"], "pvc/namespace": metadata["namespace"]}
        place = f"projects/{project}/zones/{zone}"
        body = {
            "name": name,
            "description": json.dumps({f"kubernetes.io/created-for/{key}": value for key, value in tags.items()}),
            "labels": dict(each.split("=") for each in parameters.get("labels", "").split(",") if each),
            "labelFingerprint": "AAAA",
            "sizeGb": str(-(-(Asset.from_claim(claim).size or GIB) // GIB)),
            "type": f"{_ROOT}{place}/diskTypes/{BALANCED if kind == DYNAMIC else kind}",
            "zone": _ROOT + place,
        }
        if key := parameters.get("disk-encryption-kms-key"):
            body["diskEncryptionKey"] = {"kmsKeyName": f"{key}/cryptoKeyVersions/1"}
        with self._store.lock, suppress(Refusal):  # an earlier step may have made it
            self._store.add(f"{place}/disks/{name}", types.DISK, body)
        source = {"driver": _DRIVER, "volumeHandle": f"{place}/disks/{name}"}
        return {"csi": source, "persistentVolumeReclaimPolicy": found.get("reclaimPolicy", "Delete")}

    def _list(self, request: Request) -> Object:
        places: Object = {}
        for disk in self._store.under(f"projects/{request.project}/zones/-/disks", types.DISK):
            places.setdefault(f"zones/{disk['zone'].rpartition('/')[2]}", {"disks": []})["disks"].append(disk)
        return {"items": places}

    def _set_labels(self, request: Request) -> Object:
        disk = self._store.edit(id_ := request.path.removesuffix("/setLabels"))
        if request.body.get("labelFingerprint") != disk["labelFingerprint"]:
            raise Refusal(412, "Labels fingerprint either invalid or resource labels have changed", "conditionNotMet")
        disk |= {"labels": request.body["labels"], "labelFingerprint": digest(request.body["labels"], length=8)}
        return self._done(id_)

    def _delete(self, request: Request) -> Object:
        self._store.remove(request.path)
        return self._done(request.path)

    def _done(self, id_: str) -> Object:
        name = f"operation-{len(self._store.operations)}"
        return self._store.remember({"name": name, "status": "DONE", "targetLink": _ROOT + id_})
