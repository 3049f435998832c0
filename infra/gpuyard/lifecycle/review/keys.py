"""What `diff` says of a new key where no step shows it."""

from collections.abc import Iterator

from gpuyard.platforms.gke.guards.key_edits import has_own_key, takes_key
from gpuyard.stack.model.assets import stored_assets
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.model.retention import Storage, declared_data
from gpuyard.stack.model.state import StackState


def key_dangers(plan: Draft, state: StackState) -> Iterator[str]:
    """Describes the data that stays under its old key."""
    key, declared = plan.cluster.spec.kms_key, declared_data(plan)
    for asset, _ in stored_assets(state):
        if asset.kind in ("claim", "network", "range") or asset.kms_key == (key or ""):
            continue
        if (
            (entry := declared.get(Storage(asset.kind, asset.name)))
            and not entry.existing
            and not has_own_key(entry.volume)
        ):
            old = f"`{asset.kms_key}`, which must stay enabled" if asset.kms_key else "Google's own key"
            if takes_key(asset, key):
                yield f"Changes the key for new objects in the bucket `{asset.name}`. The others stay under {old}."
            else:
                yield f"The {asset.kind} `{asset.name}` cannot change its key. It and its data stay under {old}."
