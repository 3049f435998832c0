"""Compares a stack's buckets and file systems with those that exist, and with the cluster that it only uses."""

from collections.abc import Iterator

from gpuyard.base.keys import as_yaml
from gpuyard.platforms.gke.guards.moves import borrowed_address, deployed, moves
from gpuyard.platforms.gke.patch import fixed_changes, patch_of
from gpuyard.stack.model.assets import Asset, last_step, stored_assets
from gpuyard.stack.model.cluster_facts import ClusterFacts
from gpuyard.stack.model.notices import COPY_IT, Notice, refusal, start_empty
from gpuyard.stack.model.plan import Draft, VolumePlan
from gpuyard.stack.model.retention import Storage, stored_data
from gpuyard.stack.model.state import StackState

_NEVER_REPORTED = ("tags", "initialReplication")
"""Google takes these at creation and does not tell them, so a share that was taken back seems to lack them."""


def volume_notices(volume: VolumePlan, plan: Draft, state: StackState, network: str | None) -> Iterator[Notice]:
    yield from _patch_notices(volume, state)
    for asset, _ in stored_assets(state):
        if network and not volume.spec.existing and (asset.kind, asset.name) == (volume.spec.kind, volume.name):
            yield from network_notices(volume, asset, network, plan.config.address)


def _patch_notices(volume: VolumePlan, state: StackState) -> Iterator[Notice]:
    """Refuses each field of a volume's `patch` that only new storage could take."""
    kind = volume.spec.kind
    for each in state.resources if volume.spec.patch and kind != "claim" else ():
        if each.is_built_in and (stored := stored_data(each)) and stored.storage == Storage(kind, volume.name):
            for path, old, _ in fixed_changes(kind, patch_of(kind, volume.spec.patch), each.inputs, each.outputs):
                if old or not path.startswith(_NEVER_REPORTED):
                    key = f"volumes.{volume.key}.patch.{path}"
                    undo = f"Remove {key}" if old is None else f"Set {key} to {as_yaml(old)}"
                    yield refusal(f"The {kind} {volume.name} cannot change its {path}. {undo}. {COPY_IT}")


def network_notices(volume: VolumePlan, asset: Asset, network: str, stack: str) -> Iterator[Notice]:
    """Refuses a file system that the cluster could not reach. `network` is the name of the cluster's."""
    if asset.network and asset.network != network:
        yield refusal(
            f"The {asset.kind} {asset.name} is on the network {asset.network}, and cannot be reached from {network}. "
            f"To use it, put cluster.network back as it was. {start_empty(f'volumes.{volume.key}', stack)}"
        )


def borrowed_cluster_notices(plan: Draft, facts: ClusterFacts, state: StackState) -> Iterator[Notice]:
    """Compares a state with the cluster that the stack only uses, which its owner may have deleted or made again."""
    was, now, stack = borrowed_address(state), facts.address, plan.config.address
    if was and was.path == now.path and was.id != now.id:
        yield refusal(
            f"The cluster {now.name} was {'made again' if facts.body else 'deleted'}, and the stack's pools and "
            f"workloads went with it. Run gpuyard repair -s {stack} to drop them from the state."
        )
    if network := last_step(facts.at("networkConfig.network")):
        for asset, kept in stored_assets(state):
            named = (each for each in plan.volumes.values() if (each.spec.kind, each.name) == (asset.kind, asset.name))
            for volume in named if kept or not moves(plan, state, deployed(state)) else ():
                yield from network_notices(volume, asset, network, stack)
