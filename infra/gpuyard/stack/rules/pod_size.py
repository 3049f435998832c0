"""A pod, with its sidecars and shared memory, must fit on one node."""

from collections.abc import Callable, Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.units import MIB, cores, round_down, size
from gpuyard.stack.model.plan import Draft, PodPlan, WorkloadPlan

POD_GPUS = Rule("pod-gpus", "A pod cannot ask for more GPUs than one node has.")
POD_SIZE = Rule("pod-size", "A pod and its sidecars must fit what a node can allocate, or Autopilot's limits.")
SHM = Rule("shm", "Shared memory and Ray's object store count toward the pod's memory limit.")

DIMENSIONS: tuple[tuple[str, Callable[[int], str], Callable[[int], int]], ...] = (
    ("cpu", cores, lambda amount: amount - amount % (1000 if amount >= 4000 else 10)),
    ("memory", size, round_down),
    ("disk", size, round_down),
)


def check(plan: Draft) -> Iterator[Finding]:
    for workload, pod in plan.pods():
        if pod.pool.valid:
            yield from _gpus(plan, workload, pod)
        if pod.spec.memory or (pod.pool.valid and workload.path not in plan.spec.incomplete):
            yield from _shared_memory(pod)


def _gpus(plan: Draft, workload: WorkloadPlan, pod: PodPlan) -> Iterator[Finding]:
    pool, at = pod.pool, pod.at("gpus")
    if pod.gpus <= pool.slots:
        return
    fixes = []
    if pool.slots and pod.role != "head" and hasattr(workload.spec, "nodes"):
        kind = " with kind: torch-job" if workload.spec.kind == "job" else ""
        fixes.append(f"and use nodes: {-(-pod.gpus * pod.replicas // pool.slots)}{kind}")
    counts = pool.gpu.counts(plan.cluster.sizes_nodes) if pool.gpu else []
    if larger := next((count for count in counts if count >= pod.gpus), None):
        fixes.append(f"or give the pool gpusPerNode: {larger}")
    message = f"one pod gets one node's GPUs: it asks for {pod.gpus}, and a node of {pool.key} has {pool.slots}"
    yield POD_GPUS.error(at, message, ", ".join(fixes), {at: pool.slots})


def too_large(plan: Draft, pod: PodPlan, advise: Callable[[int, str], tuple[str, str]]) -> Iterator[Finding]:
    """Refuses a pod that no node of its pool holds. Each platform applies this, since it knows the nodes.

    `advise` gets the index of a dimension and its limit as text. It returns the reason for that, and any way to more.
    """
    pool = pod.pool
    for index, (key, show, rounded) in enumerate(DIMENSIONS):
        limit, at = pool.pod_limit.amounts[index], pod.at(key)
        asked, sidecars = pod.requests.amounts[index], pod.sidecars.amounts[index]
        if limit is None or not pool.valid:
            continue
        budget = pool.pod_budget.amounts[index] if plan.cluster.makes_pools else limit
        safe = rounded((budget or 0) - sidecars)
        if asked + sidecars > limit:
            most = max(limit - sidecars, 0)
            most -= most % MIB if index else 0
            beside = f" beside {show(sidecars)} for sidecars" if sidecars else ""
            why, fix = advise(index, show(limit - (limit % MIB if index else 0)))
            message = f"{show(asked)} does not fit: {why}, so a pod can have {show(most)}{beside}"
            if safe > (MIB if index else 0) and not pod.helper:
                yield POD_SIZE.error(at, message, fix and f"or {fix}", {at: show(safe)})
            else:
                yield POD_SIZE.error(at, message, fix or "use a larger node")


def _shared_memory(pod: PodPlan) -> Iterator[Finding]:
    memory = pod.requests.memory
    if not memory:
        return
    if pod.shm >= memory:
        at, half = pod.at("shm"), round_down(memory // 2)
        message = f"shared memory counts toward the {size(memory)} memory limit, and {size(pod.shm)} leaves nothing"
        yield SHM.error(at, message, "or raise memory", {at: size(half) if half else None})
