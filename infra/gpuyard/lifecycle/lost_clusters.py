"""Finds the clusters that a state still holds and that no longer exist, and drops what was in them."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuyard.access.connection import kube_of, providers_in
from gpuyard.access.outage import patiently
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.clients.engine import Engine
from gpuyard.clients.kube import KubeError
from gpuyard.lifecycle.console import Console
from gpuyard.lifecycle.locks import unlocking
from gpuyard.platforms.live import live_platform_in
from gpuyard.stack.model.retention import stored_data
from gpuyard.stack.model.state import Resource, StackState

Entry = dict[str, Any]
"""A resource as `pulumi stack export` writes it."""


def uses_context(provider: Resource) -> bool:
    """Tells whether a provider names a context of the user's kubeconfig. Any other holds its cluster's address."""
    return bool(provider.inputs.get("context"))


def why_unreachable(provider: Resource, console: Console | None = None, seconds: float = 0) -> GpuyardError | None:
    """Returns the error from a provider's cluster, or None if it answers within this time."""
    try:
        kube = kube_of(provider)
        patiently(lambda: kube.call("GET", "/version"), console.progress if console else None, seconds)
    except GpuyardError as error:
        return error
    return None


def find_lost(engine: Engine, state: StackState, console: Console) -> list[tuple[Resource, list[str]]]:
    """Returns each provider whose cluster its cloud no longer has, with the URNs of that cluster and its pools.

    One that is merely silent may still be billing.
    """

    def has_gone(urn: str) -> bool:
        return unlocking(engine, console, lambda: engine.has_gone(urn))

    lost = []
    for provider in (each for each in providers_in(state) if not uses_context(each)):
        if (trouble := why_unreachable(provider)) and not isinstance(trouble, KubeError):
            urns = live_platform_in(provider).lost_with(provider, state, has_gone, console.progress)
            lost += [] if urns is None else [(provider, urns)]
    return lost


def forget_lost(engine: Engine, state: StackState, console: Console) -> StackState:
    """Drops each cluster that has gone, with its pools and objects, so that the next update makes them again."""
    if not (lost := find_lost(engine, state, console)):
        return state
    if urns := [urn for _, each in lost for urn in each]:
        unlocking(engine, console, lambda: engine.refresh(urns))
    return forget_objects(engine, [provider for provider, _ in lost], console)


def forget_objects(engine: Engine, providers: Sequence[Resource], console: Console) -> StackState:
    """Drops these providers from the state, with every object that they made. Returns the state that is left."""
    deployment = engine.export()
    kept, dropped = without_objects(deployment["resources"], providers)
    console.progress(
        f"The cluster no longer exists. Dropping its {sum(each.is_real for each in dropped)} objects from the state."
    )
    claims = [stored.storage for stored in map(stored_data, dropped) if stored]
    if claims and (advice := live_platform_in(*providers).left_behind(listing(claims, "and"))):
        console.progress(advice)
    unlocking(engine, console, lambda: engine.restore(deployment | {"resources": kept}))
    return StackState.from_export({"resources": kept})


def without_objects(entries: Sequence[Entry], providers: Sequence[Resource]) -> tuple[list[Entry], list[Resource]]:
    """Returns the entries that stay, and the resources that go with these providers' clusters.

    A provider goes by its id too, since one that replaces it has the same URN. A user's own provider goes along if
    it was given the same kubeconfig, which holds only that cluster.
    """
    kubeconfigs = [each.inputs.get("kubeconfig") for each in providers if not uses_context(each)]
    gone = {f"{each.urn}::{each.id}" for each in providers}
    parents = {each["urn"]: each.get("parent") for each in entries}
    kept: list[Entry] = []
    dropped, urns = [], set[str]()
    for entry in entries:
        resource, reference = Resource.from_export(entry), f"{entry['urn']}::{entry.get('id')}"
        if resource.token == "pulumi:providers:kubernetes" and resource.inputs.get("kubeconfig", 0) in kubeconfigs:
            gone.add(reference)
        if reference in gone or entry.get("provider") in gone:
            dropped.append(resource)
        else:
            kept.append(_referring_only_to(urns, entry, parents))
            urns.add(resource.urn)
    return kept, dropped


def _referring_only_to(urns: set[str], entry: Entry, parents: Mapping[str, str | None]) -> Entry:
    """Returns an entry without its references to any other resource, since Pulumi refuses a state that has such."""
    parent = entry.get("parent")
    while parent and parent not in urns:
        parent = parents.get(parent)
    by_property = entry.get("propertyDependencies") or {}
    references = {
        "parent": parent,
        "deletedWith": entry.get("deletedWith") if entry.get("deletedWith") in urns else None,
        "dependencies": [urn for urn in entry.get("dependencies") or () if urn in urns],
        "replaceWith": [urn for urn in entry.get("replaceWith") or () if urn in urns],
        "propertyDependencies": {key: [urn for urn in each or () if urn in urns] for key, each in by_property.items()},
    }
    return {key: value for key, value in (entry | references).items() if value or key not in references}
