"""A pool's GPU, machine, disks and sharing must exist together."""

import datetime
from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.text import listing, nearest
from gpuyard.base.units import GIB, size
from gpuyard.platforms.gke.catalog.custom_machines import nearest_shape
from gpuyard.platforms.gke.catalog.hardware import cpu_machine_names, gpu_machines, gpus, machines_for, takes
from gpuyard.platforms.gke.catalog.tables import DATE
from gpuyard.stack.model.hardware import Gpu, Machine
from gpuyard.stack.model.names import SYSTEM_POOL
from gpuyard.stack.model.plan import Draft, PoolPlan
from gpuyard.stack.spec.entries import MISSING_KEY

UNKNOWN_GPU = Rule("unknown-gpu", "The GPU must be in the catalog. To use a newer one, give `machineType` and `zones`.")
UNKNOWN_MACHINE = Rule("unknown-machine", "The machine type must be in the catalog.")
NODE_MACHINE = Rule("node-machine", "The machine must be one that Google makes, and that GKE can use as a node.")
GPU_COUNT = Rule("gpu-count", "`gpusPerNode` must be a count that Google offers for this GPU.")
MACHINE = Rule("machine-gpu", "The machine type must support this GPU and this `gpusPerNode`.")
END_OF_SUPPORT = Rule("end-of-support", "Google must still support the GPU; a warning comes 90 days before the end.")
DISK = Rule("node-disk", "The boot disk and local SSDs must be ones that the machine can have.")
DRIVER = Rule("gpu-driver", "On Autopilot, GKE always installs the GPU driver.")
SHARING = Rule(
    "sharing", "MIG needs a GPU and a partition size that support it, and a pod can ask for only one time-shared GPU."
)
FAST_NETWORK = Rule("fast-network", "GPUDirect needs a machine that has it, and pods that take all of a node's GPUs.")


def check(plan: Draft) -> Iterator[Finding]:
    for pool in plan.pools.values():
        if pool.machine_type and not pool.machine:
            yield _unknown_machine(pool)
        if pool.gpus:
            yield from _gpu(plan, pool)
        elif pool.spec.gpu or (pool.machine and pool.machine.gpu):
            at = (*pool.path, "gpu" if pool.spec.gpu else "machineType")
            yield MACHINE.error(at, "this is a pool without GPUs", edit={at: None})
        if plan.cluster.kind == "standard":
            yield from _as_node(pool)
            yield from _disks(pool)
        elif pool.gpus and pool.spec.driver == "none":
            at = (*pool.path, "driver")
            yield DRIVER.warning(at, "this has no effect: on Autopilot, GKE installs the driver", edit={at: None})
        yield from _sharing(pool)
        if pool.spec.fast_network and pool.machine and not pool.fast_network:
            able = [machine.name for machine in gpu_machines().values() if machine.fast_network]
            at = (*pool.path, "fastNetwork")
            yield FAST_NETWORK.error(at, f"gpuyard sets it up on {listing(able, 'and')}", edit={at: None})
    for _, pod in plan.pods():
        at = pod.at("gpus")
        if pod.pool.spec.sharing and pod.pool.spec.sharing.time_slices and pod.gpus > 1:
            yield SHARING.error(at, f"a node refuses a pod with {pod.gpus} time-shared GPUs", edit={at: 1})
        if pod.pool.fast_network and 0 < pod.gpus < pod.pool.gpus:
            message = f"with {pod.gpus} of the node's {pod.pool.gpus} GPUs, this pod gets the ordinary network"
            yield FAST_NETWORK.warning(at, message, edit={at: pod.pool.gpus})


def _unknown_machine(pool: PoolPlan) -> Finding:
    at, fitting = (*pool.path, "machineType"), machines_for(pool.gpu_type, pool.gpus) if pool.gpu else []
    meant = nearest(pool.machine_type or "", [each.name for each in fitting] if pool.gpus else cpu_machine_names())
    return UNKNOWN_MACHINE.error(at, f"the catalog has no machine type {pool.machine_type}", edit={at: meant})


def _as_node(pool: PoolPlan) -> Iterator[Finding]:
    machine, at = pool.machine, (*pool.path, "machineType")
    if not machine or not pool.valid:
        return
    if machine.name == "f1-micro":
        yield NODE_MACHINE.error(at, "GKE refuses f1-micro, which has too little memory for a node", edit={at: None})
    elif pool.key == SYSTEM_POOL and machine.arch == "arm64" and not machine.gpu:
        message = "operators, and the pods that wait for `after`, cannot run here: GKE taints Arm nodes"
        yield NODE_MACHINE.warning(at, message, edit={at: None})
    elif (shape := nearest_shape(machine)) != machine.name:
        message = f"Google may refuse {machine.name}: a custom machine has only some counts of vCPUs and memory sizes"
        yield NODE_MACHINE.warning(at, message, edit={at: shape})


def _gpu(plan: Draft, pool: PoolPlan) -> Iterator[Finding]:
    at, gpu = (*pool.path, "gpu"), pool.gpu
    short = [each.short_names[0] for each in gpus().values()]
    if not pool.gpu_type:
        if pool.path not in plan.spec.incomplete:
            yield MISSING_KEY.error(at, f"a pool needs a GPU: {listing(short)}", "add one, or set gpusPerNode: 0")
        return
    if not gpu:
        meant = nearest(pool.gpu_type.removeprefix("nvidia-").removeprefix("tesla-"), short)
        message = f"the catalog has no GPU {pool.gpu_type}; it has {listing(short, 'and')}"
        yield UNKNOWN_GPU.error(at, message, "" if meant else "choose one", {at: meant} if meant else None)
    else:
        yield from _support(gpu, pool)
        yield from _shape(gpu, pool, autopilot=plan.cluster.kind == "autopilot")
    ignored = (GPU_COUNT if gpu else UNKNOWN_GPU).name in plan.spec.ignored
    if ignored and plan.cluster.kind == "standard" and not pool.machine_type:
        yield MISSING_KEY.error(
            (*pool.path, "machineType"), "gpuyard's catalog has no machine type for this pool", "add one"
        )


def _support(gpu: Gpu, pool: PoolPlan) -> Iterator[Finding]:
    if gpu.end_of_support:
        days = (datetime.date.fromisoformat(gpu.end_of_support) - datetime.date.today()).days
        # Only an end that the catalog saw happen is an error: a date that merely passed may have been moved.
        report = END_OF_SUPPORT.error if gpu.end_of_support <= DATE else END_OF_SUPPORT.warning
        if days <= 90:
            message = f"support for {gpu.name} {'ended' if days < 0 else 'ends'} on {gpu.end_of_support}"
            yield report((*pool.path, "gpu"), message, "move to a newer GPU, such as l4")


def _shape(gpu: Gpu, pool: PoolPlan, autopilot: bool) -> Iterator[Finding]:
    counts = gpu.counts(autopilot)
    if not counts:
        message = f"Autopilot does not offer {gpu.name}"
        yield GPU_COUNT.error((*pool.path, "gpu"), message, edit={("cluster", "kind"): "standard"})
    elif pool.gpus not in counts:
        at, meant = (*pool.path, "gpusPerNode"), next((count for count in counts if count > pool.gpus), counts[-1])
        message = f"a node has {listing(counts)} of {gpu.name}, not {pool.gpus}"
        yield GPU_COUNT.error(at, message, edit={at: meant})
    elif pool.machine and not takes(pool.machine, gpu, pool.gpus):
        at, fitting = (*pool.path, "machineType"), gpu.default_machines[pool.gpus]
        message = f"{_describe(pool.machine, gpu, pool.gpus)}; {fitting} fits {pool.gpus} x {gpu.name}"
        yield MACHINE.error(at, message, edit={at: fitting})


def _describe(machine: Machine, gpu: Gpu, count: int) -> str:
    if machine.gpu:
        memory = " (the 40 GB card)" if machine.gpu == "nvidia-tesla-a100" else ""
        return f"{machine.name} has {machine.gpus} x {machine.gpu}{memory}"
    if machine.series == "n1" and count in gpu.n1_limits:
        return "{} is past the {} vCPUs and {} GiB that these GPUs allow".format(machine.name, *gpu.n1_limits[count])
    return f"{machine.name} does not take this GPU"


def _disks(pool: PoolPlan) -> Iterator[Finding]:
    if not 15 <= pool.disk_gib <= 65536:
        at = (*pool.path, "diskSize")
        yield DISK.error(at, f"a boot disk has 15Gi to 64Ti, not {size(pool.disk_gib * GIB)}", edit={at: "200Gi"})
    machine, wanted, at = pool.machine, pool.spec.local_ssds, (*pool.path, "localSsds")
    if not machine or wanted is None or not pool.valid:
        return
    counts = (machine.fixed_ssds,) if machine.fixed_ssds else (0, *machine.optional_ssds)
    if "lssd" in machine.name and not machine.gpu and not machine.optional_ssds:
        return  # it comes with SSDs, and the catalog does not know how many
    if wanted and pool.gpu and (zones := pool.gpu.local_ssd_zones) and not set(pool.zones) <= set(zones):
        yield DISK.error(at, f"{pool.gpu.name} has local SSD only in {listing(zones, 'and')}", edit={at: None})
    elif wanted not in counts:
        meant = next((count for count in counts if count > wanted), counts[-1])
        yield DISK.error(at, f"{machine.name} takes {listing(counts)} local SSDs, not {wanted}", edit={at: meant})


def _sharing(pool: PoolPlan) -> Iterator[Finding]:
    sharing, at = pool.spec.sharing, (*pool.path, "sharing")
    if not sharing:
        return
    if not pool.gpus or (pool.machine and pool.machine.fractional):
        yield SHARING.error(at, "this pool has no whole GPU to share", edit={at: None})
    elif pool.fast_network:
        yield SHARING.error(at, "a pod on a fast network takes all of its node's GPUs", edit={at: None})
    elif sharing.mig and pool.gpu and not pool.gpu.mig:
        yield SHARING.error((*at, "mig"), f"{pool.gpu.name} has no MIG", edit={at: {"timeSlices": 2}})
    elif sharing.mig and pool.gpu and sharing.mig not in pool.gpu.mig:
        meant = nearest(sharing.mig, pool.gpu.mig) or next(iter(pool.gpu.mig))
        message = f"{pool.gpu.name} splits into {listing(pool.gpu.mig)}, not {sharing.mig}"
        yield SHARING.error((*at, "mig"), message, edit={(*at, "mig"): meant})
