"""What an update does to a GKE cluster, its nodes, its network and the key of its data."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal

from gpuyard.base.keys import changed_paths
from gpuyard.platforms.gke.guards.key_edits import has_own_key, takes_key
from gpuyard.platforms.gke.live.replacing import PRIVATE_NODES, recreates_nodes, replaces, replaces_once_set
from gpuyard.platforms.gke.patch import value_at
from gpuyard.stack.model.assets import stored_assets
from gpuyard.stack.model.google_types import ADDRESS, CLUSTER, FIREWALL, NETWORK, NODE_POOL, PEERING, SERVICE
from gpuyard.stack.model.plan import Draft, PoolPlan
from gpuyard.stack.model.retention import declared_data
from gpuyard.stack.model.state import Resource, StackState, Step

_NETWORK_COMPONENT = "gpuyard:index:Network"
_Fate = Literal["replace", "update", "stay"]


def foresee(before: StackState, after: StackState, changed: Mapping[str, list[str]]) -> Mapping[str, _Fate]:
    staying = [each for each in before.resources if each.urn in changed and each.token.startswith("gcp:")]
    replaced = [each for each in staying if any(_replaces(each, path) for path in changed[each.urn])]
    pools = [each for each in staying if each.token == NODE_POOL]
    replaced += pools if any(each.token == CLUSTER for each in replaced) else []
    fates: dict[str, _Fate] = {urn: "stay" for urn in _outlasting(before, after) if urn not in changed}
    # The program passes this change on to each pool that exists, which an inventory cannot show.
    if any(PRIVATE_NODES in paths for paths in changed.values()):
        fates.update((each.urn, "update") for each in pools)
    fates.update((each.urn, "replace") for each in replaced)
    return fates


def _replaces(old: Resource, path: str) -> bool:
    return replaces(old.token, path) or (replaces_once_set(old.token, path) and bool(value_at(old.inputs, path)))


def _outlasting(before: StackState, after: StackState) -> list[str]:
    """Returns what a kept network has for Managed Lustre. The program holds on to that when the volume has left."""
    kept = any(each.retained for each in before.of_type(ADDRESS))
    if not kept or not any(each.types[-2:] == [_NETWORK_COMPONENT, NETWORK] for each in after.resources):
        return []
    return [
        each.urn
        for each in before.resources
        if (each.types[-2:-1] == [_NETWORK_COMPONENT] and each.token in (ADDRESS, PEERING, FIREWALL))
        or (each.token, each.name) == (SERVICE, "servicenetworking")
    ]


def effect_on_nodes(step: Step, pools: Collection[str]) -> str | None:
    on_pool = step.token == NODE_POOL and step.old.physical_name in pools
    if step.op == "update" and (on_pool or (step.token == CLUSTER and pools)):
        return "its nodes would be recreated" if _node_settings(step.old) != _node_settings(step.new) else None
    holds = on_pool or (step.token == CLUSTER and step.old.is_ours)
    if holds and step.op in ("delete", "replace") and not step.old.retained:
        return f"its {'pool' if on_pool else 'cluster'} would be {step.op}d"
    return None


def _node_settings(resource: Resource) -> list[object]:
    """Returns the inputs of a pool or a cluster that GKE cannot change on live nodes."""
    if resource.token == CLUSTER:
        lustre = (resource.inputs.get("addonsConfig") or {}).get("lustreCsiDriverConfig", {}).get("enabled")
        return [bool(lustre), (resource.inputs.get("privateClusterConfig") or {}).get("enablePrivateNodes")]
    config = resource.inputs.get("nodeConfig") or {}
    fixed = {key: value for key, value in config.items() if key not in ("labels", "taints", "__defaults")}
    # These two only switch a setting off, and are dropped again by the update after that one.
    fixed["gcfsConfig"] = config.get("gcfsConfig", {}).get("enabled", False)
    fixed["guestAccelerators"] = [each for each in config.get("guestAccelerators", []) if each["count"]]
    return [fixed, resource.inputs.get("nodeLocations")]


def loses_nodes(pool: PoolPlan, steps: Sequence[Step]) -> bool:
    names = set(map(pool.node_pool_name, pool.capacities))
    return any(
        (step.token == CLUSTER and step.op == "replace")
        or (step.token == NODE_POOL and step.old.physical_name in names and _ends_nodes(step))
        for step in steps
    )


def _ends_nodes(step: Step) -> bool:
    changed = changed_paths(step.old.inputs, step.new.inputs) if step.op == "update" else ()
    return step.op in ("replace", "delete") or any(recreates_nodes(each) or each == "nodeLocations" for each in changed)


def dangers(steps: Sequence[Step]) -> Iterator[str]:
    yield from _cluster(steps)
    if not any(step.token == CLUSTER and step.op in ("replace", "delete") for step in steps):
        yield from _pools(steps)


def _cluster(steps: Sequence[Step]) -> Iterator[str]:
    for step in (each for each in steps if each.token == CLUSTER):
        if step.op in ("replace", "delete"):
            how = " Apply it with `gpuyard down`, then `pulumi up`." if step.op == "replace" else ""
            yield f"{step.op.title()}s the cluster `{step.old.physical_name}`, and everything that runs there.{how}"
        elif step.op == "update":
            changed = list(changed_paths(step.old.inputs, step.new.inputs))
            if any("lustre" in path for path in changed):
                yield "Switches the cluster's Lustre driver, for which GKE may recreate its nodes."
            if PRIVATE_NODES in changed:
                yield "Switches the nodes between private and public addresses, for which GKE may recreate them."


def _pools(steps: Sequence[Step]) -> Iterator[str]:
    for step in (each for each in steps if each.token == NODE_POOL and each.op != "create"):
        pool, changed = f"the pool `{step.old.physical_name}`", list(changed_paths(step.old.inputs, step.new.inputs))
        if step.op in ("replace", "delete"):
            yield f"{step.op.title()}s {pool}, ending what runs on it."
        elif any(map(recreates_nodes, changed)):
            yield f"Recreates the nodes of {pool}, ending what runs on them."
        if step.op != "delete" and "nodeLocations" in changed:
            old, new = (
                ", ".join(f"`{zone}`" for zone in side.inputs["nodeLocations"]) for side in (step.old, step.new)
            )
            yield f"Moves {pool} from {old} to {new}."


def key_dangers(plan: Draft, state: StackState) -> Iterator[str]:
    key, declared = plan.cluster.spec.kms_key, {str(each): entry for each, entry in declared_data(plan).items()}
    for asset, _ in stored_assets(state):
        if asset.kind == "claim" or asset.kms_key == (key or ""):
            continue
        if (entry := declared.get(str(asset))) and not entry.existing and not has_own_key(entry.volume):
            old = f"`{asset.kms_key}`, which must stay enabled" if asset.kms_key else "Google's own key"
            if takes_key(asset, key):
                yield f"Changes the key for new objects in the bucket `{asset.name}`. The others stay under {old}."
            else:
                yield f"The {asset.kind} `{asset.name}` cannot change its key. It and its data stay under {old}."
