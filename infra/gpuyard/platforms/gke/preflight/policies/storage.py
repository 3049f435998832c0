"""What a stack asks of the policies on encryption keys and on buckets."""

from collections.abc import Iterator

from gpuyard.base.keys import KeyPath
from gpuyard.platforms.gke.claims import disk_of
from gpuyard.platforms.gke.preflight.policies.demand import Demand, exactly, patched
from gpuyard.platforms.gke.preflight.policies.nodes import NAME_A_KEY
from gpuyard.platforms.gke.preflight.policies.places import stores
from gpuyard.platforms.gke.preflight.policies.reader import Organisation
from gpuyard.stack.model.accounts import has_own_nodes
from gpuyard.stack.model.google_paths import step_of
from gpuyard.stack.model.plan import Draft

_NEEDS_A_KEY, _KEY_AT = "gcp.restrictNonCmekServices", ("cluster", "kmsKey")
_THINGS = {
    "compute": "disks",
    "container": "disks",
    "storage": "buckets",
    "file": "Filestore shares",
    "lustre": "Lustre file systems",
    "artifactregistry": "repositories",
}
_KEY_FIELDS = {"storage": "encryption.defaultKmsKeyName", "file": "kmsKeyName", "lustre": "kmsKey"}


def demands(plan: Draft, organisation: Organisation) -> Iterator[Demand]:
    yield from _keys(plan, organisation)
    for api, path in stores(plan):
        if api == "storage":
            yield from _bucket(plan, path)


def _keys(plan: Draft, organisation: Organisation) -> Iterator[Demand]:
    key = plan.cluster.spec.kms_key
    apis = ["compute", "container"] if has_own_nodes(plan.cluster) else []
    for api, path in stores(plan):
        volume = plan.volumes[str(path[1])] if path[0] == "volumes" else None
        if volume and volume.tier.startswith("basic"):
            at, what = (*path, "tier"), f"a {volume.tier} share, which cannot have a key of yours"
            yield Demand(_NEEDS_A_KEY, at, what, edit={at: "zonal"}, covers=exactly("file.googleapis.com"))
        if not (volume and patched(volume.spec.patch, _KEY_FIELDS[api])):
            apis.append(api)
    if key:
        project = f"projects/{step_of(key, 'projects')}"
        what, fix = f"keys from {project}", "name a key from a project that it allows"
        yield Demand("gcp.restrictCmekCryptoKeyProjects", _KEY_AT, what, fix, covers=organisation.covers(project))
    else:
        for api in apis:
            what = f"{_THINGS[api]} under Google's own key"
            yield Demand(_NEEDS_A_KEY, _KEY_AT, what, NAME_A_KEY, covers=exactly(f"{api}.googleapis.com"))
    for name, volume in plan.volumes.items():
        # With a key, a claim gets a class of the stack's own, which names it.
        if disk_of(plan, volume) and not key:
            at, what = ("volumes", name, "storageClass"), "a disk of a class that names no key"
            fix = "set cluster.kmsKey, or name a class that has the parameter disk-encryption-kms-key"
            yield Demand(_NEEDS_A_KEY, at, what, fix, covers=exactly("compute.googleapis.com"), sure=False)


def _bucket(plan: Draft, path: KeyPath) -> Iterator[Demand]:
    volume = plan.volumes[str(path[1])] if path[0] == "volumes" else None
    no_bucket = "keep the code under 1 MB or put it in the image, so that it needs no bucket"
    soft = volume.soft_delete if volume else 0
    yield Demand(
        "storage.softDeletePolicySeconds",
        (*path, "softDelete") if volume else path,
        f"a soft delete time of {soft} seconds",
        f"set volumes.{volume.key}.softDelete to a time that it allows" if volume else no_bucket,
        covers=exactly(str(soft)),
    )
    field = "retentionPolicy.retentionPeriod"
    seconds = patched(volume.spec.patch, field) if volume else None
    yield Demand(
        "storage.retentionPolicySeconds",
        (*path, "patch") if volume else path,
        "a bucket that sets no retention time" if seconds is None else f"a retention time of {seconds} seconds",
        f"set volumes.{volume.key}.patch.{field} to a time that it allows" if volume else no_bucket,
        covers=(lambda _: False) if seconds is None else exactly(str(seconds)),
        only_if_listed=seconds is None,
    )
