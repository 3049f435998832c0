"""The `volumes` section, and how a workload mounts one."""

import posixpath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from gpuyard.stack.spec.base import (
    DNS_LABEL,
    AnyCase,
    DurationOrOff,
    Invalid,
    Lower,
    Model,
    OneOrMore,
    Size,
    Word,
    matching,
)
from gpuyard.stack.spec.google import Account


def _absolute(path: str) -> str:
    clean = posixpath.normpath("/" + path.strip().lstrip("/"))
    if not path.strip().startswith("/") or clean == "/" or ":" in clean or "$" in clean:
        meant = clean if clean != "/" and not set(clean) & set(":$") else None
        raise Invalid(f"{path!r} is not an absolute path below /, free of ':' and variables", meant=meant)
    return clean


def _relative(path: str) -> str:
    clean = posixpath.normpath(path.strip())
    if clean.startswith("/") or ".." in clean.split("/") or "$" in clean:
        raise Invalid(f"{path!r} is not a path inside the volume", "write it without a leading /, '..' or variables")
    return clean


def _not_a_url(name: str) -> str:
    if "://" in name and not name.lower().startswith("gs://"):
        raise Invalid(
            f"{name} is not in Google Cloud Storage, and only Google's buckets can be mounted",
            "copy the data to a Google bucket and name that, or drop the volume and have the job download it",
        )
    return name


AbsolutePath = Annotated[str, AfterValidator(_absolute)]
SubPath = Annotated[str, AfterValidator(_relative)]
_IpRange = Annotated[
    str, matching(rf"(\d+\.){{3}}\d+/\d+|{DNS_LABEL}", "a range such as 10.2.7.0/24, or a range's name")
]
OnDestroy = Annotated[Literal["keep", "delete"], AnyCase]


class Volume(Model):
    """Storage that workloads mount by name."""

    kind: Annotated[Literal["bucket", "filestore", "lustre", "claim"], AnyCase]
    """A bucket through Cloud Storage FUSE, Filestore, Managed Lustre, or a PersistentVolumeClaim."""
    mount_path: AbsolutePath | None = None
    """Where pods mount it. Default: `/NAME`."""
    read_only: bool = False
    """No workload may write to it."""
    sub_path: SubPath | None = None
    """Mount this folder instead of the whole volume."""
    mount_options: Annotated[list[Word], OneOrMore] = []
    """Extra mount options. Each replaces gpuyard's option of the same name."""
    name: Annotated[Word, AfterValidator(_not_a_url)] | None = None
    """The real name of the bucket, file system or claim. Default: derived from the stack."""
    existing: bool = False
    """Use the existing storage called `name`. gpuyard never creates or deletes it."""
    size: Size | None = None
    """The capacity. Required for a new claim. Default for a file system: the tier's smallest."""
    tier: Annotated[str, matching(r"[-a-z0-9]+", "a tier's name"), AnyCase] | None = None
    """Filestore: `basic-hdd` (default), `basic-ssd`, `zonal`, `regional`.
    Lustre, by MB/s per TiB: `mbps-1000` (default), `mbps-500`, `mbps-250`, `mbps-125`."""
    zone: Lower | None = None
    """A file system's zone (for a regional share, its region). Default: the zone of the cluster's system and CPU nodes,
    which `gpuyard show` prints as the volume's location."""
    ip_range: _IpRange | None = None
    """Filestore's IP range, or the name of a range allocated for private service access. A Shared VPC requires a name.
    Default: a block of 10.2.0.0/16 if the stack creates the network, else Google chooses."""
    storage_class: Word | None = None
    """A new claim's class. Default: the cluster's; on GKE, a Hyperdisk if the machines that mount it need one."""
    access_mode: Annotated[Literal["many", "once"], AnyCase] | None = None
    """Whether one node (`once`) or several (`many`) can mount a new claim at a time. Default: `many` if you name a
    `storageClass` that is not one of GKE's disk classes, else `once`."""
    profile: Annotated[Literal["training", "checkpoints"], AnyCase] | None = None
    """Tunes a bucket for reading data that does not change, or for writing checkpoints."""
    soft_delete: DurationOrOff | None = None
    """How long Google keeps, and bills, what is deleted or overwritten in a bucket: `0s` for off, or `7d` to `90d`.
    Default: off for a new bucket, but `7d` if it is kept and has `readOnly` or `profile: training`. A bucket that
    already exists keeps its setting."""
    copy_from: Annotated[str, matching(r"gs://[-a-z0-9_.]+(/.*)?", "gs://BUCKET/PREFIX")] | None = None
    """A bucket prefix that is copied onto this file system before any job that mounts it starts."""
    copy_as: Account | None = None
    """An existing Google service account for the `copyFrom` job. Default: the stack creates one."""
    on_destroy: OnDestroy | None = None
    """Whether destroy keeps or deletes it. Default: `keep` for a bucket or a claim. Filestore and Lustre cost money
    while idle, so you must set it for them."""
    delete: bool = False
    """Has the next `up` delete the volume and its data, whatever `onDestroy` says. No other edit deletes data."""
    patch: dict[str, Any] = {}
    """Fields of Pulumi's `gcp.storage.Bucket`, `gcp.filestore.Instance` or `gcp.lustre.Instance`, merged last."""


class Mount(Model):
    """A volume that a workload mounts. You can write just its name instead of `{name: ...}`."""

    name: Word
    """The volume's key under `volumes`."""
    mount_path: AbsolutePath | None = None
    """Default: the volume's."""
    sub_path: SubPath | None = None
    """Default: the volume's."""
    read_only: bool | None = None
    """Default: the volume's."""
