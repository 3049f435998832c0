"""Resolves buckets and file systems: their places, sizes and mount options."""

import re
from dataclasses import replace

from gpuyard.base.units import GIB
from gpuyard.platforms.gke.catalog.filesystems import TIERS
from gpuyard.platforms.gke.patch import patch_of, value_at
from gpuyard.stack.model.names import digest
from gpuyard.stack.model.plan import Draft, VolumePlan
from gpuyard.stack.spec.volumes import Volume

RANGES = {"nodes": "10.0.0.0/20", "services": "10.1.0.0/20", "lustre": "10.3.0.0/20", "pods": "10.64.0.0/12"}
"""The addresses of a stack's own network. Filestore shares take blocks of 10.2.0.0/16."""

_WEEK = 7 * 86400
# Ownership is fixed when a bucket is mounted. Open modes let any image's user write; IAM still decides who may.
_BUCKET_OPTIONS = ("implicit-dirs", "file-mode=777", "dir-mode=777")
_PROFILES = {
    "training": (
        "metadata-cache:ttl-secs:-1",
        "metadata-cache:stat-cache-max-size-mb:-1",
        "metadata-cache:type-cache-max-size-mb:-1",
        "file-system:kernel-list-cache-ttl-secs:-1",
    ),
    "checkpoints": ("write:enable-streaming-writes:true", "metadata-cache:negative-ttl-secs:0", "read_ahead_kb=1024"),
}
_SETS_THE_TIME = re.compile(r"-*(metadata-cache[-:]ttl-secs|(stat|type)-cache-ttl|profile)[=:].*")
_CACHES_FOR_EVER = re.compile(r"a2-(megagpu-16g|ultragpu-8g)|a3-\w+-8g.*|a4x?-.*")


def resolve_volume(volume: VolumePlan, plan: Draft) -> VolumePlan:
    key, spec, cluster = volume.key, volume.spec, plan.cluster
    if spec.kind == "bucket":
        # New buckets have a hierarchical namespace, which renames folders by itself.
        flat = ("rename-dir-limit=200000",) if spec.existing else ()
        options = merge_options(*_BUCKET_OPTIONS, *flat, *_PROFILES.get(spec.profile or "", ()), *spec.mount_options)
        options += () if spec.delete else _expiry(spec, options, plan)
        return replace(volume, location=cluster.region, mount_options=options, soft_delete=_soft_delete(volume))
    tiers = TIERS[spec.kind]
    tier = spec.tier or next(iter(tiers))
    planned = spec.kind == "filestore" and not spec.existing and not cluster.spec.network and not cluster.borrowed
    block = f"10.2.{int(digest(key), 16) % 256}.0/{29 if tier.startswith('basic') else 24}"
    return replace(
        volume,
        location=spec.zone or (cluster.region if tier == "regional" else cluster.zone),
        tier=tier,
        size=spec.size or (tiers[tier][0].smallest * GIB if tier in tiers else 0),
        ip_range=spec.ip_range or (block if planned else None),
        shrinks=tier in ("zonal", "regional"),
        size_breaks=tuple(each.smallest * GIB for each in tiers.get(tier, ())[1:]),
    )


def patched_soft_delete(spec: Volume) -> int | None:
    seconds = value_at(patch_of("bucket", spec.patch), "softDeletePolicy.retentionDurationSeconds")
    return seconds if isinstance(seconds, int) else None


def _soft_delete(volume: VolumePlan) -> int | None:
    """Returns a new bucket's soft delete. It bills each overwritten byte, so only data that stays put gets it."""
    spec = volume.spec
    if spec.existing:
        return None
    if (patched := patched_soft_delete(spec)) is not None:
        return patched
    if spec.soft_delete is not None:
        return spec.soft_delete
    return _WEEK if volume.keep and (spec.read_only or spec.profile == "training") else 0


def mount_options(volume: VolumePlan, cache_gib: int) -> tuple[str, ...]:
    cache = (f"max-size-mb:{cache_gib * 1024}", "cache-file-for-range-read:true", "enable-parallel-downloads:true")
    return merge_options(*(f"file-cache:{option}" for option in cache if cache_gib), *volume.mount_options)


def option_name(option: str) -> str:
    """Returns a mount option's name:

    `uid` for `uid=1`, and `file-cache:max-size-mb` for `file-cache:max-size-mb:-1`.
    """
    return re.sub(r"=.*|:[^:]*$", "", option).lstrip("-")


def merge_options(*options: str) -> tuple[str, ...]:
    """Merges mount options. A later option replaces an earlier one of the same name."""
    return tuple({option_name(option): option for option in options}.values())


def _expiry(spec: Volume, options: tuple[str, ...], plan: Draft) -> tuple[str, ...]:
    """Returns the option for how long a mounted bucket remembers a file's size and version, unless one sets that.

    gcsfuse's default is 60 seconds, and for ever on Google's largest GPU machines. Meanwhile a rank would see the old
    checkpoint that another has replaced. So a bucket that pods write to remembers nothing.
    """
    written_to = spec.profile == "checkpoints" or not spec.read_only
    machines = (pool.machine_type or "" for pool in plan.pools.values())
    for_ever = plan.config.scope or any(map(_CACHES_FOR_EVER.fullmatch, machines))  # a typed volume precedes its pools
    if not (written_to or for_ever) or any(map(_SETS_THE_TIME.fullmatch, options)):
        return ()
    return (f"metadata-cache:ttl-secs:{0 if written_to else 60}",)
