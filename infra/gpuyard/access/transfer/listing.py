"""Lists what a place holds."""

import posixpath

from gpuyard.access.transfer.copy_plan import Place
from gpuyard.access.transfer.store import FOLDER, Entry, partial_mark
from gpuyard.base.errors import GpuyardError
from gpuyard.plan.helper_job import MOUNT

_NOT_THE_USERS = (f"{MOUNT}/lost+found", f"{MOUNT}/.gpuyard")


def listed(place: Place, recursive: bool) -> dict[str, Entry]:
    """Returns a folder's entries by their paths below it, in order. A file is listed under its own name."""
    top = place.store.stat(place.path)
    if top is None:
        raise GpuyardError(f"There is nothing at {place.shown}.")
    if top is not FOLDER:
        return {posixpath.basename(place.path): top}
    found, start = place.store.entries([place.path], recursive), len(place.path.rstrip("/")) + 1
    return {
        path[start:]: found[path] for path in sorted(found) if path not in _NOT_THE_USERS and not partial_mark(path)
    }
