"""Something that a stack makes and that may outlive it, whether Google, a cluster or a state tells of it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import ByteSize, TypeAdapter

from gpuyard.base.units import GIB
from gpuyard.stack.model.names import OWNER_LABEL
from gpuyard.stack.model.plan import ClusterPlan
from gpuyard.stack.model.retention import CLAIM, DataKind, stored_data
from gpuyard.stack.model.state import Properties, Resource, StackState
from gpuyard.stack.model.volume_kinds import VOLUME_KINDS, VolumeKind

AssetKind = DataKind | Literal["network", "range"]
FILE_SYSTEMS: tuple[DataKind, ...] = ("filestore", "lustre")
_TIER_ALIASES = {"standard": "basic-hdd", "premium": "basic-ssd"}


@dataclass(frozen=True)
class Asset:
    kind: AssetKind
    name: str
    location: str = ""
    """A region or a zone; for a claim, its namespace, or the zone of its `disk`."""
    project: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    size: int | None = None
    """In bytes, if it is known."""
    tier: str = ""
    network: str = ""
    """The name of the network that a file system or a range is on."""
    ip_range: str = ""
    kms_key: str = ""
    """Empty for Google's own key. For a bucket, the key of new objects."""
    disk: str = ""
    """The name of a claim's disk, if the claim was found as one at Google. `tier` is then the disk's type."""

    @classmethod
    def from_google(cls, kind: AssetKind, name: str, location: str, project: str, fields: Properties) -> "Asset":
        """Reads an answer of Google's API, or the provider's properties, which have the same names."""
        share, attachment = _first(fields.get("fileShares")), _first(fields.get("networks"))
        gib, speed = share.get("capacityGb") or fields.get("capacityGib"), fields.get("perUnitStorageThroughput")
        tier = f"mbps-{speed}" if speed else plain(fields.get("tier")).lower().replace("_", "-")
        key = fields.get("kmsKeyName") or fields.get("kmsKey")
        return cls(
            kind,
            name,
            location.lower(),
            project,
            # A network has no labels, so its description is its owner.
            {OWNER_LABEL: fields.get("description", "")} if kind == "network" else fields.get("labels") or {},
            int(gib) * GIB if gib else int(fields["sizeBytes"]) if "sizeBytes" in fields else None,
            _TIER_ALIASES.get(tier, tier),
            last_step(attachment.get("network") or fields.get("network")),
            plain(attachment.get("reservedIpRange")),
            plain(key or _first(fields.get("encryption")).get("defaultKmsKeyName")),
        )

    @classmethod
    def from_claim(cls, claim: Properties) -> "Asset":
        metadata, asked = claim["metadata"], claim.get("spec", {}).get("resources", {}).get("requests", {})
        labels = metadata.get("labels") or {}
        return cls("claim", metadata["name"], metadata.get("namespace", ""), "", labels, _bytes(asked.get("storage")))

    @classmethod
    def from_disk(cls, project: str, disk: Properties) -> "Asset | None":
        """Returns the claim that a zonal disk was made for, which GKE's driver writes into its description."""
        try:
            name = json.loads(disk["description"])["kubernetes.io/created-for/pvc/name"]
            zone = last_step(disk["zone"])
        except (ValueError, LookupError, TypeError):
            return None
        key = plain(_first(disk.get("diskEncryptionKey")).get("kmsKeyName")).partition("/cryptoKeyVersions/")[0]
        labels, count = disk.get("labels") or {}, int(disk["sizeGb"]) * GIB
        return cls("claim", name, zone, project, labels, count, last_step(disk["type"]), kms_key=key, disk=disk["name"])

    @classmethod
    def from_state(cls, resource: Resource) -> "Asset | None":
        """Returns the storage that an entry of a state stands for, or None if it holds no data."""
        if not (stored := stored_data(resource)):
            return None
        fields = {**resource.inputs, **{key: value for key, value in resource.outputs.items() if value}}
        if resource.token == CLAIM:
            return cls.from_claim(fields)
        place = plain(fields.get("location")), plain(fields.get("project"))
        return cls.from_google(stored.storage.kind, stored.storage.name, *place, fields)

    @property
    def traits(self) -> VolumeKind:
        """Nothing is true here of what is not a volume."""
        return VOLUME_KINDS.get(self.kind, VolumeKind())

    @property
    def owner(self) -> str:
        return self.labels.get(OWNER_LABEL, "")

    @property
    def id(self) -> str:
        """What its provider calls it. Except for a bucket and a claim with no `disk`, that is its path at Google."""
        if self.disk:
            return f"projects/{self.project}/zones/{self.location}/disks/{self.disk}"
        located, whole = f"projects/{self.project}/locations/{self.location}", f"projects/{self.project}/global"
        return {
            "bucket": self.name,
            "claim": f"{self.location}/{self.name}",
            "repository": f"{located}/repositories/{self.name}",
            "network": f"{whole}/networks/{self.name}",
            "range": f"{whole}/addresses/{self.name}",
        }.get(self.kind, f"{located}/instances/{self.name}")

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"


def stored_assets(state: StackState) -> Iterator[tuple[Asset, bool]]:
    """Yields the storage that gpuyard's components made, and whether each is kept."""
    for resource in state.resources:
        if resource.is_built_in and (asset := Asset.from_state(resource)):
            yield asset, resource.retained


def plain(value: object) -> str:
    """Returns a state's text, or "" if it is missing or encrypted."""
    return value if isinstance(value, str) else ""


def last_step(path: object) -> str:
    """Returns the name at the end of a path or a URL."""
    return plain(path).rpartition("/")[2]


def _first(block: Any) -> Properties:
    return (block[0] if block and isinstance(block, list) else block) or {}


def _bytes(quantity: object) -> int | None:
    try:
        return int(TypeAdapter(ByteSize).validate_python(f"{quantity}B"))
    except ValueError:
        return None


def own_network(cluster: ClusterPlan) -> str:
    """Returns the name of the network that a cluster is on. It is empty where only the cloud knows it."""
    if cluster.spec.network:
        return last_step(cluster.spec.network.name)
    return "" if cluster.borrowed else cluster.names.prefix


def cluster_providers(state: StackState) -> list[Resource]:
    """Returns the providers through which a stack reaches its cluster."""
    return [
        each
        for each in state.resources
        if each.types[-2:] == ["gpuyard:index:KubeTarget", "pulumi:providers:kubernetes"]
    ]


def is_disk_class(name: str | None, cluster: ClusterPlan) -> bool:
    return name in cluster.disk_classes
