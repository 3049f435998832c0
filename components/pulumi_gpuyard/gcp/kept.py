"""Taking back what a destroy kept, and guarding what the stack already holds."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import pulumi

from gpuyard.errors import GpuyardError
from gpuyard.google_types import CLUSTER, KINDS, id_of
from gpuyard.plan import Plan
from gpuyard.plan.model import ClusterPlan, VolumePlan
from gpuyard.plan.names import DATA_TYPES, FATE_LABEL, OWNER_LABEL
from pulumi_gpuyard.component import under_mocks

T = TypeVar("T")
_ABSENT = re.compile(
    r"\b404\b|not found|SERVICE_DISABLED|accessNotConfigured|has not been used in project", re.IGNORECASE
)


def look_up(what: str, ask: Callable[[], T]) -> T | None:
    """None if Google has no such thing, which includes a project where its API is still off."""
    if under_mocks():
        return None
    try:
        return ask()
    except Exception as error:  # Pulumi raises a bare Exception for a failed invoke
        if _ABSENT.search(str(error)):
            return None
        raise GpuyardError(
            f"Cannot look up {what}: {error}\nCheck gcp:project, and sign in: gcloud auth application-default login"
        ) from None


def owner_in(labels: Mapping[str, str] | None) -> str:
    return (labels or {}).get(OWNER_LABEL, "")


def fate(cluster: ClusterPlan, keep: bool, found: tuple[str, str] | None, inputs: list[str]) -> pulumi.ResourceOptions:
    """Options that keep a resource at destroy, and take it back if it was `found`: its id and its owner's label.

    An import fails on any input that differs, so it is imported as it is; the `up` after that applies any edit.
    """
    options = pulumi.ResourceOptions(retain_on_delete=keep)
    if not found or any(outputs.get("id") == found[0] for _, outputs in _state()):
        return options
    if found[1] != cluster.names.owner:
        raise GpuyardError(
            f"{found[0]} exists and is not this stack's: its {OWNER_LABEL} label is not {cluster.names.owner}. "
            "Nothing was changed. Choose another `name`, or use it without owning it (`existing: true`)."
        )
    pulumi.log.info(f"Taking back {found[0]}, which an earlier destroy kept.")
    return options.merge(pulumi.ResourceOptions(import_=found[0], ignore_changes=inputs))


def guard_departing_data(plan: Plan) -> None:
    """Says so when storage that the stack holds is no longer in its file, and refuses the one edit that is a trap."""
    owned = {volume.name for volume in plan.volumes.values() if not volume.spec.existing}
    owned |= {registry.name for registry in plan.registries.values()}
    borrowed = {volume.name for volume in plan.volumes.values() if volume.spec.existing}
    shares: dict[object, VolumePlan] = {
        (each.spec.kind, each.name): each for each in plan.volumes.values() if each.tier
    }
    for token, outputs in _state():
        name = str(outputs.get("id", "")).rsplit("/", 1)[-1]
        labels = outputs.get("effectiveLabels") or {}
        if share := shares.get((DATA_TYPES.get(token), name)):
            tier = outputs.get("tier", f"mbps-{outputs.get('perUnitStorageThroughput')}").lower().replace("_", "-")
            if (tier, outputs.get("location")) != (share.tier, share.location):
                pulumi.log.warn(
                    f"{name} stays {tier} in {outputs.get('location')}. To move, add a new volume and copy."
                )
        if token not in DATA_TYPES or name in owned or owner_in(labels) != plan.cluster.names.owner:
            continue
        doomed = labels.get(FATE_LABEL) == "delete"
        if doomed and name in borrowed:
            raise GpuyardError(
                f"{name} was created with onDestroy: delete, so marking it `existing` would delete it. "
                "Set onDestroy: keep and run pulumi up first."
            )
        if name not in borrowed:
            outcome = (
                "this update DELETES it and its data" if doomed else "it stays, with its data, and goes on billing"
            )
            pulumi.log.warn(
                f"The {DATA_TYPES[token]} {name} is no longer in the stack file: {outcome}. "
                f"If you only renamed its key, add `name: {name}`."
            )


def guard_cluster(cluster: ClusterPlan) -> None:
    """Pulumi cannot replace a cluster under its objects: it would delete them after their operators or provider."""
    given = cluster.spec.network
    places = [name.rpartition("/")[2] for name in ((given.name, given.subnet) if given else [cluster.names.prefix] * 2)]
    for token, outputs in _state():
        was = [str(outputs.get(key)).rpartition("/")[2] for key in ("name", "location", "network", "subnetwork")]
        same = was == [cluster.name, cluster.location, *places]
        if token == CLUSTER and not (same and bool(outputs.get("enableAutopilot")) == (cluster.kind == "autopilot")):
            message = (
                f"A new name, location, kind or network replaces the cluster {was[0]}, and ends all that runs there. "
                f"Run gpuyard down -s {pulumi.get_stack()} first, then pulumi up; kept data is taken back."
            )
            if not pulumi.runtime.is_dry_run():
                raise GpuyardError(message)
            pulumi.log.warn(message)


@cache
def _state() -> list[tuple[str, dict[str, Any]]]:
    """The type and outputs of the Google resources that this stack held before this update."""
    if under_mocks():
        return []
    name = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
    # The second call crashes the CLI on a stack that was never deployed, and such a stack has no outputs.
    if not (pulumi.runtime.invoke("pulumi:pulumi:readStackOutputs", {"name": name}).value or {}).get("outputs"):
        return []
    answer = pulumi.runtime.invoke("pulumi:pulumi:readStackResourceOutputs", {"stackName": name}).value
    held = [(entry["type"], entry["outputs"] or {}) for entry in ((answer or {}).get("outputs") or {}).values()]
    return [(token, {"id": id_of(token, outputs), **outputs}) for token, outputs in held if token in KINDS]
