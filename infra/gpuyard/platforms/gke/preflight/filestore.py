"""Filestore's quotas, in GiB a region. Only the Cloud Quotas API knows them by these names."""

from gpuyard.platforms.gke.client.rest import GoogleRest
from gpuyard.stack.model.google_paths import step_of
from gpuyard.stack.model.hardware import region_of

_HDD, _SSD = "StandardStorageGbPerRegion", "PremiumStorageGbPerRegion"
_LARGE_ZONAL, _OTHER = "HighScaleSSDStorageGibPerRegion", "EnterpriseStorageGibPerRegion"
QUOTAS = (_HDD, _SSD, _LARGE_ZONAL, _OTHER)
_TIB = 1024


def draw(tier: str, gib: int) -> tuple[str, int]:
    """Returns the quota of a share, and how much of it the share takes. The tier may be in the API's spelling."""
    tier = tier.lower().replace("_", "-")
    if tier in ("basic-hdd", "standard"):
        return _HDD, max(gib, _TIB)
    if tier in ("basic-ssd", "premium"):
        return _SSD, gib
    return _LARGE_ZONAL if tier == "high-scale-ssd" or (tier == "zonal" and gib >= 10 * _TIB) else _OTHER, gib


def limit(google: GoogleRest, quota: str, region: str) -> int | None:
    path = f"projects/{google.project}/locations/global/services/file.googleapis.com/quotaInfos/{quota}"
    entries = google.call("GET", "cloudquotas", path).get("dimensionsInfos", [])
    own = [each for each in entries if each.get("dimensions", {}).get("region") == region]
    found = own or [each for each in entries if region in each.get("applicableLocations", [])]
    return int(found[0].get("details", {}).get("value", 0)) if found else None


def shares(google: GoogleRest, quota: str, region: str) -> dict[str, int]:
    """Returns how much of a quota each of the project's shares takes. There are none while the API is off."""
    found = {}
    for each in google.items("file", f"projects/{google.project}/locations/-/instances", "instances"):
        gib = sum(int(share.get("capacityGb", 0)) for share in each.get("fileShares", []))
        metric, amount = draw(each.get("tier", ""), gib)
        if metric == quota and region_of(step_of(each["name"], "locations")) == region:
            found[step_of(each["name"], "instances")] = amount
    return found
