"""Decides what a destroy deletes and keeps, and whether it may go ahead. `destroy` carries that out."""

from dataclasses import dataclass

from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.lifecycle.stack_file import StackFile, has_moved, where_deployed
from gpuyard.plan import check
from gpuyard.platforms.choice import platform_of
from gpuyard.stack.model.money import Money
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.model.retention import Declared, Storage, Stored, declared_data, stored_data
from gpuyard.stack.model.state import StackState


@dataclass(frozen=True)
class Kept:
    storage: Storage
    per_month: Money


@dataclass(frozen=True)
class Conflict:
    """Storage that the stack file and the state disagree about."""

    stored: Stored
    declared: Declared | None
    """None if the file no longer names it."""

    def __str__(self) -> str:
        if self.stored.locked and self.declared and not self.declared.kept:
            return (
                f"Destroy could not empty {self.stored.storage}: it was kept from an earlier destroy, "
                "and no update has finished since the stack reused it."
            )
        wish = "the stack file no longer names it"
        if self.declared:
            wish = f"{self.declared.key} says to {_verb(self.declared.kept)} it"
        return f"Destroy would {_verb(self.stored.kept)} {self.stored.storage}, as of the last update, but {wish}."


@dataclass(frozen=True)
class DestroyPlan:
    deleted: tuple[Storage, ...] = ()
    kept: tuple[Kept, ...] = ()
    conflicts: tuple[Conflict, ...] = ()


def preview_destroy(file: StackFile, state: StackState, as_deployed: bool = False) -> DestroyPlan:
    """Returns what a destroy would do. Raises GpuyardError if that could go against what the stack file says."""
    draft, name = file.draft, file.config.address
    moved = bool(draft and has_moved(draft, state))
    planned = plan_destroy(state, where_deployed(draft, state) if draft and moved else draft)
    if as_deployed:
        return planned
    if not file.readable and planned.deleted:
        cause = f"Destroy would delete {listing(planned.deleted, 'and')}, and the stack file cannot be read."
        raise _refusal(cause, f"Fix the file (see gpuyard check -s {name})", name)
    if not planned.conflicts:
        return planned
    accepted = check(file.config).ok
    if accepted and not moved:
        raise _refusal(" ".join(map(str, planned.conflicts)), f"Run pulumi up -s {name} first, or undo the edit", name)
    # No update can apply this file, so only a loss of data is worth stopping for. Storage that a sound file for
    # another cluster does not name is no such loss: it was declared with onDestroy: delete.
    if losses := [each for each in planned.conflicts if not each.stored.kept and (each.declared or not accepted)]:
        other = "Undo the change of project or cluster" if moved else f"Fix the file (see gpuyard check -s {name})"
        raise _refusal(" ".join(map(str, losses)), f"{other}, and run pulumi up -s {name} first", name)
    return planned


def plan_destroy(state: StackState, draft: Draft | None = None) -> DestroyPlan:
    """Works out what `pulumi destroy` would do to data. `draft` is None for a stack that no file describes.

    Pulumi goes by the state, so an edit of `onDestroy` is a conflict until an update has applied it.
    """
    declared = declared_data(draft) if draft else {}
    deleted, kept, conflicts = [], [], []
    for stored in filter(None, map(stored_data, state.resources)):
        wish = declared.get(stored.storage)
        if draft and (stored.locked or stored.kept != (wish.kept if wish else True)):
            conflicts.append(Conflict(stored, wish))
        if not stored.kept:
            deleted.append(stored.storage)
        elif draft and wish and wish.volume:
            per_month = platform_of(draft.cluster).volume_per_month(draft, wish.volume)
            kept.append(Kept(stored.storage, per_month))
        else:
            kept.append(Kept(stored.storage, Money.of(None, f"what {stored.storage.name} holds")))
    return DestroyPlan(tuple(deleted), tuple(kept), tuple(conflicts))


def _refusal(cause: str, to_follow_the_file: str, name: str) -> GpuyardError:
    return GpuyardError(
        f"Nothing was destroyed. {cause}",
        f"{to_follow_the_file}. To destroy it as of the last update instead: gpuyard down -s {name} --as-deployed",
    )


def _verb(kept: bool) -> str:
    return "keep" if kept else "delete"
