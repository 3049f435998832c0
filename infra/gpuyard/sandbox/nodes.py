"""What nodes look like: from a node pool at Google, from a pod on Autopilot, or from an existing pool."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from kubernetes.utils import parse_quantity

from gpuyard.base.units import GIB, TIB, Resources
from gpuyard.clients.kube import Object
from gpuyard.platforms.gke.catalog.allocatable import SYSTEM_LOAD, allocatable
from gpuyard.platforms.gke.catalog.hardware import find_gpu, find_machine, machines_for
from gpuyard.platforms.gke.catalog.zones import availability, item_of
from gpuyard.platforms.gke.pools import GKE
from gpuyard.stack.model.hardware import Machine
from gpuyard.stack.model.plan import PoolPlan

ZONE = "topology.kubernetes.io/zone"
GROUP_LABEL = f"{GKE}gke-nodepool"
GPU = "nvidia.com/gpu"
_AMPLE = Resources(512_000, 8 * TIB, 64 * TIB)
"""For a node whose size nobody has stated."""


@dataclass(frozen=True)
class NodeGroup:
    name: str
    labels: dict[str, str]
    taints: list[dict[str, str]]
    size: Resources
    devices: dict[str, int]
    zones: list[str]
    least: int
    most: int
    load: Resources = Resources()
    """What the system's own pods request on each node."""
    queued: bool = False

    def node(self, name: str, zone: str | None) -> Object:
        offered = {**self.size.quantities(), "pods": "110", **{key: str(count) for key, count in self.devices.items()}}
        labels = {**self.labels, GROUP_LABEL: self.name, "kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
        return {
            "metadata": {"name": name, "labels": labels | ({ZONE: zone} if zone else {})},
            "spec": {"taints": self.taints},
            "status": {
                "capacity": offered,
                "allocatable": offered,
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }

    def suits(self, pod: Object) -> bool:
        """Tells whether a new node is worth trying for this pod spec. The scheduler has the last word."""
        labels = self.labels | {GROUP_LABEL: self.name}
        selector = {key: value for key, value in pod.get("nodeSelector", {}).items() if "kubernetes.io/" not in key}
        tolerated = {each.get("key") for each in pod.get("tolerations", [])}
        devices = {name for name in requests(pod) if name not in ("cpu", "memory", "ephemeral-storage")}
        return (
            selector.items() <= labels.items()
            and (None in tolerated or all(taint["key"] in tolerated for taint in self.taints))
            and (bool(selector) or devices <= self.devices.keys())
        )

    def nodes_for(self, pods: list[Object]) -> int:
        offered = {**self.size.minus(self.load).quantities(), **self.devices}
        needs = (requests(pod) for pod in pods)
        fits = [
            min((parse_quantity(offered[key]) // n for key, n in need.items() if n and key in offered), default=100)
            for need in needs
        ]
        return sum(-(-count // max(int(each), 1)) for each, count in Counter(fits).items())


def requests(pod: Object) -> dict[str, Any]:
    """Adds up the requests of a pod spec's containers and sidecars."""
    total: dict[str, Any] = {}
    sidecars = [each for each in pod.get("initContainers", []) if each.get("restartPolicy") == "Always"]
    for container in (*pod["containers"], *sidecars):
        for name, amount in container.get("resources", {}).get("requests", {}).items():
            total[name] = total.get(name, 0) + parse_quantity(amount)
    return total


def from_node_pool(pool: Object) -> NodeGroup:
    """Returns the nodes of a pool as GKE's API describes it."""
    config, scaling = pool["config"], pool.get("autoscaling", {})
    machine = find_machine(config["machineType"])
    streaming = config.get("gcfsConfig", {}).get("enabled", False)
    ssds = config.get("ephemeralStorageLocalSsdConfig", {}).get("localSsdCount", 0)
    newer = int(pool["version"].split(".")[1]) >= 37
    size = allocatable(machine, config["diskSizeGb"], ssds, streaming, newer) if machine else _AMPLE
    labels = {**config.get("labels", {}), "node.kubernetes.io/instance-type": config["machineType"]}
    labels |= {
        f"{GKE}gke-{name}": "true" for name, key in (("spot", "spot"), ("flex-start", "flexStart")) if config.get(key)
    }
    taints = [each | {"effect": each["effect"].title().replace("_", "")} for each in config.get("taints", [])]
    devices = {}
    for accelerator in config.get("accelerators", []):
        kind, count = accelerator["acceleratorType"], accelerator["acceleratorCount"]
        slices = accelerator.get("gpuSharingConfig", {}).get("maxSharedClientsPerGpu", 1)
        devices[GPU] = _slots(kind, count, accelerator.get("gpuPartitionSize"), slices)
        labels |= {f"{GKE}gke-accelerator": kind, f"{GKE}gke-accelerator-count": count}
    queued = pool.get("queuedProvisioning", {}).get("enabled", False)
    taints += [_taint(f"{GKE}gke-queued", "true")] if queued else []
    taints += [_taint("kubernetes.io/arch", "arm64")] if machine and machine.arch == "arm64" else []
    zones = pool["locations"]
    least = most = pool.get("initialNodeCount", 0) * len(zones)
    if scaling.get("enabled"):
        least, most = (
            scaling.get(f"total{end}NodeCount") or scaling.get(f"{end.lower()}NodeCount", 0) * len(zones)
            for end in ("Min", "Max")
        )
    return NodeGroup(pool["name"], labels, taints, size, devices, zones, least, most, SYSTEM_LOAD, queued)


def for_autopilot(pod: Object, compute_class: Object | None, region: str, queued: bool) -> NodeGroup | None:
    """Returns the nodes that Autopilot would make for a pod spec; None if it has no machine for it."""
    selector, need = pod.get("nodeSelector", {}), requests(pod)
    wanted = compute_class["spec"]["priorities"][0].get("gpu", {}) if compute_class else {}
    gpu = find_gpu(wanted.get("type") or selector.get(f"{GKE}gke-accelerator", ""))
    count = int(wanted.get("count") or selector.get(f"{GKE}gke-accelerator-count") or need.get(GPU, 0))
    asked = Resources(int(need.get("cpu", 0) * 1000), int(need.get("memory", 0)))
    machines: list[Machine] = machines_for(gpu.name, count) if gpu else [] if GPU in need else machines_for(None, 0)
    # Its published limits are what Autopilot admits, and they leave less for the system than Standard needs.
    limit = gpu.autopilot.get(count) if gpu else None
    machine = next((each for each in machines if asked.plus(SYSTEM_LOAD).within(allocatable(each))), None)
    if not machine and not (machines and limit and asked.within(limit)):
        return None
    size = replace((allocatable(machine) if machine else asked.plus(SYSTEM_LOAD)), disk=_AMPLE.disk)
    machine = machine or machines[-1]
    zones = (
        availability().offered(item_of(machine, gpu.name), region) if gpu else availability().regions.get(region, [])
    )
    sharing = (selector.get(f"{GKE}gke-gpu-partition-size"), selector.get(f"{GKE}gke-max-shared-clients-per-gpu", 1))
    devices = {GPU: _slots(gpu.name, count, *sharing)} if gpu else {}
    name = f"auto-{machine.name}-{abs(hash((*sorted(selector.items()), queued))) % 10**4}"
    labels = {**selector, "node.kubernetes.io/instance-type": machine.name}
    return NodeGroup(
        name, labels, [_taint(GPU, "present")] if gpu else [], size, devices, zones, 0, 1000, SYSTEM_LOAD, queued
    )


def from_existing_pool(name: str, pool: PoolPlan | None) -> NodeGroup:
    """Returns the nodes of a pool on an existing cluster. With no pool, those are the cluster's ordinary nodes."""
    if not pool:
        return NodeGroup(name, {}, [], Resources(64_000, 256 * GIB, TIB), {}, [], 1, 100)
    spec = pool.spec
    size = pool.pod_limit.or_else(_AMPLE)
    devices = {key: count * max(pool.gpus, 1) for key, count in spec.extra_resources.items()}
    devices |= {spec.gpu_resource: pool.gpus} if pool.gpus else {}
    taints = [_taint(each["key"], each.get("value", "")) for each in pool.tolerations if "key" in each]
    taints = list({taint["key"]: taint for taint in taints}.values())
    return NodeGroup(name, dict(spec.node_selector), taints, size, devices, [], min(spec.max_nodes, 8), spec.max_nodes)


def _slots(gpu_type: str, count: float, partition: str | None, slices: str | float) -> int:
    gpu = find_gpu(gpu_type)
    return int(count) * int(slices) * (gpu.mig.get(partition or "", 1) if gpu else 1)


def _taint(key: str, value: str) -> dict[str, str]:
    return {"key": key, "value": value, "effect": "NoSchedule"}
