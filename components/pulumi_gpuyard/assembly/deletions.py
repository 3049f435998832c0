"""Finds the storage of a volume with `delete: true`, and how to delete it.

Pulumi deletes what is in the state and not kept. It only forgets what is kept, and knows nothing of what an earlier
destroy left. The program itself deletes those, and only if they carry the stack's label.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import pulumi

from gpuyard.plan.guards.storage_edits import deleted_by
from gpuyard.stack.model.assets import Asset, stored_assets
from gpuyard.stack.model.plan import Plan, VolumePlan
from gpuyard.stack.model.state import StackState
from pulumi_gpuyard.base.lookups import lookups
from pulumi_gpuyard.gcp.survey import Survey
from pulumi_gpuyard.kube.disks import free_disks
from pulumi_gpuyard.kube.existing import ExistingCluster
from pulumi_gpuyard.kube.own_cluster import own_kube


@dataclass(frozen=True)
class Deletion:
    volume: VolumePlan
    asset: Asset
    carry_out: Callable[[], None] | None = None
    """None if Pulumi does."""


def deletions(plan: Plan, state: StackState, parent: pulumi.Resource) -> Iterator[Deletion]:
    """Yields what the plan's `delete: true` keys delete. `state` is the part that holds the plan's storage."""
    unkept = [asset for asset, kept in stored_assets(state) if not kept]
    for volume in plan.deleted_volumes.values():
        if by_pulumi := [Deletion(volume, each) for each in unkept if deleted_by(plan, each) is volume]:
            yield from by_pulumi
        else:
            found = _left(plan, volume, parent)
            yield from (Deletion(volume, each, delete) for each, delete in found if deleted_by(plan, each) is volume)


def _left(plan: Plan, volume: VolumePlan, parent: pulumi.Resource) -> Iterator[tuple[Asset, Callable[[], None]]]:
    """Yields the stack's own storage of a volume's kind, each with what deletes it."""
    cluster, is_claim = plan.cluster, volume.traits.in_cluster
    if is_claim and (kube := lookups().existing_cluster(plan) or own_kube(cluster)):
        for claim in ExistingCluster(plan).claims():
            same = {"uid": claim["metadata"]["uid"]}
            yield Asset.from_claim(claim), partial(kube.delete, "persistentvolumeclaims", claim, preconditions=same)
    if cluster.owned if is_claim else cluster.has_cloud:
        survey = Survey.of(cluster, parent)
        for asset in free_disks(plan, volume, parent) if is_claim else survey.own(volume.spec.kind):
            yield asset, partial(survey.delete, asset)
