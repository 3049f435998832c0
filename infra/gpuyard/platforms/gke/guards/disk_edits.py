"""Compares a claim with the disk that an earlier destroy kept for it."""

from collections.abc import Iterator, Sequence

from gpuyard.base.text import listing
from gpuyard.base.units import GIB, size
from gpuyard.platforms.gke.catalog.disks import DISK_CLASSES, attaches
from gpuyard.platforms.gke.claims import own_class, serves_as
from gpuyard.platforms.gke.guards.key_edits import key_notices
from gpuyard.stack.model.assets import Asset
from gpuyard.stack.model.hardware import region_of
from gpuyard.stack.model.notices import Notice, refusal
from gpuyard.stack.model.plan import Draft, VolumePlan
from gpuyard.stack.resolve.pods import users_of


def disk_notices(plan: Draft, volume: VolumePlan, disks: Sequence[Asset]) -> Iterator[Notice]:
    """Refuses to take back a disk that the claim's pods could not mount, or that its keys do not describe."""
    path, stack = f"volumes.{volume.key}", plan.config.address
    if len(disks) > 1:
        yield refusal(
            f"The claim {volume.name} has several kept disks: {listing((each.disk for each in disks), 'and')}. "
            f"Delete all but one with gpuyard kept -s {stack} --delete DISK, or give {path} another `name`."
        )
        return
    for disk in disks:
        for problem in _problems(plan, volume, disk):
            yield refusal(
                f"The kept disk of the claim {volume.name} {problem}. "
                f"To start with an empty one, give {path} another `name`; gpuyard kept -s {stack} lists the old one."
            )
        if disk.size and disk.size < volume.size:
            yield Notice(f"The claim {volume.name} comes back with {size(disk.size)}. The next pulumi up grows it.")
        yield from key_notices(disk, plan.cluster)


def _problems(plan: Draft, volume: VolumePlan, disk: Asset) -> Iterator[str]:
    cluster, path, written = plan.cluster, f"volumes.{volume.key}", volume.spec.storage_class
    if disk.size and disk.size - GIB >= volume.size:  # a disk has whole GiB
        yield f"has {size(disk.size)}, and cannot shrink. Set {path}.size to {size(disk.size)}"
    if written and not serves_as(cluster, own_class(cluster, disk.tier), written):
        name = next((name for name, kind in DISK_CLASSES.items() if kind == disk.tier), None)
        yield f"is a {disk.tier} disk. " + (
            f"Set {path}.storageClass to {name}" if name else f"Remove {path}.storageClass"
        )
    if region_of(disk.location) != cluster.region:
        yield f"is in {disk.location}, and cannot move. To use it, put cluster.location back as it was"
        return
    for pool in {pod.pool.key: pod.pool for _, pod in users_of(plan, volume)}.values():
        placed = pool.zones and (cluster.kind == "standard" or pool.gpus or pool.spec.zones)
        if placed and disk.location not in pool.zones:
            key = "cluster.location" if pool.built_in else f"pools.{pool.key}.zones"
            yield f"is in {disk.location}, and the pool {pool.key} is not. To use it, set {key} to {disk.location}"
        if not attaches(pool.machine, disk.tier):
            yield f"is a {disk.tier} disk, which {pool.machine_type} cannot attach. To use it, choose another machine"
