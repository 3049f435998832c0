"""Sees to the storage that leaves a program: refuses to lose any, and deletes what has `delete: true`."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace

import pulumi

from gpuyard.base.errors import GpuyardError
from gpuyard.plan.guards.departures import (
    chart_notices,
    departure,
    leaving_charts,
    leaving_namespaces,
    lock_notices,
    namespace_notices,
)
from gpuyard.plan.guards.moves import moves
from gpuyard.plan.guards.storage_edits import existing_would_delete
from gpuyard.stack.model.assets import Asset, stored_assets
from gpuyard.stack.model.notices import Notice, refusal
from gpuyard.stack.model.plan import ClusterPlan, Plan, VolumePlan
from gpuyard.stack.model.state import StackState
from pulumi_gpuyard.assembly.deletions import Deletion, deletions
from pulumi_gpuyard.base.component import as_message
from pulumi_gpuyard.base.kept import report
from pulumi_gpuyard.base.lookups import lookups, once
from pulumi_gpuyard.base.program_end import at_the_end
from pulumi_gpuyard.kube.existing import ExistingCluster

_STACK = "gpuyard:index:GpuStack"


def typed_storage(cluster: ClusterPlan | None = None) -> StackState:
    """Returns what the typed volumes held before this update. With `cluster`, it leaves out other clusters' storage."""
    held = lookups().state.held().resources
    typed = (each for each in held if any(it.startswith("gpuyard:storage:") for it in each.types))
    return StackState(tuple(each for each in typed if not cluster or _may_own(cluster, Asset.from_state(each))))


def live_claim_notices(plan: Plan, state: StackState, data: StackState) -> Iterator[Notice]:
    """Asks the cluster for the claims of each chart and namespace that goes. `data` holds the plan's storage."""
    if moves(plan, state):
        return
    for namespace, release in leaving_charts(plan, state):
        yield from chart_notices(namespace, release, ExistingCluster(plan).claims(namespace))
    for namespace in leaving_namespaces(plan, state):
        claims = map(Asset.from_claim, ExistingCluster(plan).claims(namespace))
        yield from namespace_notices(plan, namespace, claims, data)


class Departures:
    """Collects what a program makes, and sees to the rest once the program's own code has run."""

    def __init__(self) -> None:
        self._volumes: list[tuple[ClusterPlan, VolumePlan | pulumi.Output[VolumePlan]]] = []
        self._clusters: list[tuple[Plan, StackState]] = []
        self._stacks: set[str] = set()
        self._deletions: list[Deletion] = []
        if lookups().state.held().resources:
            self._wait_for_the_end()

    @classmethod
    def watch(cls) -> "Departures":
        return once("departures", cls)

    def add(self, cluster: ClusterPlan, volume: VolumePlan | pulumi.Output[VolumePlan]) -> None:
        """Notes a typed volume."""
        self._volumes.append((cluster, volume))

    def add_cluster(self, plan: Plan, state: StackState) -> None:
        """Notes a typed cluster, with its part of the state."""
        self._clusters.append((plan, state))

    def add_stack(self, name: str) -> None:
        """Notes a `GpuStack`, which guards its own storage."""
        self._stacks.add(name)

    def delete(self, plan: Plan, state: StackState, parent: pulumi.Resource) -> None:
        """Notes what the plan's `delete: true` keys delete. `state` holds the plan's storage."""
        self._deletions += deletions(plan, state, parent)
        if self._deletions:
            self._wait_for_the_end()

    def _wait_for_the_end(self) -> None:
        at_the_end("departures", self._finish)

    async def _finish(self, failure: BaseException | None) -> None:
        known = [(on, await each.future() if isinstance(each, pulumi.Output) else each) for on, each in self._volumes]
        with as_message():
            notices = list(self._notices([(on, each) for on, each in known if isinstance(each, VolumePlan)]))
            if isinstance(failure, Exception):
                # The program did not get to all of its volumes, and a refusal would hide why.
                if any(each.stops != "nothing" for each in notices):
                    raise failure
                return
            report(notices)
            for each in self._deletions if lookups().deploying and not failure else ():
                await asyncio.to_thread(_carry_out, each)

    def _notices(self, volumes: list[tuple[ClusterPlan, VolumePlan]]) -> Iterator[Notice]:
        stack, held = pulumi.get_stack(), lookups().state.held()
        for asset, kept in stored_assets(typed_storage()):
            uses = [each for on, each in volumes if _names(each, asset) and (each.spec.existing or _may_own(on, asset))]
            if any((each.asset.id, each.asset.kind) == (asset.id, asset.kind) for each in self._deletions):
                yield from lock_notices(asset, held)
            elif not uses:
                yield departure(asset, kept, stack, typed=True)
            elif all(each.spec.existing for each in uses) and not kept:
                yield refusal(existing_would_delete(asset.name))
        for name in sorted({each.name for each in held.of_type(_STACK)} - self._stacks):
            for asset, kept in stored_assets(held.under(_STACK, name)):
                yield departure(asset, kept, stack, typed=True)
        for plan, state in self._clusters:
            own = {each.key: each for on, each in volumes if on.names.owner == plan.cluster.names.owner}
            deleted = {key: each for key, each in own.items() if each.spec.delete}
            whole = replace(plan, volumes={key: own[key] for key in own.keys() - deleted}, deleted_volumes=deleted)
            yield from live_claim_notices(whole, state, typed_storage(plan.cluster))
        for gone in self._deletions:
            users = (
                each
                for on, each in volumes
                if _names(each, gone.asset)
                and not each.spec.delete
                and (each.spec.existing or _may_own(on, gone.asset))
            )
            if user := next(users, None):
                yield refusal(f"The volume {user.key} uses {gone.asset}, which {gone.volume.key} says to delete.")
            yield Notice(
                f"This update DELETES {gone.asset} and its data: volumes.{gone.volume.key} has `delete: true`."
            )


def _names(volume: VolumePlan, asset: Asset) -> bool:
    return (volume.spec.kind, volume.name) == (asset.kind, asset.name)


def _may_own(cluster: ClusterPlan, asset: Asset | None) -> bool:
    """Tells whether storage can be this cluster's. Two clusters may each have a claim of one name."""
    return not asset or not asset.traits.in_cluster or asset.owner in ("", cluster.names.owner)


def _carry_out(deletion: Deletion) -> None:
    try:
        if deletion.carry_out:
            deletion.carry_out()
    except GpuyardError as error:
        fix = "If a pod still writes to it, first run pulumi up without that mount and without `delete`."
        raise GpuyardError(f"Cannot delete {deletion.asset}: {error.cause}", f"{error.fix} {fix}".strip()) from None
