"""A job's list of pools must give it different places to run, and each entry must decide all of its GPUs."""

import re
from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.stack.manifests.pod import POOL_VARIABLE
from gpuyard.stack.model.plan import Draft, WorkloadPlan
from gpuyard.stack.rules.variables import EMPTY
from gpuyard.stack.spec.workloads import Run

POOL_LIST = Rule(
    "pool-list",
    "The entries of a job's `pool` must differ, and each must place all of the job's GPUs. `moveAfter` needs two.",
    fatal=True,
)
_NEEDS_POOL = re.compile(rf"\$({POOL_VARIABLE}\b|\{{{POOL_VARIABLE}\}})")


def check(plan: Draft) -> Iterator[Finding]:
    for key, written in plan.spec.enabled.items():
        workload = plan.workloads.get(key)
        if not workload or not isinstance(written, Run) or (*workload.path, "pool") in plan.spec.dropped:
            continue
        if "move_after" in written.model_fields_set and len(written.pool_entries) < 2:
            at, message = (*workload.path, "moveAfter"), "this job has no other pool to move to"
            yield POOL_LIST.error(at, message, "or list several under pool", {at: None})
        if workload.entry is None:
            yield from _unset_variable(workload, written)
        elif not workload.ray_cluster:
            yield from _repeated(workload)
            yield from _groups(workload, written)


def _repeated(workload: WorkloadPlan) -> Iterator[Finding]:
    """Refuses an entry that asks for the same nodes as an earlier one, since it has no better chance."""
    sizes = [(each.spec.pool, [(pod.replicas, pod.gpus) for pod in each.pods]) for each in workload.entries]
    for index, size in enumerate(sizes):
        if (first := sizes.index(size)) < index:
            message = f"pool[{first}] already asks {size[0]} for the same nodes and GPUs"
            fix = "remove this entry, or give it other nodes or gpus"
            yield POOL_LIST.error((*workload.path, "pool", index), message, fix)


def _groups(workload: WorkloadPlan, written: Run) -> Iterator[Finding]:
    """Refuses a head or worker group whose own keys would keep it from moving with the job."""
    moving = [pod for pod in workload.working_pods if "pool" in pod.inherited]
    fixed = [pod for pod in workload.working_pods if pod.gpus and pod not in moving]
    for pod in fixed:
        message = f"a job takes all its GPUs from one entry of its pool, and those of {pod.role} would not move with it"
        at = (*pod.path, "gpus" if pod.role == "head" and not pod.spec.pool else "pool")
        yield POOL_LIST.error(at, message, "or give the job one pool", {at: None})
    if not moving and not fixed:
        message = "the head and every worker group have a place of their own, so no pod would use this list"
        at = (*workload.path, "pool")
        yield POOL_LIST.error(at, message, "or remove the pool of a group", {at: None})
    has_gpus = written.pool_entries[workload.entry or 0].gpus is not None
    if has_gpus and moving and not any("gpus" in pod.inherited for pod in moving):
        at, message = (*workload.path, "gpus"), "every group on this pool sets its own gpus, so this has no effect"
        yield POOL_LIST.error(at, message, "or remove theirs", {at: None})


def _unset_variable(workload: WorkloadPlan, spec: Run) -> Iterator[Finding]:
    script = "\n".join([*spec.setup, *([spec.command] if isinstance(spec.command, str) else spec.command or [])])
    is_set = POOL_VARIABLE in spec.env | spec.secret_env or f"{POOL_VARIABLE}=" in script
    if _NEEDS_POOL.search(script) and not is_set:
        message = f"${POOL_VARIABLE} is set only for a job whose pool is a list"
        fix = f"write pool: [{{pool: {spec.pool or 'NAME'}}}], or set the variable in env"
        yield EMPTY.warning((*workload.path, "pool"), message, fix)
