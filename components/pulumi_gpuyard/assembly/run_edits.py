"""Holds an update up against the work on the cluster, so that none is ended, stranded or erased without a word."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from gpuyard.base.errors import GpuyardError
from gpuyard.migrations.provisions import as_key
from gpuyard.plan.guards.cuts import Cut, pool_cuts, queue_cuts
from gpuyard.plan.guards.run_guard import has_changed, run_notices
from gpuyard.plan.guards.team_guard import departed_members, history_notices, member_notices
from gpuyard.plan.publishing import checked_from
from gpuyard.stack.model.names import END_RUNS_VARIABLE, PUBLISHED_LABEL, TEAM_LABEL
from gpuyard.stack.model.notices import Notice
from gpuyard.stack.model.plan import Draft, Plan
from gpuyard.stack.model.publication import KEY, Publication
from gpuyard.stack.model.state import Resource, StackState
from gpuyard.stack.resolve.provisions import Provisions
from pulumi_gpuyard.base.diagnostics import warn
from pulumi_gpuyard.base.lookups import lookups
from pulumi_gpuyard.base.program_end import at_the_end

if TYPE_CHECKING:
    from gpuyard.clients.kube import Kube

_LIMITS = ("teams", "pools")


class RunEdits:
    """One GpuStack's update. `before` and `after` are what it has prepared for runs. The cluster's client is slow to
    load, so each part that needs it is imported where it is used."""

    def __init__(
        self, plan: Plan, state: StackState, before: dict[str, Provisions] | None, after: dict[str, Provisions]
    ) -> None:
        self._plan, self._state, self._after, self._is_known = plan, state, after, before is not None
        self._published = dict(_publications(state))
        # An update that failed has recorded its `after`, and may have left the publications as they were.
        self._before = dict(before or {})
        for each in self._published.values():
            has = after.get(each.namespace, {})
            offered = {thing: has.get(thing, "") for thing in map(as_key, each.provides)}
            self._before[each.namespace] = offered | self._before.get(each.namespace, {})
        namespaces = state.of_type("kubernetes:core/v1:Namespace")
        self._removed = {each.labels[TEAM_LABEL] for each in namespaces if TEAM_LABEL in each.labels} - set(plan.teams)

    def notices(self) -> Iterator[Notice]:
        """Asks the cluster for its unfinished work, but only if the update takes something away or changes it."""
        is_changed = not self._is_known or has_changed(self._before, self._after)
        own = next((each for each in self._published.values() if not each.team), None)
        written = self._plan.config.sections
        is_edited = own and any((own.sections.get(key) or None) != (written.get(key) or None) for key in _LIMITS)
        lowered = list(queue_cuts(self._state, self._plan))
        old = self._deployed(own) if own and (is_changed or is_edited or lowered) else None
        lowered += pool_cuts(old, self._plan) if old else ()
        departed = departed_members(old, self._plan) if old else {}
        if lookups().deploying and self._published:
            at_the_end(f"withdrawn {self._plan.cluster.names.prefix}", self._finish)
            self._withdraw(lowered)
        if not (is_changed or lowered or departed or self._removed):
            return
        from gpuyard.runs.unfinished import unfinished_in

        stack = self._plan.config.address
        try:
            work, histories = unfinished_in(self._state, old), list(self._histories())
        except GpuyardError as error:
            yield Notice(
                f"This update may end runs that were submitted, and the cluster cannot be asked for them. {error}"
            )
            return
        found = list(run_notices(stack, work, self._before, self._after, lowered))
        agreed = bool(os.environ.get(END_RUNS_VARIABLE))
        yield from (replace(each, stops="nothing") if agreed else each for each in found)
        yield from member_notices(self._plan, departed, work)
        yield from histories
        if not agreed and any(each.stops != "nothing" for each in found):
            way = f"To go ahead whatever becomes of that work: {END_RUNS_VARIABLE}=1 pulumi up -s {stack}"
            yield Notice(way, "preview and update")

    def _deployed(self, own: Publication) -> Draft | None:
        return checked_from(own, self._plan.config.project.root).draft

    def _histories(self) -> Iterator[Notice]:
        from gpuyard.runs.team_spaces import TeamSpace, team_namespaces

        for team, namespace in team_namespaces(self._state).items():
            if team in self._removed and self._kube:
                history = TeamSpace(self._kube, team, namespace).history()
                yield from history_notices(self._plan, team, history)

    def _withdraw(self, lowered: list[Cut] | None) -> None:
        """Closes to submits what this update takes away or lowers. With None, it opens everything again."""
        from gpuyard.runs.withdrawal import withdraw

        with contextlib.suppress(GpuyardError):  # the update itself will say what is wrong with the cluster
            for name, namespace in self._published if self._kube else ():
                assert self._kube
                had = self._before[namespace].keys() if lowered is not None else set[str]()
                cut = {each.thing for each in lowered or ()} & had
                withdraw(self._kube, namespace, name, cut | (had - self._after.get(namespace, {}).keys()))

    async def _finish(self, failure: BaseException | None) -> None:
        if failure:
            await asyncio.to_thread(self._withdraw, None)
        elif self._removed:
            from gpuyard.runs.unfinished import clear_teams

            try:
                await asyncio.to_thread(clear_teams, self._state, self._removed)
            except GpuyardError as error:
                warn(f"What the members of a removed team have made may stay, or hold up this update. {error}")

    @cached_property
    def _kube(self) -> "Kube | None":
        from gpuyard.access.connection import kube_of, providers_in

        return next(map(kube_of, providers_in(self._state)), None)


def _publications(state: StackState) -> Iterator[tuple[tuple[str, str], Publication]]:
    """Yields what the last update published, by its name and namespace. Unlike the cluster, the state is ours alone."""
    for each in filter(_is_publication, state.of_type("kubernetes:core/v1:ConfigMap")):
        with contextlib.suppress(GpuyardError):
            found = Publication.from_text(each.inputs["data"][KEY])
            yield (each.physical_name, found.namespace), found


def _is_publication(resource: Resource) -> bool:
    return PUBLISHED_LABEL in resource.labels and isinstance((resource.inputs.get("data") or {}).get(KEY), str)
