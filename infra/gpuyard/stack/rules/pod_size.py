"""A pod, with its sidecars and shared memory, must fit on one node."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.units import MIB, cores, round_down, size
from gpuyard.platforms.gke.catalog.allocatable import HEADROOM
from gpuyard.platforms.gke.catalog.hardware import machines_for
from gpuyard.stack.model.plan import Draft, PodPlan, WorkloadPlan
from gpuyard.stack.resolve.pools import with_machine

POD_GPUS = Rule("pod-gpus", "A pod cannot ask for more GPUs than one node has.")
POD_SIZE = Rule("pod-size", "A pod and its sidecars must fit what a node can allocate, or Autopilot's limits.")
TIGHT = Rule("tight-fit", "A pod should leave room on its node for GKE's system pods, or it may stay Pending.")
SHM = Rule("shm", "Shared memory and Ray's object store count toward the pod's memory limit.")

_DIMENSIONS: tuple[tuple[str, Callable[[int], str], Callable[[int], int]], ...] = (
    ("cpu", cores, lambda amount: amount - amount % (1000 if amount >= 4000 else 10)),
    ("memory", size, round_down),
    ("disk", size, round_down),
)


def check(plan: Draft) -> Iterator[Finding]:
    for workload, pod in plan.pods():
        if pod.pool.valid:
            yield from _gpus(plan, workload, pod)
            yield from _size(plan, pod)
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
    counts = pool.gpu.counts(plan.cluster.kind == "autopilot") if pool.gpu else []
    if larger := next((count for count in counts if count >= pod.gpus), None):
        fixes.append(f"or give the pool gpusPerNode: {larger}")
    message = f"one pod gets one node's GPUs: it asks for {pod.gpus}, and a node of {pool.key} has {pool.slots}"
    yield POD_GPUS.error(at, message, ", ".join(fixes), {at: pool.slots})


def _size(plan: Draft, pod: PodPlan) -> Iterator[Finding]:
    pool = pod.pool
    for index, (key, show, rounded) in enumerate(_DIMENSIONS):
        limit, at = pool.pod_limit.amounts[index], pod.at(key)
        asked, sidecars = pod.requests.amounts[index], pod.sidecars.amounts[index]
        if limit is None:
            continue
        budget = pool.pod_budget.amounts[index] if plan.cluster.kind == "standard" else limit
        safe = rounded((budget or 0) - sidecars)
        if asked + sidecars > limit:
            most = max(limit - sidecars, 0)
            most -= most % MIB if index else 0
            beside = f" beside {show(sidecars)} for sidecars" if sidecars else ""
            why = _describe_limit(plan, pod, show, index, limit)
            message = f"{show(asked)} does not fit: {why}, so a pod can have {show(most)}{beside}"
            fix = _larger_node(plan, pod, index)
            if safe > (MIB if index else 0) and not pod.helper:
                yield POD_SIZE.error(at, message, fix and f"or {fix}", {at: show(safe)})
            else:
                yield POD_SIZE.error(at, message, fix or "use a larger node")
        elif (
            getattr(pod.spec, key)
            and pool.node_allocatable
            and 0 < pool.node_allocatable.minus(HEADROOM).amounts[index] < asked + sidecars
            and 0 < safe < asked
        ):
            message = f"{show(asked)} leaves little of {pool.machine_type} for GKE's own pods, and may stay Pending"
            yield TIGHT.warning(at, message, edit={at: show(safe)})


def _describe_limit(plan: Draft, pod: PodPlan, show: Callable[[int], str], index: int, limit: int) -> str:
    pool = pod.pool
    most = show(limit - (limit % MIB if index else 0))
    if plan.cluster.kind == "autopilot":
        return f"Autopilot allows {most} " + (f"with {pool.gpus} x {pool.gpu_type}" if pool.gpus else "without a GPU")
    if not pool.machine:
        return f"a node of {pool.key} has {most}"
    nominal = (pool.machine.cpus * 1000, pool.machine.memory, 0)[index]
    has = f" has {show(nominal)}, but" if nominal else ""
    return f"{pool.machine_type}{has} can allocate {most} after the system's share"


def _larger_node(plan: Draft, pod: PodPlan, index: int) -> str:
    pool = pod.pool
    if plan.cluster.kind != "standard":
        return ""
    where = ".".join(map(str, pool.path))
    if index == 2:
        return f"raise {where}.{'localSsds' if pool.local_ssds else 'diskSize'}"
    for count in [pool.gpus, *(n for n in (pool.gpu.default_machines if pool.gpu else ()) if n > pool.gpus)]:
        for machine in machines_for(pool.gpu_type, count):
            if with_machine(pool, machine, plan.cluster).pod_limit.allows(replace(pod.total, disk=0)):
                more = f" with gpusPerNode: {count}" if count != pool.gpus else ""
                return f"set {where}.machineType: {machine.name}{more}, which holds it"
    return ""


def _shared_memory(pod: PodPlan) -> Iterator[Finding]:
    memory = pod.requests.memory
    if not memory:
        return
    if pod.shm >= memory:
        at, half = pod.at("shm"), round_down(memory // 2)
        message = f"shared memory counts toward the {size(memory)} memory limit, and {size(pod.shm)} leaves nothing"
        yield SHM.error(at, message, "or raise memory", {at: size(half) if half else None})
    store = pod.spec.start_params.get("object-store-memory", "")
    if store.isdecimal() and int(store) >= memory and "plasma-directory" not in pod.spec.start_params:
        at = (*pod.at("startParams"), "object-store-memory")
        message = f"an object store of {size(int(store))} does not fit the {size(memory)} memory limit"
        yield SHM.error(at, message, "or raise memory", {at: str(pod.shm)})
