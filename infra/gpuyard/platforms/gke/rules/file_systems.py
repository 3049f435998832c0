"""The size, place and addresses of a Filestore or Managed Lustre instance."""

from collections.abc import Iterator
from ipaddress import IPv4Network

from gpuyard.base.findings import Edit, Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import listing, nearest
from gpuyard.base.units import GIB, size
from gpuyard.platforms.gke.catalog.filesystems import SMALL_REGIONAL, TIERS, next_valid
from gpuyard.platforms.gke.catalog.zones import is_zone
from gpuyard.platforms.gke.rules.zones import LOCATION
from gpuyard.platforms.gke.volumes import RANGES
from gpuyard.stack.model.plan import ClusterPlan, Draft, VolumePlan
from gpuyard.stack.rules.storage import VOLUME_SIZE
from gpuyard.stack.spec.entries import BAD_VALUE, MISSING_KEY

RANGE = Rule("ip-range", "A Filestore range must be private, of its tier's size, and overlap no other.")

_PRIVATE = tuple(map(IPv4Network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")))


def check(plan: Draft) -> Iterator[Finding]:
    for key, volume in plan.volumes.items():
        if volume.spec.kind in TIERS:
            yield from _place(plan, ("volumes", key), volume)
            yield from _needs(plan.cluster, ("volumes", key), volume)
            if not volume.spec.existing:
                yield from _size(("volumes", key), volume)
    yield from _ranges(plan)


def _needs(cluster: ClusterPlan, path: KeyPath, volume: VolumePlan) -> Iterator[Finding]:
    spec, at = volume.spec, (*path, "onDestroy")
    if spec.existing and not cluster.spec.network and cluster.owned:
        message = f"an existing {spec.kind} is reachable only from its own network"
        yield MISSING_KEY.error(("cluster", "network"), message, "name that network and a subnet")
    elif not spec.existing and not spec.on_destroy:
        message = f"set onDestroy to keep or delete: a kept {spec.kind} of {size(volume.size)} bills every month"
        yield MISSING_KEY.error(at, message, "or delete", {at: "keep"})


def _place(plan: Draft, path: KeyPath, volume: VolumePlan) -> Iterator[Finding]:
    spec, at, cluster = volume.spec, (*path, "zone"), plan.cluster
    # A share that exists needs no tier, so its location may be either.
    if not spec.zone or (spec.existing and spec.kind == "filestore"):
        return
    if volume.tier == "regional" and is_zone(spec.zone):
        yield LOCATION.error(at, f"a regional share is in a region, and {spec.zone} is a zone", edit={at: None})
    elif volume.tier != "regional" and spec.zone == cluster.region:
        message = f"a {volume.tier} {spec.kind} is in one zone, and {spec.zone} is a region"
        yield LOCATION.error(at, message, "or another of its zones", {at: cluster.zone})


def _size(path: KeyPath, volume: VolumePlan) -> Iterator[Finding]:
    tiers, at, gib = TIERS[volume.spec.kind], (*path, "size"), -(-volume.size // GIB)
    if volume.tier not in tiers:
        at, meant = (*path, "tier"), nearest(volume.tier, tiers) or next(iter(tiers))
        yield BAD_VALUE.error(at, f"{volume.tier} is not one of {listing(tiers)}", edit={at: meant})
    elif volume.tier == "regional" and next_valid((SMALL_REGIONAL,), gib) * GIB == volume.size:
        message = "Google may refuse a regional share of less than 1Ti, since gpuyard sets no custom performance"
        yield VOLUME_SIZE.warning(at, message, edit={at: "1Ti"})
    elif (valid := next_valid(tiers[volume.tier], gib) * GIB) != volume.size:
        ranges = [f"{each.smallest}Gi to {each.largest}Gi in steps of {each.step}Gi" for each in tiers[volume.tier]]
        message = f"{volume.tier} comes in {listing(ranges)}, not {size(volume.size)}"
        yield VOLUME_SIZE.error(at, message, edit={at: size(valid)})


def _ranges(plan: Draft) -> Iterator[Finding]:
    """Checks the ranges that are addresses. What a range's name stands for is known only to Google."""
    own_network = plan.cluster.owned and not plan.cluster.spec.network
    taken = {name: IPv4Network(cidr) for name, cidr in RANGES.items() if own_network}
    wanted = {
        key: volume.ip_range
        for key, volume in plan.volumes.items()
        if volume.ip_range and "/" in volume.ip_range and not volume.spec.existing
    }
    used = {cidr.rsplit(".", 1)[0] for cidr in wanted.values()}
    for key, cidr in wanted.items():
        at, tier = ("volumes", key, "ipRange"), plan.volumes[key].tier
        lengths = (29,) if tier.startswith("basic") else (24, 26)
        # On another network any block may be taken, and with no range Google finds a free one.
        blocks = (f"10.2.{n}.0/{lengths[0]}" for n in range(256) if f"10.2.{n}" not in used)
        edit: Edit = {at: next(blocks, None) if own_network else None}
        try:
            network = IPv4Network(cidr)
        except ValueError as error:
            yield RANGE.error(at, str(error), edit=edit)
            continue
        if other := next((name for name, range_ in taken.items() if range_.overlaps(network)), None):
            yield RANGE.error(at, f"{network} overlaps {taken[other]}, which is for {other}", edit=edit)
        elif network.prefixlen not in lengths:
            message = f"a {tier} share takes a {listing(f'/{length}' for length in lengths)}, not {network}"
            yield RANGE.error(at, message, edit=edit)
        elif not any(network.subnet_of(each) for each in _PRIVATE):
            yield RANGE.error(at, f"a share's addresses must be within {listing(_PRIVATE)}", edit=edit)
        taken[f"volumes.{key}"] = network
