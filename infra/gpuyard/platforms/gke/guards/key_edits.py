"""Says what an edit of `cluster.kmsKey` does to the storage that exists. It never replaces any."""

from collections.abc import Iterator

from gpuyard.stack.model.assets import Asset
from gpuyard.stack.model.google_paths import step_of
from gpuyard.stack.model.notices import Notice
from gpuyard.stack.model.plan import ClusterPlan, VolumePlan


def takes_key(asset: Asset, key: str | None) -> bool:
    """Tells whether storage can change to a key. Only a bucket can, and only to one in its own location."""
    return asset.kind == "bucket" and (not key or step_of(key, "locations") == asset.location)


def has_own_key(volume: VolumePlan | None) -> bool:
    """Tells whether a volume's `patch` sets a key, which then counts instead of the cluster's."""
    return bool(volume and any(name.startswith(("kms", "encryption")) for name in volume.spec.patch))


def key_notices(asset: Asset | None, cluster: ClusterPlan, volume: VolumePlan | None = None) -> Iterator[Notice]:
    """Warns of data that is not under the stack's key, and says how to put it there."""
    key = cluster.spec.kms_key
    if not asset or has_own_key(volume) or asset.kms_key == (key or "") or (not key and asset.kind == "bucket"):
        return
    old = f"the key {asset.kms_key}, which must stay enabled" if asset.kms_key else "Google's own key"
    if takes_key(asset, key):
        yield Notice(
            f"New objects in the bucket {asset.name} get the key {key}. Existing objects stay under {old}. "
            f"To rewrite them: gcloud storage objects update 'gs://{asset.name}/**' --encryption-key={key}"
        )
        return
    if asset.kind == "repository":
        how = "To move the images, give the registry another `name`, run pulumi up, and push them again."
    else:
        how = "To move the data, add a second volume, run pulumi up, and copy it there with gpuyard cp."
    yield Notice(f"The {asset.kind} {asset.name} cannot change its key, and stays under {old}. {how}")
