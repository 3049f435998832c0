"""What a destroy deletes and keeps."""

from dataclasses import dataclass

from gpuyard.base.errors import GpuyardError
from gpuyard.platforms import platform_of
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

    def refuse_conflicts(self, stack: str) -> None:
        """Raises GpuyardError if the destroy would not do what the stack file says."""
        if self.conflicts:
            causes = " ".join(map(str, self.conflicts))
            raise GpuyardError(f"Nothing was destroyed. {causes} Run pulumi up -s {stack} first, or undo the edit.")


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


def _verb(kept: bool) -> str:
    return "keep" if kept else "delete"
