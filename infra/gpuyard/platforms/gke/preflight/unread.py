"""The warning for something that Google would not tell."""

from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import Finding
from gpuyard.platforms.gke.rules.live import UNREAD


def unread(what: str, error: GpuyardError) -> Finding:
    """Returns a finding at no key, so that each of several is shown."""
    return UNREAD.warning((), f"{what} could not be checked: {error.cause}", error.fix or "try again")
