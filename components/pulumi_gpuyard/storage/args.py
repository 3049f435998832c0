"""The arguments of the volumes. One without a description is the stack file's key of that name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pulumi import Input

from gpuyard.stack.spec.volumes import OnDestroy
from pulumi_gpuyard.gke import Cluster


@dataclass(frozen=True, kw_only=True)
class VolumeArgs:
    cluster: Cluster
    name: str | None = None
    existing: bool | None = None
    read_only: bool | None = None
    sub_path: str | None = None
    on_destroy: OnDestroy | None = None
    delete: bool | None = None


@dataclass(frozen=True, kw_only=True)
class BucketVolumeArgs(VolumeArgs):
    bucket: Input[str] | None = None
    """The name of a bucket that is made elsewhere, and is never deleted from here. Default: a new bucket."""
    profile: Literal["training", "checkpoints"] | None = None
    soft_delete: str | None = None
    mount_options: Sequence[str] | None = None
    patch: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class FileSystemArgs(VolumeArgs):
    patch: Mapping[str, Any] | None = None
    size: str | None = None
    zone: str | None = None
    copy_from: str | None = None
    copy_as: str | None = None
    mount_options: Sequence[str] | None = None


@dataclass(frozen=True, kw_only=True)
class FilestoreVolumeArgs(FileSystemArgs):
    tier: Literal["basic-hdd", "basic-ssd", "zonal", "regional"] | None = None
    ip_range: str | None = None


@dataclass(frozen=True, kw_only=True)
class LustreVolumeArgs(FileSystemArgs):
    tier: Literal["mbps-1000", "mbps-500", "mbps-250", "mbps-125"] | None = None


@dataclass(frozen=True, kw_only=True)
class ClaimVolumeArgs(VolumeArgs):
    size: str | None = None
    storage_class: str | None = None
    access_mode: Literal["many", "once"] | None = None
    copy_from: str | None = None
    copy_as: str | None = None
