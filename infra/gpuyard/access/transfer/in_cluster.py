"""The sides of a copy that only a pod can reach: a claim or file system, and a running workload."""

import contextlib

from gpuyard.access.connection import connect
from gpuyard.access.pods import running_members
from gpuyard.access.snapshot import Snapshot
from gpuyard.access.transfer.helper import volume_store
from gpuyard.access.transfer.pod import PodStore
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.plan.helper_job import helper_job
from gpuyard.stack.model.plan import Draft, VolumePlan


def of_volume(plan: Draft, volume: VolumePlan) -> contextlib.AbstractContextManager[PodStore]:
    return volume_store(connect(plan).kube, helper_job(plan, volume))


def of_workload(plan: Draft, key: str, rank: str | None) -> PodStore:
    live = connect(plan)
    try:
        members = running_members(live.kube, Snapshot(live).workloads[key], plan.config.address)
    except GpuyardError as error:
        mounts = {mount.volume.key: mount.path for pod in plan.workloads[key].pods for mount in pod.mounts}
        hints = [f"What it wrote to {path} is in {volume}:" for volume, path in mounts.items()]
        raise GpuyardError("\n".join([str(error), *hints])) from None
    member = next((each for each in members if rank in (None, each.name)), None)
    if not member:
        raise GpuyardError(f"{key} has no running rank {rank}. It has {listing([m.name for m in members], 'and')}.")
    return PodStore(member)
