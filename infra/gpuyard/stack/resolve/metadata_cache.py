"""How long a mounted bucket remembers a file's size and version.

gcsfuse's default is 60 seconds, and for ever on Google's largest GPU machines. Meanwhile a rank would see the old
checkpoint that another has replaced. So a bucket that pods write to remembers nothing.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

from gpuyard.stack.model.plan import PoolPlan, VolumePlan

_SETS_THE_TIME = re.compile(r"-*(metadata-cache[-:]ttl-secs|(stat|type)-cache-ttl|profile)[=:].*")
_CACHES_FOR_EVER = re.compile(r"a2-(megagpu-16g|ultragpu-8g)|a3-\w+-8g.*|a4x?-.*")


def caches_for_ever(pools: Iterable[PoolPlan]) -> bool:
    return any(_CACHES_FOR_EVER.fullmatch(pool.machine_type or "") for pool in pools)


def with_expiry(volume: VolumePlan, for_ever: bool) -> VolumePlan:
    """Adds the time to a bucket's mount options, unless they set it. `for_ever` is what the machines would do."""
    spec = volume.spec
    written_to = spec.profile == "checkpoints" or not spec.read_only
    if (
        spec.kind != "bucket"
        or not (written_to or for_ever)
        or any(map(_SETS_THE_TIME.fullmatch, volume.mount_options))
    ):
        return volume
    return replace(volume, mount_options=(*volume.mount_options, f"metadata-cache:ttl-secs:{0 if written_to else 60}"))
