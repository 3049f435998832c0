"""The retention policy: what holds a user's data, and what outlives a destroy.

The stack file says what should be kept. An update writes that into the state, as Pulumi's `retainOnDelete`, and onto
the storage itself, as a label. Nothing outside this module interprets any of the three.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from gpuyard.stack.model import google_types
from gpuyard.stack.model.names import ON_DESTROY_LABEL, OWNER_LABEL, STATIC_CLASS, history_bucket
from gpuyard.stack.model.plan import ClusterPlan, Draft, VolumePlan
from gpuyard.stack.model.state import Resource
from gpuyard.stack.spec.policies import Registry
from gpuyard.stack.spec.volumes import Volume

DataKind = Literal["bucket", "filestore", "lustre", "repository", "claim"]
CLAIM = "kubernetes:core/v1:PersistentVolumeClaim"
CODE_ARCHIVES = "gpuyard:index:CodeArchives"
RUN_CODE_DAYS = 93
"""How long the large code of submitted runs is kept. An archive is used again only within its calendar month."""
KEPT_SELECTOR = f"{ON_DESTROY_LABEL}!=delete"
"""Selects the claims that must survive: a stack's kept ones, and any that someone else made."""
DISK_LABEL = "gpuyard-volume"
"""On the disk of a kept claim. The owner's label is not enough, since GKE may copy a cluster's to any of its disks."""
_KINDS: dict[str, DataKind] = {
    google_types.BUCKET: "bucket",
    google_types.FILESTORE: "filestore",
    google_types.LUSTRE: "lustre",
    google_types.REPOSITORY: "repository",
    CLAIM: "claim",
}


@dataclass(frozen=True)
class Storage:
    """A place that holds data. Two kinds of storage may have the same name."""

    kind: DataKind
    name: str

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"


@dataclass(frozen=True)
class Declared:
    """What a stack file says about one place."""

    key: str
    kept: bool
    volume: VolumePlan | None = None

    @property
    def existing(self) -> bool:
        return bool(self.volume and self.volume.spec.existing)


@dataclass(frozen=True)
class Stored:
    """What a state says about one place."""

    storage: Storage
    kept: bool
    locked: bool = False
    """A bucket that is not kept, and that Pulumi cannot empty: it was taken back, and no update has finished since."""


def keeps_volume(spec: Volume) -> bool:
    return spec.existing or not (spec.delete or spec.on_destroy == "delete")


def keeps_registry(spec: Registry) -> bool:
    return spec.on_destroy == "keep"


def keeps_network(volumes: Iterable[VolumePlan]) -> bool:
    """Tells whether the stack's own network must stay, because a kept file system is attached to it."""
    return any(each.keep and not each.spec.existing and each.traits.file_server for each in volumes)


def keeps_namespace(plan: Draft) -> bool:
    """Tells whether the plan alone makes the namespace stay. One that the user named may hold other people's work."""
    own = (each for each in plan.volumes.values() if each.traits.in_cluster and not each.spec.existing)
    kept_claim = any(each.keep and each.namespace_in(plan.cluster) == plan.cluster.namespace for each in own)
    return not plan.cluster.owned and (bool(plan.cluster.spec.namespace and not plan.cluster.team) or kept_claim)


def disk_labels(cluster: ClusterPlan) -> dict[str, str]:
    """Returns the labels by which a claim's disk is found once the stack's own cluster has gone."""
    return {OWNER_LABEL: cluster.names.owner, DISK_LABEL: "claim"}


def is_labelled_for_deletion(labels: Mapping[str, str]) -> bool:
    return labels.get(ON_DESTROY_LABEL) == "delete"


def history_of(plan: Draft) -> VolumePlan | None:
    """Returns the kept bucket in which a stack with teams and a cloud has its ledger and its saved logs."""
    if not (plan.teams and plan.cluster.has_cloud):
        return None
    name, spec = history_bucket(plan.cluster.names.prefix), Volume.model_validate({"kind": "bucket"})
    return VolumePlan("gpuyard-history", spec, name, "", keep=True, location=plan.cluster.region, soft_delete=0)


def declared_data(plan: Draft) -> dict[Storage, Declared]:
    """Returns the places that a stack file names."""
    found = {
        Storage("repository", each.name): Declared(f"registries.{key}", keeps_registry(each.spec))
        for key, each in plan.registries.items()
    }
    for key, volume in (plan.deleted_volumes | plan.volumes).items():
        found[Storage(volume.spec.kind, volume.name)] = Declared(f"volumes.{key}", volume.keep, volume)
    if history := history_of(plan):
        found[Storage(history.spec.kind, history.name)] = Declared("teams", True, history)
    return found


def stored_data(resource: Resource) -> Stored | None:
    """Returns the data that a resource holds, or None if it holds none.

    A claim that only points at other storage holds none, nor does the bucket of code, which has only copies.
    """
    kind = _KINDS.get(resource.token)
    spec = resource.inputs.get("spec") or resource.outputs.get("spec") or {}
    if not kind or resource.external or spec.get("storageClassName") == STATIC_CLASS or CODE_ARCHIVES in resource.types:
        return None
    locked = resource.is_built_in and not resource.retained and resource.outputs.get("forceDestroy") is False
    return Stored(Storage(kind, resource.physical_name), resource.retained, locked)
