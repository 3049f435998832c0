"""Mends a state that an interrupted update, or a cluster that has gone, left out of step with the world."""

import time
from collections.abc import Sequence
from typing import Any

from gpuyard.access.connection import kube_of, providers_in
from gpuyard.access.outage import BRIEF, patiently
from gpuyard.access.stacks import engine_of
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.clients.engine import Engine
from gpuyard.lifecycle.console import Console
from gpuyard.lifecycle.locks import free_lock, unlocking
from gpuyard.lifecycle.lost_clusters import Entry, forget_lost, why_unreachable
from gpuyard.lifecycle.stack_file import StackFile
from gpuyard.platforms.live import live_platform_in
from gpuyard.stack.model.ids import id_of
from gpuyard.stack.model.state import Resource, StackState

_RELEASE = "kubernetes:helm.sh/v3:Release"
_UNCONFIRMED = "An interrupted update may not have finished this. Run gpuyard repair."
"""Marks an entry until a refresh has confirmed it, so that a repair that fails is taken up by the next."""
_CREATION_SECONDS, _PAUSE_SECONDS = 30 * 60, 20


def open_for_update(
    file: StackFile, console: Console, *, create: bool = False, unlock: bool = False
) -> tuple[Engine, StackState]:
    """Returns a stack's engine and its state, repaired if need be.

    `create` makes a stack that does not exist yet. `unlock` looks for a dead lock even if nothing is pending.
    """
    config, engine = file.config, engine_of(file.config)
    engine.ignores_file = not file.readable
    if config.has_passphrase:
        console.need_passphrase(config.stack)
    if create:
        engine.select_or_create()
    deployment = engine.export()
    if not file.readable and deployment.get("secrets_providers", {}).get("type") == "passphrase":
        console.need_passphrase(config.stack)
    state = StackState.from_export(deployment)
    if state.pending or unlock:
        free_lock(engine, state, console)
        deployment = engine.export()  # an update that was still running may have ended since the first look
    if state.pending:
        console.progress("The last update was interrupted. Finding what it had begun to create.")
        changing = [each.resource.urn for each in state.pending if not each.creating]
        deployment = _enter_pending(deployment, changing, console)
        unlocking(engine, console, lambda: engine.restore(deployment))
    marked = _marked(deployment)
    state = forget_lost(engine, StackState.from_export(deployment), console)
    if unsure := [each.urn for each in state.resources if each.urn in marked]:
        _refresh(engine, unsure, console)
        state = engine.state()
    return engine, state


def await_creations(engine: Engine, state: StackState, console: Console) -> StackState:
    """Waits for what Google was still creating when the state took it in, since an update needs its address."""
    deadline, first = time.monotonic() + _CREATION_SECONDS, True
    while unready := [
        each for each in state.resources if each.is_ours and live_platform_in(each).is_being_created(each)
    ]:
        names = listing((each.physical_name for each in unready), "and")
        if time.monotonic() > deadline:
            fix = f"Look at it in Google's console. Then run this again, or gpuyard down -s {engine.stack}."
            raise GpuyardError(f"Google has still not finished creating {names}.", fix)
        if first:
            console.progress(f"Waiting for Google to finish creating {names}.")
        else:
            time.sleep(_PAUSE_SECONDS)
        _refresh(engine, [each.urn for each in unready], console)
        state, first = engine.state(), False
    return state


def unconfirmed(entry: Entry, id_: str) -> Entry:
    """Returns an entry for a resource of which only the id and the inputs are known. A refresh completes it.

    The inputs stand in for its outputs, which keeps the settings that only Pulumi knows, such as `forceDestroy`.
    """
    resource = Resource.from_export(entry)
    outputs = live_platform_in(resource).assumed_outputs(resource)
    return entry | {"id": id_, "outputs": outputs, "initErrors": [_UNCONFIRMED]}


def _refresh(engine: Engine, urns: Sequence[str], console: Console) -> None:
    unlocking(engine, console, lambda: engine.refresh(urns))


def _marked(deployment: dict[str, Any]) -> list[str]:
    return [each["urn"] for each in deployment.get("resources") or () if _UNCONFIRMED in each.get("initErrors", ())]


def _enter_pending(deployment: dict[str, Any], changing: Sequence[str], console: Console) -> dict[str, Any]:
    """Returns the deployment with an unconfirmed entry for each resource whose creation was begun.

    Every name is deterministic, so each is entered under its id, and a refresh then drops those that do not exist.
    """
    state, mark = StackState.from_export(deployment), {"initErrors": [_UNCONFIRMED]}
    entries: list[Entry] = [
        each | mark if each["urn"] in changing and Resource.from_export(each).is_real else each
        for each in deployment.get("resources") or ()
    ]
    for pending, exported in zip(state.pending, deployment.get("pending_operations") or (), strict=True):
        resource = pending.resource
        if not pending.creating or not resource.is_real:
            continue
        old = next((each for each in entries if each["urn"] == resource.urn and not each.get("delete")), None)
        if resource.token == _RELEASE:
            _forget_release(state, resource)
        elif not (id_ := id_of(resource)) or (old and not old.get("pendingReplacement") and old.get("id") != id_):
            console.progress(f"The {resource.token} {resource.physical_name} may exist outside the state. Look for it.")
        elif not old:
            entries.append(unconfirmed(exported["resource"], id_))
        elif old.pop("pendingReplacement", False):  # what it replaces was deleted first
            old |= unconfirmed(old | {"inputs": resource.inputs}, id_)
    return deployment | {"resources": entries, "pending_operations": []}


def _forget_release(state: StackState, release: Resource) -> None:
    """Deletes Helm's record of an unfinished install. Helm refuses to install over that, but adopts the objects."""

    def forget(provider: Resource) -> None:
        kube, selector = kube_of(provider), f"owner=helm,name={release.inputs['name']}"
        for record in kube.list("secrets", release.inputs["namespace"], labelSelector=selector):
            kube.delete("secrets", record)

    provider = next((each for each in providers_in(state) if each.urn == release.provider), None)
    if provider and not why_unreachable(provider, seconds=BRIEF):
        patiently(lambda: forget(provider), limit=BRIEF)
