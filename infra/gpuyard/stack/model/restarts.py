"""Which edits restart a deployed workload. That depends on what was edited, and on what the workload is doing."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Fingerprint:
    """What a workload is made from, in the parts that have different effects. A state stores it."""

    own: str = ""
    """A hash of its own keys and code."""
    place: str = ""
    """A hash of what its pools, volumes and namespace do to its pods."""
    start: str = ""
    """A hash of what it waits for, and of how it reaches the servers that it cannot do without."""
    images: str = ""
    """A hash of the registries that its images are pulled from."""
    variables: dict[str, str] = field(default_factory=dict)
    """The addresses that other workloads offer it, such as MLflow's."""


@dataclass(frozen=True)
class Activity:
    """What a deployed workload is doing. The default is what to assume without a look at the cluster."""

    running: bool = True
    ended: bool = False
    cannot_pull: bool = False


def restarts(old: Fingerprint, new: Fingerprint, activity: Activity, is_job: bool) -> bool:
    """Tells whether an update replaces a workload's objects."""
    if old.own != new.own:
        return True
    if activity.ended:
        return False
    if old.place != new.place or (old.images != new.images and activity.cannot_pull):
        return True
    if not is_job:
        return old.start != new.start or (old.variables != new.variables and not activity.running)
    # A job that waits keeps its place in the queue, unless it could not start or would look for a server that is gone.
    return not activity.running and (old.start != new.start or not old.variables.items() <= new.variables.items())
