"""Finds the clusters that a state still holds and that no longer exist, and drops what was in them."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.clients.engine import Engine
from gpuyard.clients.gke import has_gone
from gpuyard.clients.google_login import GoogleLogin
from gpuyard.clients.google_rest import GoogleRest
from gpuyard.clients.kube import KubeError
from gpuyard.lifecycle.console import Console
from gpuyard.lifecycle.locks import unlocking
from gpuyard.model.cluster_facts import ClusterAddress
from gpuyard.model.google_sign_in import SignIn, sign_in_in
from gpuyard.model.google_types import CLUSTER, NODE_POOL
from gpuyard.model.retention import stored_data
from gpuyard.model.state import Resource, StackState
from gpuyard.monitor.connection import kube_of, providers_in
from gpuyard.monitor.outage import patiently

Entry = dict[str, Any]
"""A resource as `pulumi stack export` writes it."""


def is_on_gke(provider: Resource) -> bool:
    """Tells whether a provider points at a GKE cluster. One of `kind: existing` is named by its context."""
    return not provider.inputs.get("context")


def endpoint_of(cluster: Resource) -> str | None:
    config = cluster.outputs.get("controlPlaneEndpointsConfig") or {}
    return (config.get("dnsEndpointConfig") or {}).get("endpoint")


def why_unreachable(provider: Resource, console: Console | None = None, seconds: float = 0) -> GpuyardError | None:
    """Returns the error from a provider's cluster, or None if it answers within this time."""
    try:
        kube = kube_of(provider)
        patiently(lambda: kube.call("GET", "/version"), console.progress if console else None, seconds)
    except GpuyardError as error:
        return error
    return None


def lost_on_gke(engine: Engine, state: StackState, console: Console) -> list[Resource]:
    """Returns the providers whose GKE cluster Google no longer has. One that is merely silent may still be billing."""

    def is_lost(provider: Resource) -> bool:
        trouble = why_unreachable(provider)
        if not trouble or isinstance(trouble, KubeError):
            return False
        if address := ClusterAddress.in_state(provider):
            return _found_has_gone(address, sign_in_in(provider.inputs["kubeconfig"]), console)
        cluster = _cluster_of(provider, state)  # none, if a refresh has already found it gone
        return not cluster or unlocking(engine, console, lambda: engine.has_gone(cluster.urn))

    return [each for each in providers_in(state) if is_on_gke(each) and is_lost(each)]


def forget_lost_on_gke(engine: Engine, state: StackState, console: Console) -> StackState:
    """Drops each GKE cluster that has gone, with its pools and objects, so that the next update makes them again."""
    if not (lost := lost_on_gke(engine, state, console)):
        return state
    clusters = {cluster.urn for each in lost if (cluster := _cluster_of(each, state))}
    found = [each for each in map(ClusterAddress.in_state, lost) if each]
    pools = [
        pool.urn
        for pool in state.of_type(NODE_POOL)
        if clusters & set(pool.dependencies) or any((pool.id or "").startswith(f"{each.path}/") for each in found)
    ]
    if clusters or pools:
        unlocking(engine, console, lambda: engine.refresh([*clusters, *pools]))
    return forget_objects(engine, lost, console)


def forget_objects(engine: Engine, providers: Sequence[Resource], console: Console) -> StackState:
    """Drops these providers from the state, with every object that they made. Returns the state that is left."""
    deployment = engine.export()
    kept, dropped = without_objects(deployment["resources"], providers)
    console.progress(
        f"The cluster no longer exists. Dropping its {sum(each.is_real for each in dropped)} objects from the state."
    )
    claims = [stored.storage for stored in map(stored_data, dropped) if stored]
    if claims and any(map(is_on_gke, providers)):
        console.progress(
            f"GKE leaves the disk behind {listing(claims, 'and')} when a cluster is deleted, and it goes on billing. "
            "Look for it with: gcloud compute disks list --filter=-users:*"
        )
    unlocking(engine, console, lambda: engine.restore(deployment | {"resources": kept}))
    return StackState.from_export({"resources": kept})


def without_objects(entries: Sequence[Entry], providers: Sequence[Resource]) -> tuple[list[Entry], list[Resource]]:
    """Returns the entries that stay, and the resources that go with these providers' clusters.

    A provider goes by its id too, since one that replaces it has the same URN. A user's own provider goes along if
    it was given the same GKE cluster's kubeconfig.
    """
    kubeconfigs = [each.inputs.get("kubeconfig") for each in providers if is_on_gke(each)]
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


def _found_has_gone(address: ClusterAddress, sign_in: SignIn, console: Console) -> bool:
    """Asks Google about a cluster that no entry of the state stands for. Without an answer, it is still there."""
    try:
        return has_gone(GoogleRest(GoogleLogin(sign_in)), address)
    except GpuyardError as error:
        console.progress(f"Cannot tell whether the cluster {address.name} still exists. {error}")
        return False


def _cluster_of(provider: Resource, state: StackState) -> Resource | None:
    """Returns the cluster whose endpoint a provider has. One that was made again has the same URN, and another."""
    for cluster in state.of_type(CLUSTER):
        endpoint = endpoint_of(cluster)
        if endpoint == provider.inputs.get("clusterIdentifier") if endpoint else cluster.urn in provider.dependencies:
            return cluster
    return None
