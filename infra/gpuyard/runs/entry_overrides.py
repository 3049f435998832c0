"""What `--set`, `--env` and `--sweep` mean for a template whose `pool` is a list."""

from collections.abc import Collection
from typing import Any

from gpuyard.base.errors import GpuyardError
from gpuyard.runs.overrides import Overrides
from gpuyard.runs.values import set_value
from gpuyard.stack.model.plan import Draft, WorkloadPlan


def with_entries(template: dict[str, Any], keys: dict[str, Any], overrides: Overrides) -> dict[str, Any]:
    """Returns a run's keys with its list of pools. `keys` is the template with the overrides applied.

    A pool that the user names brings its entry's settings, and a value that they give wins on every entry.
    """
    if not isinstance(template.get("pool"), list):
        return keys
    given = _variables(overrides)
    known = [_without(_as_mapping(each), overrides.keys, given) for each in template["pool"]]
    entries, pool = known, keys.get("pool")
    if any(key.partition(".")[0] == "pool" for key in overrides.keys):
        if not pool or not isinstance(pool, list | str):
            return keys | ({} if "moveAfter" in overrides.keys else {"moveAfter": None})
        entries = []
        for each in pool if isinstance(pool, list) else [pool]:
            named = [entry for entry in known if entry["pool"] == each]
            entries += named or [_without(_as_mapping(each), overrides.keys, given)]
    stays = len(entries) == 1 and "moveAfter" not in overrides.keys
    return keys | {"pool": entries} | ({"moveAfter": None} if stays else {})


def require_named_entries(plan: Draft, workload: WorkloadPlan, overrides: Overrides) -> None:
    """Raises GpuyardError if the team has no quota on a pool that the user listed, which would be left out."""
    listed = {each.pool for each in plan.spec.workloads[workload.key].pool_entries}
    if "pool" in overrides.keys and (lacking := sorted(listed - {each.spec.pool for each in workload.entries})):
        raise GpuyardError(
            f"The team {plan.cluster.team} has no quota on {lacking[0]}.",
            "Nothing was submitted. Leave it out of --set pool.",
        )


def _variables(overrides: Overrides) -> set[str]:
    whole = set_value(["env"], overrides.keys["env"]) if "env" in overrides.keys else None
    single = (key.removeprefix("env.") for key in overrides.keys if key.startswith("env."))
    return {*overrides.env, *overrides.sweep, *single, *(whole if isinstance(whole, dict) else ())}


def _as_mapping(entry: Any) -> Any:
    return {"pool": entry.strip()} if isinstance(entry, str) else entry


def _without(entry: Any, keys: Collection[str], variables: Collection[str]) -> Any:
    """Returns an entry less what the user gave for the whole run. One of the wrong form is left to the rules."""
    if not isinstance(entry, dict):
        return entry
    kept = {key: value for key, value in entry.items() if key not in ("nodes", "gpus") or key not in keys}
    if isinstance(env := kept.get("env"), dict):
        kept["env"] = {name: value for name, value in env.items() if name not in variables}
    return kept
