"""What a stack asks of the policies on locations and services."""

import re
from collections.abc import Iterator
from functools import partial

from gpuyard.base.keys import KeyPath
from gpuyard.platforms.gke.agents import STORAGE_APIS
from gpuyard.platforms.gke.catalog.zones import is_zone
from gpuyard.platforms.gke.preflight.policies.demand import Answer, Demand, exactly
from gpuyard.stack.model.hardware import region_of
from gpuyard.stack.model.plan import Draft

LOCATIONS = "gcp.resourceLocations"
_CONTINENTS = {
    "us": ("us",),
    "europe": ("europe",),
    "northamerica": ("northamerica", "us"),
    "southamerica": ("southamerica",),
    "australia": ("australia",),
    "africa": ("africa",),
    "asia": ("asia",),
    "me": ("me",),
}
"""How the names of the regions in each of these groups begin."""
_OUTSIDE_THE_EU = ("europe-west2", "europe-west6")


def demands(plan: Draft) -> Iterator[Demand]:
    cluster = plan.cluster
    at, fix = ("cluster", "location"), "choose a location that it allows"
    regional = cluster.owned or any(api in ("storage", "artifactregistry") for api, _ in stores(plan))
    home = cluster.region if regional and not is_zone(cluster.location) else cluster.location
    yield Demand(LOCATIONS, at, f"resources in {home}", fix, covers=partial(_includes, home))
    zones = [((*pool.path, "zones"), zone) for pool in plan.own_pools() for zone in pool.zones]
    zones += [(("volumes", v.key, "zone"), v.location) for v in plan.volumes.values() if v.tier and not v.spec.existing]
    for path, zone in zones:
        yield Demand(LOCATIONS, path, f"resources in {zone}", fix, covers=partial(_includes, zone))
    for api, path in [("compute", ("cluster",)), ("container", ("cluster",)), *stores(plan, existing=True)]:
        service = f"{api}.googleapis.com"
        fix = "ask an administrator to allow it" + ", or do without this" * (path != ("cluster",))
        # The constraint holds only for the services that support it, and Lustre may not.
        yield Demand(
            "gcp.restrictServiceUsage", path, f"using {service}", fix, covers=exactly(service), sure=api != "lustre"
        )


def stores(plan: Draft, existing: bool = False) -> Iterator[tuple[str, KeyPath]]:
    """Yields the API and the key of each bucket, file system and repository that the stack makes, or also uses."""
    for key, volume in plan.volumes.items():
        if volume.spec.kind != "claim" and (existing or not volume.spec.existing):
            yield STORAGE_APIS[volume.spec.kind], ("volumes", key)
    for workload in plan.workloads.values():
        if workload.code_store and workload.code_store.bucket:
            yield "storage", (*workload.path, "code")
    for key, registry in plan.registries.items():
        if registry.spec.kind == "artifact-registry":
            yield "artifactregistry", ("registries", key)


def _includes(location: str, entry: str) -> Answer:
    """Tells whether a region, a zone or one of Google's groups of them includes a location."""
    name, region = entry.removeprefix("in:").lower(), region_of(location)
    group, continent = name.removesuffix("-locations"), region.partition("-")[0]
    if group in (location, region):
        return True
    if group == name or re.fullmatch(r"[a-z]+-[a-z]+\d+(-[a-z]+)?", group):
        return False
    if group == "eu":
        return continent == "europe" and region not in _OUTSIDE_THE_EU
    if group in _CONTINENTS and (group, continent) != ("asia", "me"):
        return continent in _CONTINENTS[group]
    # Such as a country. Without `in:`, Google has listed the group's members beside it.
    return None if entry.startswith("in:") else False
