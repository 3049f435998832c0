"""Compares what a stack asks of its storage with the storage that exists, be that in its state or kept."""

import re
from collections.abc import Iterator

from gpuyard.base.units import size
from gpuyard.stack.model.assets import Asset
from gpuyard.stack.model.names import OWNER_LABEL
from gpuyard.stack.model.notices import COPY_IT, Notice, refusal, start_empty
from gpuyard.stack.model.plan import ClusterPlan, Draft, RegistryPlan, VolumePlan


def edit_notices(volume: VolumePlan, asset: Asset) -> Iterator[Notice]:
    """Refuses each key that the storage cannot take, and says so where it stays in another place."""
    spec = volume.spec

    def fixed(key: str, value: str, why: str) -> Notice:
        return refusal(f"The {asset.kind} {asset.name} {why}. Set volumes.{volume.key}.{key} to {value}. {COPY_IT}")

    if asset.tier and asset.tier != volume.tier:
        yield fixed("tier", asset.tier, f"has the tier {asset.tier}, which cannot change")
    elif asset.size and (why := _why_not_resized(volume, asset.size)):
        yield fixed("size", size(asset.size), f"has {size(asset.size)}, and cannot {why} to {size(volume.size)}")
    if spec.ip_range and asset.ip_range and asset.ip_range != spec.ip_range:
        yield fixed("ipRange", asset.ip_range, f"has the addresses {asset.ip_range}, which cannot change")
    if asset.traits.in_cluster or asset.location in ("", volume.location):
        return
    if spec.zone:
        yield fixed("zone", f"{asset.location}, or remove it", f"is in {asset.location}, and cannot move")
    elif asset.tier in ("", volume.tier):
        yield Notice(
            f"The {asset.kind} {asset.name} stays in {asset.location}, and is used there. "
            f"Google bills for traffic to it from another {'zone' if asset.traits.file_server else 'region'}."
        )


def elsewhere(
    entry: VolumePlan | RegistryPlan, asset: Asset, stack: str, *, kept: bool = True, own_cluster: bool = False
) -> Notice:
    """Refuses to make an empty twin of a repository in another region, or of a claim in another namespace."""
    key, other = "cluster.location", start_empty(f"registries.{entry.key}", stack)
    if isinstance(entry, VolumePlan):
        in_team = entry.team_namespace or re.search(r"-[0-9a-f]{6}-", asset.location)
        key = "the `teams` section" if in_team else "cluster.namespace"
        other = start_empty(f"volumes.{entry.key}", stack)
        if own_cluster:
            first = "" if kept else "run pulumi up with `onDestroy: keep` before this edit, then "
            other = f"To move it with its data, {first}run gpuyard down -s {stack}, then pulumi up."
        if own_cluster or not kept:
            start = f"To start with an empty one, run pulumi up with `delete: true` on volumes.{entry.key} first."
            other = f"{other} {start}" if own_cluster else start
    return refusal(
        f"The {asset.kind} {asset.name} is in {asset.location}, and cannot move. "
        f"To use it, put {key} back as it was. {other}"
    )


def is_claim_of(volume: VolumePlan, cluster: ClusterPlan, asset: Asset) -> bool:
    """Tells whether a claim is a volume's. Its derived name depends on whether the user named the namespace."""
    names = [volume.name] if volume.spec.name else [volume.key, f"{volume.key}-{cluster.names.tag}"]
    return asset.traits.in_cluster and volume.traits.in_cluster and asset.name in names


def is_storage_of(volume: VolumePlan, cluster: ClusterPlan, asset: Asset) -> bool:
    return (asset.kind, asset.name) == (volume.spec.kind, volume.name) or is_claim_of(volume, cluster, asset)


def deleted_by(plan: Draft, asset: Asset) -> VolumePlan | None:
    """Returns the volume whose `delete: true` is about this storage. None is, if another volume names it."""
    if any((each.spec.kind, each.name) == (asset.kind, asset.name) for each in plan.volumes.values()):
        return None
    return next((each for each in plan.deleted_volumes.values() if is_storage_of(each, plan.cluster, asset)), None)


def existing_would_delete(name: str) -> str:
    return (
        f"{name} was created with onDestroy: delete, so marking it `existing` would delete it. "
        "First run pulumi up with onDestroy: keep and without `existing`."
    )


def not_ours(name: str, cluster: ClusterPlan) -> str:
    return (
        f"{name} exists and is not this stack's: its {OWNER_LABEL} label is not {cluster.names.owner}. "
        "Nothing was changed. Choose another `name`, or use it without owning it (`existing: true`)."
    )


def taken_back_unchanged(name: str, still_kept: bool = False) -> Notice:
    return Notice(
        f"{name} is reused without your edit, since Pulumi before 3.174 cannot import and edit in one update. "
        f"Run pulumi up once more to apply the edit.{' Until then, a destroy keeps it.' if still_kept else ''}"
    )


def _why_not_resized(volume: VolumePlan, now: int) -> str | None:
    if volume.size < now and not volume.shrinks:
        return "shrink"
    if any((each <= now) != (each <= volume.size) for each in volume.size_breaks):
        return "leave its range of sizes to go"
    return None
