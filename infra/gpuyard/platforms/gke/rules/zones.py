"""Locations must exist, and offer what is asked of them."""

from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import listing, nearest
from gpuyard.platforms.gke.catalog.prices import sold_in
from gpuyard.platforms.gke.catalog.zones import default_zones, is_zone, item_of
from gpuyard.platforms.gke.rules.hardware import UNKNOWN_MACHINE
from gpuyard.stack.model.hardware import region_of
from gpuyard.stack.model.plan import Draft, PoolPlan
from gpuyard.stack.spec.entries import MISSING_KEY

LOCATION = Rule("location", "A region or zone must exist.")
REGION = Rule("zone-region", "A pool or file system must be in the cluster's region.", fatal=True)
OFFERED = Rule("gpu-zone", "The machine must be offered in each of the pool's zones.")
DISPUTED = Rule("disputed-zone", "Only one of the catalog's two sources lists the machine in this zone.")
ONE_ZONE = Rule("one-zone", "Compact placement, a fast network and a reservation each need a single zone.")
# These two are reported by `check --live`, and declared here so that `checks.ignore` knows them offline too.
LIVE = Rule("live", "`check --live` must be able to ask Google.", fatal=True)
QUOTA = Rule(
    "quota", "With `--live`: the project's quota must cover each workload, and should cover every pool at `maxNodes`."
)

_REFRESH = "or, if Google has added it since, run gpuyard catalog refresh"


def check(plan: Draft) -> Iterator[Finding]:
    cluster, written = plan.cluster, plan.cluster.spec.location
    if not written:
        return
    regions = plan.availability.regions
    known = written in regions or written in regions.get(cluster.region, [])
    if not known:
        at: KeyPath = ("cluster", "location")
        choices = [*regions, *(zone for zones in regions.values() for zone in zones)]
        meant = cluster.region if cluster.region in regions else nearest(written, choices)
        zones = f"; {cluster.region} has {listing(regions[cluster.region], 'and')}" if cluster.region in regions else ""
        message = f"the catalog of {plan.availability.date} has no region or zone {written}{zones}"
        yield LOCATION.error(at, message, _REFRESH, {at: meant} if meant else None)
    for pool in plan.pools.values():
        refusals = list(_pool(plan, pool)) if known and pool.valid and (pool.machine or pool.zones) else []
        yield from refusals
        if not pool.zones and cluster.kind == "standard" and not _explained(plan, pool, refusals, known):
            yield MISSING_KEY.error((*pool.path, "zones"), "the catalog has no zone for this pool", "add them")
    for key, volume in plan.volumes.items():
        if known and volume.spec.zone and volume.spec.zone not in (cluster.region, *regions[cluster.region]):
            at = ("volumes", key, "zone")
            yield LOCATION.error(at, f"{volume.spec.zone} is not in {cluster.region}", edit={at: cluster.zone})


def _explained(plan: Draft, pool: PoolPlan, refusals: list[Finding], location_known: bool) -> bool:
    """Tells whether the user already hears why this pool has no zone, from a rule that they do not ignore."""
    causes = {each.rule for each in refusals}
    causes |= set() if location_known else {LOCATION.name}
    causes |= set() if pool.machine else {UNKNOWN_MACHINE.name}
    return not pool.valid or bool(causes - set(plan.spec.ignored))


def _pool(plan: Draft, pool: PoolPlan) -> Iterator[Finding]:
    region, at = plan.cluster.region, (*pool.path, "zones")
    item = item_of(pool.machine, pool.gpu.name) if pool.machine and pool.gpu else None
    offered = plan.availability.offered(item, region) if item else plan.availability.regions[region]
    best = [zone for zone in default_zones(item or "", region) if zone in offered] or offered
    single = pool.compact or pool.fast_network or "reservation" in pool.capacities
    edit = {at: best[:1] if single else best}
    what = f"{pool.machine_type} with {pool.gpu_type}" if pool.gpus else pool.machine_type
    if pool.machine and not pool.gpus and sold_in(pool.machine, region) is False:
        key = (*pool.path, "machineType")
        yield OFFERED.error(key, f"{what} is not offered in {region}", "choose another machine type")
    if not offered:
        yield _not_in_region(plan, pool, item or "", f"{what} is not offered in {region}")
    elif abroad := [zone for zone in pool.zones if region_of(zone) != region or not is_zone(zone)]:
        yield REGION.error(at, f"{listing(abroad, 'and')}: not a zone of the cluster's region, {region}", edit=edit)
    elif lacking := [zone for zone in pool.zones if zone not in offered]:
        message = f"{what} is not offered in {listing(lacking)}; in {region}, only in {listing(offered, 'and')}"
        yield OFFERED.error(at, f"{message} (catalog of {plan.availability.date})", _REFRESH, edit)
    elif not pool.zones:
        message = f"{what} has no default zone in {region}, but is listed in {listing(offered)}"
        yield OFFERED.error(at, message, edit=edit)
    elif len(pool.zones) > 1 and single and plan.cluster.kind == "standard":
        report = ONE_ZONE.error if pool.compact or pool.fast_network or not pool.spec.zones else ONE_ZONE.warning
        reason = "these nodes must share one zone" if pool.compact or pool.fast_network else "a reservation is zonal"
        message = f"{reason}, and the pool has {listing(pool.zones, 'and')}"
        yield report(at, message, "or another", {at: [pool.zones[0]]})
    elif doubtful := [zone for zone in pool.spec.zones if zone in plan.availability.disputed.get(item or "", [])]:
        message = f"the catalog's sources disagree on {what} in {listing(doubtful, 'and')}"
        yield DISPUTED.warning(at, message, "confirm it with gpuyard check --live")


def _not_in_region(plan: Draft, pool: PoolPlan, item: str, message: str) -> Finding:
    listed = plan.availability.offers.get(item) or plan.availability.offered(item)
    regions = sorted({region_of(zone) for zone in listed})
    near = [region for region in regions if region.split("-")[0] == plan.cluster.region.split("-")[0]] or regions
    edit: dict[KeyPath, object] = {}
    for region in near[:1]:
        edit["cluster", "location"] = region
        if pool.spec.zones or not default_zones(item, region):
            edit[*pool.path, "zones"] = plan.availability.offered(item, region)[:1]
    message += f"; it is in {listing(regions, 'and')} (catalog of {plan.availability.date})"
    return OFFERED.error((*pool.path, "zones" if pool.spec.zones else "gpu"), message, _REFRESH, edit)
