"""A project's quotas, as Google reports them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import Finding
from gpuyard.platforms.gke.client.rest import GoogleRest
from gpuyard.platforms.gke.preflight import filestore
from gpuyard.platforms.gke.rules.live import unread

ACCOUNTS = "ServiceAccountsPerProject"
LUSTRE = "LUSTRE_CAPACITY_GIB"
RESIZE_REQUESTS = "ACTIVE_RESIZE_REQUESTS"
_REGIONAL = {
    "HDB_TOTAL_GB": "hyperdisk_balanced_total_storage",
    "HDB_TOTAL_IOPS": "hyperdisk_balanced_total_provisioned_iops",
    RESIZE_REQUESTS: "active resize requests",
}
"""What Service Usage calls each: a metric, or its title."""
_PER_FAMILY = {
    "CPUS_PER_VM_FAMILY": "cpus_per_vm_family",
    "LOCAL_SSD_TOTAL_GB_PER_VM_FAMILY": "local_ssd_total_storage_per_vm_family",
}


@dataclass(frozen=True)
class Quota:
    limit: float
    usage: float = 0
    regional: bool = True


class Quotas:
    """A project's quotas in one region.

    Compute Engine reports the older quotas with their usage. Filestore's are in Cloud Quotas, and the rest in Service
    Usage, without it. `warnings` names the sources that could not be read.
    """

    def __init__(self, google: GoogleRest, region: str, project: str = "") -> None:
        self._google, self.region, self.project = google, region, project or google.project
        self.warnings: list[Finding] = []
        paths = {False: f"projects/{self.project}", True: f"projects/{self.project}/regions/{region}"}
        self._classic = {
            each["metric"]: Quota(_limit(each["limit"]), each.get("usage", 0), regional)
            for regional, path in paths.items()
            for each in google.call("GET", "compute", path).get("quotas", [])
        }
        self._services: dict[str, list[dict[str, Any]]] = {}

    def share_lists(self, other: "Quotas") -> None:
        """Reads Service Usage's long lists, which hold every region, only once for both."""
        self._services = other._services

    def get(self, metric: str) -> Quota | None:
        """Returns a quota, or None if Google does not tell it. One per family or zone is `METRIC:WHICH`."""
        kind, _, family = metric.partition(":")
        if known := self._classic.get(f"{family}_GPUS" if kind == "GPU_FAMILY" else metric):
            return known
        if metric == ACCOUNTS:
            return self._newer("quota/service-account-count", service="iam")
        if metric in _REGIONAL:
            return self._newer(_REGIONAL[metric], region=self.region)
        if kind == LUSTRE:
            return self._newer("capacity", service="lustre", region=self.region, zone=family)
        if metric in filestore.QUOTAS:
            return self._filestore(metric)
        if kind in _PER_FAMILY:
            return self._newer(_PER_FAMILY[kind], region=self.region, vm_family=family)
        if "NVIDIA" not in metric:
            return None
        if family:
            return self._newer("gpus_per_gpu_family", region=self.region, gpu_family=family)
        where = {"region": self.region, "gpu_family": metric.removeprefix("PREEMPTIBLE_").removesuffix("_GPUS")}
        return self._newer(metric.lower(), **where) or self._newer("preemptible_gpus_per_gpu_family", **where)

    def drawn_on(self, preemptible: str | None, standard: str | None, capacity: str) -> str | None:
        """Returns which of two quotas a capacity uses. With no preemptible quota, Spot uses the standard one too."""
        quota = self.get(preemptible) if preemptible and capacity != "on-demand" else None
        return preemptible if (quota and quota.limit) or not standard else standard

    def holders(self, metric: str) -> set[str] | None:
        """Returns the names of all that count against a quota, or None if they cannot be listed."""
        google = self._google
        try:
            if metric == "NETWORKS":
                networks = google.items("compute", f"projects/{self.project}/global/networks", "items", True)
                return {each["name"] for each in networks}
            if metric == ACCOUNTS:
                path = f"projects/{self.project}/serviceAccounts"
                emails = [each["email"] for each in google.items("iam", path, "accounts", True, pageSize="100")]
                # Not the default accounts, which Google makes under other domains.
                return {email.partition("@")[0] for email in emails if email.endswith(".iam.gserviceaccount.com")}
        except GpuyardError:
            pass  # the quota is then judged without knowing whose its usage is
        return None

    def _filestore(self, metric: str) -> Quota | None:
        try:
            limit = filestore.limit(self._google, metric, self.region)
        except GpuyardError as error:
            self.warnings.append(unread(f"Filestore's quota {metric}", error))
            return None
        return None if limit is None else Quota(_limit(limit))

    def shares(self, metric: str) -> dict[str, int] | None:
        """Returns the GiB that each Filestore share takes of a quota, or None if they cannot be listed."""
        try:
            return filestore.shares(self._google, metric, self.region)
        except GpuyardError as error:
            self.warnings.append(unread("how much of Filestore's quota is in use", error))
            return None

    def _newer(self, metric: str, service: str = "compute", **ours: str) -> Quota | None:
        regional = "region" in ours
        scope = "{zone}" if "zone" in ours else "{region}"
        buckets = [
            bucket
            for limit in self._limits(service, metric)
            if (scope in limit.get("unit", "")) == regional
            for bucket in limit.get("quotaBuckets", [])
            if bucket.get("dimensions", {}).items() <= ours.items()
        ]
        # They come from the least specific to the most.
        return Quota(_limit(int(buckets[-1].get("effectiveLimit", 0))), regional=regional) if buckets else None

    def _limits(self, service: str, metric: str) -> Iterator[dict[str, Any]]:
        google, host = self._google, f"{service}.googleapis.com"
        if host not in self._services:
            path = f"projects/{self.project}/services/{host}/consumerQuotaMetrics"
            try:
                self._services[host] = google.items("serviceusage", path, "metrics", True)
            except GpuyardError as error:
                self._services[host] = []
                self.warnings.append(unread(f"some quotas of {host}", error))
        for each in self._services[host]:
            if each["metric"] == f"{host}/{metric}" or each.get("displayName", "").lower() == metric:
                yield from each.get("consumerQuotaLimits", [])


def _limit(reported: float) -> float:
    return reported if reported >= 0 else math.inf
