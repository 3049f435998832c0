"""Compares what a stack asks of its storage with the storage that exists, be that in its state or kept."""

import re
from collections.abc import Iterator

from gpuyard.base.keys import as_yaml
from gpuyard.base.units import GIB, size
from gpuyard.plan.guards.notice import Notice, refusal
from gpuyard.platforms.gke.catalog.filesystems import TIERS
from gpuyard.stack.model.assets import FILE_SYSTEMS, Asset
from gpuyard.stack.model.names import OWNER_LABEL
from gpuyard.stack.model.plan import ClusterPlan, Draft, RegistryPlan, VolumePlan
from gpuyard.stack.model.retention import Storage, stored_data
from gpuyard.stack.model.state import StackState
from gpuyard.stack.resolve.google_patch import fixed_changes, patch_of

_SHRINKS = ("zonal", "regional")
"""The tiers that can also shrink. Neither can leave the range of sizes that it was made in."""
_NEVER_REPORTED = ("tags", "initialReplication")
"""Google takes these at creation and does not tell them, so a share that was taken back seems to lack them."""
_COPY = "To move the data, add a second volume with the new keys, run pulumi up, and copy it there with gpuyard cp."


def edit_notices(volume: VolumePlan, asset: Asset) -> Iterator[Notice]:
    """Refuses each key that the storage cannot take, and says so where it stays in another place."""
    spec = volume.spec

    def fixed(key: str, value: str, why: str) -> Notice:
        return refusal(f"The {asset.kind} {asset.name} {why}. Set volumes.{volume.key}.{key} to {value}. {_COPY}")

    if asset.tier and asset.tier != volume.tier:
        yield fixed("tier", asset.tier, f"has the tier {asset.tier}, which cannot change")
    elif asset.size and (why := _why_not_resized(asset, asset.size, volume.size)):
        yield fixed("size", size(asset.size), f"has {size(asset.size)}, and cannot {why} to {size(volume.size)}")
    if spec.ip_range and asset.ip_range and asset.ip_range != spec.ip_range:
        yield fixed("ipRange", asset.ip_range, f"has the addresses {asset.ip_range}, which cannot change")
    if asset.kind == "claim" or asset.location in ("", volume.location):
        return
    if spec.zone:
        yield fixed("zone", f"{asset.location}, or remove it", f"is in {asset.location}, and cannot move")
    elif asset.tier in ("", volume.tier):
        yield Notice(
            f"The {asset.kind} {asset.name} stays in {asset.location}, and is used there. "
            f"Google bills for traffic to it from another {'zone' if asset.kind in FILE_SYSTEMS else 'region'}."
        )


def patch_notices(volume: VolumePlan, state: StackState) -> Iterator[Notice]:
    """Refuses each field of a volume's `patch` that only new storage could take."""
    kind = volume.spec.kind
    for each in state.resources if volume.spec.patch and kind != "claim" else ():
        if each.is_built_in and (stored := stored_data(each)) and stored.storage == Storage(kind, volume.name):
            for path, old, _ in fixed_changes(kind, patch_of(kind, volume.spec.patch), each.inputs, each.outputs):
                if old or not path.startswith(_NEVER_REPORTED):
                    key = f"volumes.{volume.key}.patch.{path}"
                    undo = f"Remove {key}" if old is None else f"Set {key} to {as_yaml(old)}"
                    yield refusal(f"The {kind} {volume.name} cannot change its {path}. {undo}. {_COPY}")


def network_notices(volume: VolumePlan, asset: Asset, network: str, stack: str) -> Iterator[Notice]:
    """Refuses a file system that the cluster could not reach. `network` is the name of the cluster's."""
    if asset.network and asset.network != network:
        yield refusal(
            f"The {asset.kind} {asset.name} is on the network {asset.network}, and cannot be reached from {network}. "
            f"To use it, put cluster.network back as it was. {_start_empty(f'volumes.{volume.key}', stack)}"
        )


def elsewhere(
    entry: VolumePlan | RegistryPlan, asset: Asset, stack: str, *, kept: bool = True, own_cluster: bool = False
) -> Notice:
    """Refuses to make an empty twin of a repository in another region, or of a claim in another namespace."""
    key, other = "cluster.location", _start_empty(f"registries.{entry.key}", stack)
    if isinstance(entry, VolumePlan):
        in_team = entry.team_namespace or re.search(r"-[0-9a-f]{6}-", asset.location)
        key = "the `teams` section" if in_team else "cluster.namespace"
        other = _start_empty(f"volumes.{entry.key}", stack)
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
    return asset.kind == volume.spec.kind == "claim" and asset.name in names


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


def _start_empty(path: str, stack: str) -> str:
    return f"To start with an empty one, give {path} another `name`; gpuyard kept -s {stack} then lists the old one."


def _why_not_resized(asset: Asset, now: int, wanted: int) -> str | None:
    if wanted < now and asset.tier not in _SHRINKS:
        return "shrink"
    ranges = TIERS.get(asset.kind, {}).get(asset.tier, ())
    if len({sum(each.smallest * GIB <= count for each in ranges[1:]) for count in (now, wanted)}) > 1:
        return "leave its range of sizes to go"
    return None
