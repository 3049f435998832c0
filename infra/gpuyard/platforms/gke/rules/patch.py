"""A `patch` must fit the Google resource, and leave alone what gpuyard's guards rely on."""

from collections.abc import Iterator
from typing import Any

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import fold, listing
from gpuyard.platforms.gke.patch import RESOURCES, Patch, patch_of, value_at
from gpuyard.stack.model.fields import Field
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.resolve.fields import read

PATCH = Rule("patch", "A `patch` must fit the types of Pulumi's Google SDK.", fatal=True)
FIELD = Rule(
    "patch-field", "A `patch` names only fields that pulumi-gcp 10.2 has. Ignore this rule to use a newer field."
)
GUARD = Rule(
    "patch-guard", "A `patch` cannot change a resource's name, location, owner or deletion settings.", fatal=True
)
OWN_KEY = Rule("patch-own-key", "gpuyard sizes pods and estimates cost by a pool's keys, not by its `patch`.")
RISK = Rule("patch-risk", "A `patch` can make Google delete data, open it to the public, or block a destroy.")

_EVERYWHERE = {"project": "gcp:project", "name": "name", "deletionPolicy": "onDestroy"}
_GUARDED: dict[str, dict[str, str]] = {
    # Each field, and the key to use in its place.
    "cluster": {
        "location": "location",
        "enableAutopilot": "kind",
        "network": "network",
        "subnetwork": "network",
        "nodePools": "gpuyard:pools",
        "removeDefaultNodePool": "systemPool",
        "deletionPolicy": "existing",
        "ipAllocationPolicy.clusterSecondaryRangeName": "network.podRange",
        "ipAllocationPolicy.servicesSecondaryRangeName": "network.serviceRange",
    },
    "pool": {"cluster": "cluster.name", "location": "zones", "deletionPolicy": "", "name": "", "namePrefix": ""},
    "bucket": {"forceDestroy": "onDestroy", "location": "cluster.location"},
    "filestore": {
        "location": "zone",
        "zone": "zone",
        "tier": "tier",
        "networks": "ipRange",
        "fileShares.capacityGb": "size",
    },
    "lustre": {
        "instanceId": "name",
        "location": "zone",
        "network": "cluster.network",
        "capacityGib": "size",
        "perUnitStorageThroughput": "tier",
    },
}
_POOL_KEYS = {
    "nodeConfig.machineType": "machineType",
    "nodeConfig.diskSizeGb": "diskSize",
    "nodeConfig.bootDisk.sizeGb": "diskSize",
    "nodeConfig.spot": "capacity",
    "nodeConfig.preemptible": "capacity",
    "nodeConfig.flexStart": "capacity",
    "nodeConfig.taints": "taints",
    "nodeLocations": "zones",
    "nodeCount": "minNodes",
    "queuedProvisioning": "capacity",
    **{f"autoscaling.{each}NodeCount": "maxNodes" for each in ("totalMax", "max")},
    **{f"autoscaling.{each}NodeCount": "minNodes" for each in ("totalMin", "min")},
}


def check(plan: Draft) -> Iterator[Finding]:
    for path, kind, written in _patches(plan):
        reading = read(written, RESOURCES[kind], path)
        for each in reading.mistakes:
            yield (FIELD if each.is_unknown_key else PATCH).error(each.path, each.message, each.fix, each.edit)
        yield from _guarded(path, kind, written, reading.value)
        if not reading.mistakes:
            yield from _incomplete(path, RESOURCES[kind], reading.value, made_here=True)
        for at, risk in risks(kind, reading.value):
            field = _as_written(path, written, at)
            if (
                at.startswith("deletionProtection")
                and (when := plan.spec.teardown)
                and (when.after or when.when_finished)
            ):
                yield RISK.error(field, f"teardown cannot work: {risk}", "or remove teardown", {field: None})
            else:
                yield RISK.warning(field, risk, f"if that is meant, add {RISK.name} to checks.ignore")
        if kind == "pool":
            yield from _own_keys(path, written, reading.value, plan.pools[str(path[1])].capacities == ["on-demand"])


def _own_keys(path: KeyPath, written: Patch, patch: Patch, is_on_demand: bool) -> Iterator[Finding]:
    """Refuses a field that can raise the bill past the estimate, and so past the budget."""
    message = "gpuyard places pods and estimates cost without this value"
    for name, key in _POOL_KEYS.items():
        if (value := value_at(patch, name)) is None:
            continue
        at = _as_written(path, written, name)
        if key == "taints" or (key == "capacity" and (value or is_on_demand)):
            yield OWN_KEY.warning(at, message, f"use the pool's {key} instead")
        elif key == "capacity":
            yield OWN_KEY.error(at, message, "and use the pool's capacity", {at: None})
        else:
            per_zone = key.endswith("Nodes") and "total" not in name
            edit = {at: None, (*path[:-1], key): f"{value}Gi" if key == "diskSize" else value}
            yield OWN_KEY.error(at, message, "which counts the nodes of all zones together" * per_zone, edit)


def risks(kind: str, patch: Patch) -> Iterator[tuple[str, str]]:
    """Yields the path of each field that can cost data or block a destroy, and what it does."""
    rules = value_at(patch, "lifecycleRules")
    actions = (
        (value_at(each, "action.type") for each in rules if isinstance(each, dict)) if isinstance(rules, list) else ()
    )
    if "Delete" in actions:
        yield "lifecycleRules", "Google deletes the objects that a lifecycle rule matches, whatever onDestroy says"
    if value_at(patch, "softDeletePolicy.retentionDurationSeconds") == 0:
        yield "softDeletePolicy.retentionDurationSeconds", "an object that is deleted can no longer be restored"
    if "publicAccessPrevention" in patch and patch["publicAccessPrevention"] != "enforced":
        yield "publicAccessPrevention", "a grant can then make the bucket public"
    if value_at(patch, "retentionPolicy"):
        locked = ", and a locked policy can never be removed" if value_at(patch, "retentionPolicy.isLocked") else ""
        yield "retentionPolicy", f"no object can be overwritten or deleted until it is that old{locked}"
    for name in ("deletionProtection", "deletionProtectionEnabled"):
        if patch.get(name):
            yield name, f"a destroy cannot delete this {kind}, and it goes on billing until an update switches this off"


def patch_risks(plan: Draft) -> set[tuple[KeyPath, str]]:
    """Returns the risks of all of a stack's patches, each with the path of its patch."""
    return {(path, risk) for path, kind, each in _patches(plan) for _, risk in risks(kind, patch_of(kind, each))}


def _patches(plan: Draft) -> Iterator[tuple[KeyPath, str, Patch]]:
    """Yields each patch that has a resource to go to, with its path and the resource's kind."""
    found: list[tuple[KeyPath, str, Patch]] = [(("cluster",), "cluster", plan.cluster.spec.patch)] * plan.cluster.owned
    found += [(each.path, "pool", each.spec.patch) for each in plan.own_pools() if plan.cluster.kind == "standard"]
    made = (each for each in plan.volumes.values() if each.spec.kind != "claim" and not each.spec.existing)
    found += [(("volumes", each.key), each.spec.kind, each.spec.patch) for each in made]
    return (((*path, "patch"), kind, patch) for path, kind, patch in found if patch)


def _guarded(path: KeyPath, kind: str, written: Patch, patch: Patch) -> Iterator[Finding]:
    for field, key in (_EVERYWHERE | _GUARDED[kind]).items():
        holder, _, last = field.rpartition(".")
        inside = value_at(patch, holder) if holder else patch
        emptied = bool(holder) and holder in patch and inside is None
        if emptied or (isinstance(inside, dict) and last in inside):
            at = _as_written(path, written, holder if emptied else field)
            message = "this field cannot be patched: gpuyard relies on it to protect data and to track resources"
            yield GUARD.error(at, message, key and f"and use the key {key}", {at: None})
    for name in ("resourceLabels" if kind == "cluster" else "labels", "nodeConfig.labels"):
        labels, at = value_at(patch, name), _as_written(path, written, name)
        ours = [key for key in labels if key.startswith("gpuyard")] if isinstance(labels, dict) else []
        if ours or (name in patch and labels is None):
            message = "gpuyard's labels cannot be patched: they record the owner, and what a destroy does"
            yield GUARD.error(at, message, edit=dict.fromkeys([(*at, key) for key in ours] or [at]))


def _incomplete(at: KeyPath, schema: Field, value: Any, made_here: bool) -> Iterator[Finding]:
    """Finds the required fields that an object lacks. One that gpuyard sends too may get them from there."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _incomplete((*at, index), schema.item, item, made_here=False)
    elif isinstance(value, dict) and schema.fields:
        missing = [name for name, each in schema.fields.items() if each.required and value.get(name) is None]
        if missing and not made_here:
            yield PATCH.error(at, f"this lacks {listing(missing, 'and')}", f"add {'them' if missing[1:] else 'it'}")
        for name, item in value.items():
            yield from _incomplete((*at, name), schema.fields[name], item, made_here and name in _SENT)


_SENT = {
    # The objects that gpuyard always sends with their required fields.
    *("fileShares", "hierarchicalNamespace", "maintenancePolicy", "nodeConfig", "releaseChannel"),
    *("dailyMaintenanceWindow", "workloadMetadataConfig"),
}


def _as_written(root: KeyPath, written: Any, field: str) -> KeyPath:
    """Returns the path of a field under the spelling that the file has."""
    for name in field.split("."):
        keys = written if isinstance(written, dict) else {}
        key = next((each for each in keys if fold(each) == fold(name)), name)
        root, written = (*root, key), keys.get(key)
    return root
