"""Where a stack's jobs could write their results, and how to fetch them."""

import posixpath
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.stack.model.plan import MountPlan, Plan


@dataclass(frozen=True)
class ResultFolder:
    mount_path: str
    place: str
    command: str | None
    """The `gpuyard cp` that fetches it. None if no path of the volume reaches it."""
    needs_cluster: bool


def result_folders(plan: Plan, destroyed: bool) -> Iterator[ResultFolder]:
    """Yields the writable mounts whose data still exists."""
    own = (
        workload
        for workload in plan.workloads.values()
        if workload.path[0] == "workloads" and not workload.spec.is_manual
    )
    mounts = (mount for workload in own for pod in workload.pods for mount in pod.mounts if not mount.read_only)
    for mount in {
        (each.volume.key, each.sub_path): each for each in mounts if each.volume.keep or not destroyed
    }.values():
        volume, is_bucket = mount.volume, mount.volume.traits.object_store
        place = f"gs://{volume.name}" if is_bucket else f"the {volume.spec.kind} {volume.name}"
        place += f"/{mount.sub_path}" if mount.sub_path else ""
        source = _path_in_volume(plan, mount) or (place if is_bucket else None)
        target = posixpath.normpath(f"gpuyard-results/{plan.config.stack}/{volume.key}/{mount.sub_path or ''}")
        command = shlex.join(["gpuyard", "cp", "-s", plan.config.address, source, target]) if source else None
        yield ResultFolder(mount.path, place, command, destroyed and plan.cluster.owned and not is_bucket)


def _path_in_volume(plan: Plan, mount: MountPlan) -> str | None:
    """Returns a mount's folder as `cp` names it, or None if its subPath lies outside the volume's own."""
    volume = mount.volume
    inside = posixpath.relpath(f"/{mount.sub_path or ''}", f"/{volume.spec.sub_path or ''}")
    if inside.split("/")[0] == "..":
        return None
    return f"{'volume/' * (volume.key in plan.workloads)}{volume.key}:{'' if inside == '.' else inside}"
