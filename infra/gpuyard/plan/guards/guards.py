"""Finds the edits that would lose data or strand a cluster. Only the state shows them, so `check` cannot.

Each function takes that part of a state which belongs to the plan or the volume that it is given.
"""

from collections.abc import Iterator

from gpuyard.base.text import listing
from gpuyard.plan.guards.departures import departure_notices, held_namespace_notices
from gpuyard.plan.guards.moves import deployed, moves
from gpuyard.plan.guards.storage_edits import edit_notices, elsewhere, is_claim_of
from gpuyard.plan.guards.storage_edits import existing_would_delete as existing_would_delete
from gpuyard.platforms.choice import platform_of
from gpuyard.stack.model.assets import own_network, stored_assets
from gpuyard.stack.model.notices import Notice, refusal
from gpuyard.stack.model.plan import Draft, VolumePlan
from gpuyard.stack.model.retention import CLAIM
from gpuyard.stack.model.state import StackState


def stack_notices(plan: Draft, state: StackState) -> Iterator[Notice]:
    """Returns all that the state has to say about an update of a whole plan."""
    yield from cluster_notices(plan, state)
    yield from storage_notices(plan, state)


def storage_notices(plan: Draft, state: StackState) -> Iterator[Notice]:
    """Reports the edits to a plan's volumes and repositories that an update cannot apply, or must not."""
    if not moves(plan, state):
        yield from departure_notices(plan, state)
        yield from held_namespace_notices(plan, state)
    state = after_any_move(plan, state, state)
    for volume in plan.volumes.values():
        yield from volume_notices(volume, plan, state, own_network(plan.cluster))
    for registry in (each for each in plan.registries.values() if each.spec.kind == "artifact-registry"):
        for asset, _ in stored_assets(state):
            if (asset.kind, asset.name) == ("repository", registry.name) and asset.location != plan.cluster.region:
                yield elsewhere(registry, asset, plan.config.address)


def cluster_notices(plan: Draft, state: StackState, data: StackState | None = None) -> Iterator[Notice]:
    """Refuses to replace a cluster: Pulumi would delete its objects only after their operators or provider.

    `data` holds the cluster's storage, if `state` does not.
    """
    if not (found := moves(plan, state)):
        return
    if dead_end := _same_cluster_changes_hands(plan, state):
        yield refusal(dead_end)
        return
    name, assets = plan.config.address, list(stored_assets(state if data is None else data))
    effect = "replaces the cluster, and ends all that runs there"
    was_borrowed, old = deployed(state, "cluster.existing"), deployed(state, "cluster.name")
    if was_borrowed == "true":
        effect = f"takes the stack's pools and workloads off the cluster {old}, which stays"
    elif plan.cluster.borrowed and was_borrowed:
        effect = f"DELETES the stack's own cluster {old}, and ends all that runs there"
    text = f"This edit {effect}: {'; '.join(map(str, found))}. Run gpuyard down -s {name} first, then pulumi up."
    if deleted := [asset for asset, kept in assets if not kept]:
        text += f" That DELETES {listing(deleted, 'and')}."
    context = deployed(state, "cluster.context")
    if was_borrowed == "true" and not _is_same_cluster(plan, state):
        claims = [asset for asset, kept in assets if kept and asset.traits.in_cluster]
        assets = [(asset, kept) for asset, kept in assets if asset not in claims]
        text += f" It keeps {listing(claims, 'and')} on {old}, out of the new cluster's reach." if claims else ""
    if staying := [asset for asset, kept in assets if kept]:
        kept, project = listing(staying, "and"), deployed(state, "gcp:project")
        if _leaves_data_behind(plan, state):
            where = f"--project {project}" if project else f"--context {context}"
            text += f" It keeps {kept}, which the new cluster will NOT have. See: gpuyard kept -s {name} {where}"
        else:
            text += f" It keeps {kept}; the next pulumi up reuses what the stack still names."
    if context and plan.cluster.uses_context:
        text += f"\nIf it is the same cluster under a new name, rename the context back to {context} instead."
    yield Notice(text, stops="update")


def after_any_move(plan: Draft, state: StackState, data: StackState) -> StackState:
    """Returns that part of `data` which the plan will meet: if its cluster is replaced, what the destroy keeps."""
    if not moves(plan, state):
        return data
    # A claim goes with the stack's own cluster. Its disk is found at Google, and can serve in any namespace.
    gone = CLAIM if deployed(state, "cluster.existing") == "false" else None
    kept = tuple(each for each in data.resources if each.retained and each.token != gone)
    return StackState(() if _leaves_data_behind(plan, state) else kept)


def volume_notices(volume: VolumePlan, plan: Draft, state: StackState, network: str | None) -> Iterator[Notice]:
    """Reports the edits to one volume. `network` is the name of the cluster's, if that is known yet."""
    stack = plan.config.address
    yield from platform_of(plan.cluster).volume_notices(volume, plan, state, network)
    for asset, kept in stored_assets(state):
        if is_claim_of(volume, plan.cluster, asset) and asset.location != volume.namespace_in(plan.cluster):
            if not kept or not volume.spec.existing:
                yield elsewhere(volume, asset, stack, kept=kept, own_cluster=plan.cluster.owned)
        elif (asset.kind, asset.name) != (volume.spec.kind, volume.name):
            continue
        elif not volume.spec.existing:
            yield from edit_notices(volume, asset)
        elif not kept:
            yield refusal(existing_would_delete(volume.name))


def unfinished_destroy(found: str, stack: str) -> Notice:
    """Refuses to make again what is still on the cluster.

    A destroy does not delete what goes with a GKE cluster: it drops that from the state, and deletes the cluster later.
    """
    return refusal(
        f"The cluster has {found}, which the state lacks. Most likely a destroy was begun and not finished. "
        f"Run gpuyard down -s {stack}, then pulumi up. If you made it yourself, delete it or choose another name."
    )


def _same_cluster_changes_hands(plan: Draft, state: StackState) -> str | None:
    """Describes a switch of `existing` for one and the same cluster. A destroy would not help with either."""
    cluster, was = plan.cluster, deployed(state, "cluster.existing")
    if not _is_same_cluster(plan, state):
        return None
    if was == "false" and cluster.borrowed:
        return (
            f"The cluster {cluster.name} was created by this stack, so marking it `existing` would delete it. "
            "Remove cluster.existing. To share the cluster, name it with `existing` in another stack."
        )
    if was == "true" and cluster.owned:
        return (
            f"The cluster {cluster.name} is not this stack's, and gpuyard never takes over a cluster. "
            "Put cluster.existing "
            "back. To have the stack create a cluster, also remove cluster.name, "
            f"and run gpuyard down -s {plan.config.address} "
            "first, then pulumi up."
        )
    return None


def _is_same_cluster(plan: Draft, state: StackState) -> bool:
    cluster, place = plan.cluster, [deployed(state, key) for key in ("gcp:project", "cluster.location", "cluster.name")]
    return cluster.has_cloud and place == [cluster.project, cluster.location, cluster.name]


def _leaves_data_behind(plan: Draft, state: StackState) -> bool:
    """Tells whether a move is to another project, or from or to an existing cluster."""
    return not plan.cluster.has_cloud or deployed(state, "gcp:project") != plan.cluster.project
