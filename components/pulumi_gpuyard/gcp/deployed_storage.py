"""What a bucket, file system or repository was last deployed with."""

from gpuyard.stack.model.assets import Asset, stored_assets
from pulumi_gpuyard.base.lookups import lookups, once


def deployed(kind: str, name: str) -> Asset | None:
    """Returns the storage as the state has it, or None if the state does not."""
    known: dict[tuple[str, str], Asset] = once(
        "deployed storage", lambda: {(each.kind, each.name): each for each, _ in stored_assets(lookups().state)}
    )
    return known.get((kind, name))
