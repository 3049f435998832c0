"""Destroys a stack as its destroy plan says, also after an interrupted update or with its cluster gone."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpuyard.access.connection import providers_in
from gpuyard.access.outage import BRIEF, patiently
from gpuyard.access.stacks import engine_of
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.clients.engine import PulumiFailed
from gpuyard.lifecycle.console import Console
from gpuyard.lifecycle.destroy_plan import DestroyPlan, preview_destroy
from gpuyard.lifecycle.lost_clusters import forget_objects, uses_context, why_unreachable
from gpuyard.lifecycle.operations import diagnosing, through_outage
from gpuyard.lifecycle.ownership import Ownership
from gpuyard.lifecycle.repair import open_for_update
from gpuyard.lifecycle.running_work import ended_by_destroy, running_work
from gpuyard.lifecycle.stack_file import StackFile
from gpuyard.platforms.live import live_platform_in
from gpuyard.runs.unfinished import clear_teams
from gpuyard.stack.model.state import Resource, StackState
from gpuyard.stack.spec.config import StackConfig


@dataclass(frozen=True)
class DestroyOptions:
    cluster_gone: bool = False
    """The user says that its existing cluster is no more."""
    as_deployed: bool = False
    """Keep and delete data as the last update had it, whatever the file says now."""
    outage_seconds: float = BRIEF
    """How long to wait for a cluster that does not answer."""
    agreed: bool = False
    """The user has agreed to whatever this ends and deletes, and is not asked again."""


class DestroyUnfinished(GpuyardError):
    """Pulumi began to destroy the stack, and failed."""


def destroy(file: StackFile, console: Console, options: DestroyOptions) -> DestroyPlan:
    """Destroys a stack, and returns what that did."""
    name = file.config.address
    with _telling_what_bills(file.config, console), diagnosing(name, file.draft, console):
        engine, state = open_for_update(file, console)
        if not state.resources:
            return DestroyPlan()
        planned = preview_destroy(file, state, options.as_deployed)
        if gone := _gone_elsewhere(state, console, options):
            planned = preview_destroy(file, forget_objects(engine, gone, console), as_deployed=True)
            state = engine.state()
        _obtain_consent(name, state, planned, console, options)
        losing = f" This DELETES {listing(planned.deleted, 'and')}." if planned.deleted else ""
        console.progress(f"Destroying {file.config.stack}.{losing}")
        _clear_teams(state, console.progress)
        try:
            with diagnosing(name, file.draft, console):
                through_outage(engine, console, lambda: engine.destroy(console.progress), options.outage_seconds)
        except PulumiFailed:
            fix = f"Run gpuyard down -s {name} again."
            raise DestroyUnfinished(f"The destroy did not finish, and what is left still bills. {fix}") from None
        # A member may have made more before Pulumi took their rights away.
        kept = (each for each in state.resources if each.retained or not each.is_real)
        _clear_teams(StackState(tuple(kept)), console.progress)
    Ownership(file.config).release()
    return planned


def _obtain_consent(
    name: str, state: StackState, planned: DestroyPlan, console: Console, options: DestroyOptions
) -> None:
    """Names what the destroy ends and deletes. Raises GpuyardError unless the user agrees, or nothing is lost."""
    try:
        work = patiently(lambda: running_work(state), limit=BRIEF)
        losses = [str(each) for each in ended_by_destroy(state, work)]
    except GpuyardError as error:
        losses = [f"perhaps jobs and workspaces: the cluster cannot be asked for them. {error}"]
    losses += [f"{each} would be DELETED, with its data" for each in planned.deleted]
    if losses:
        console.progress("\n  ".join([f"Destroying {name} ends or deletes:", *losses]))
    if options.agreed:
        return
    answer = console.confirm(f"Destroy {name}?" + ("" if losses else " No work is ended, and no data is deleted."))
    if answer is False or (answer is None and losses):
        fix = f"To go ahead all the same: gpuyard down -s {name} --yes" if answer is None else ""
        raise GpuyardError("Nothing was destroyed.", fix)


def _clear_teams(state: StackState, say: Callable[[str], None]) -> None:
    try:
        clear_teams(state)
    except GpuyardError as error:
        say(f"What the teams' members have made may stay, or hold up the destroy. {error}")


def _gone_elsewhere(state: StackState, console: Console, options: DestroyOptions) -> list[Resource]:
    """Returns the providers whose cluster has gone by the user's word. Refuses an existing cluster that is silent."""
    providers, gone = providers_in(state), []
    # The user's word is about those that do not answer. Among several, a cloud answers for those that the stack made.
    for provider in providers:
        owned = live_platform_in(provider).owns_cluster(provider)
        if owned and not (options.cluster_gone and len(providers) == 1):
            continue
        if trouble := why_unreachable(provider, console, options.outage_seconds):
            if not options.cluster_gone:
                fix = "Nothing was destroyed. If that cluster no longer exists, pass --cluster-gone."
                if not owned and not uses_context(provider):
                    fix += " If its endpoint or certificate has changed, run pulumi up first."
                raise GpuyardError(str(trouble), fix)
            gone.append(provider)
    return gone


@contextlib.contextmanager
def _telling_what_bills(config: StackConfig, console: Console) -> Iterator[None]:
    """After an interrupt, says whether anything is left, and how to finish."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        name, is_up = config.address, True
        with contextlib.suppress(GpuyardError, KeyboardInterrupt):
            state = engine_of(config).state()
            is_up = state.is_up or bool(state.pending)
        left = f"What is left of {name} still bills. Finish with gpuyard down -s {name}."
        with contextlib.suppress(OSError):  # the terminal may have gone
            console.progress(f"Interrupted. {left if is_up else f'{name} was destroyed anyway.'}")
        raise
