"""The list price of one node, one volume, or a set of pods."""

from dataclasses import replace

from gpuyard.base.units import GIB, HOURS_PER_MONTH, TIB, Limits, Resources
from gpuyard.platforms.gke.catalog import prices
from gpuyard.platforms.gke.catalog.allocatable import allocatable
from gpuyard.platforms.gke.catalog.disks import FREE_IOPS, FREE_MIBPS, HYPERDISK, hyperdisk_performance
from gpuyard.platforms.gke.catalog.hardware import machines_for
from gpuyard.stack.model.hardware import Machine
from gpuyard.stack.model.money import Money, dearest, total
from gpuyard.stack.model.plan import ClusterPlan, PoolPlan, VolumePlan
from gpuyard.stack.platform import Copies
from gpuyard.stack.resolve.packing import nodes_needed
from gpuyard.stack.resolve.unpriced import on_nodes, patch_effects, patched, pod_patch_effects

_AUTOPILOT_GIB_PER_CORE = (1, 6.5)
"""Autopilot raises a pod's smaller request until the two are within these ratios, and bills the result."""


def node_per_hour(cluster: ClusterPlan, pool: PoolPlan, machine: Machine | None = None) -> Money:
    """Returns a node's hourly cost.

    That includes its disks, and its address or its share of Cloud NAT. With a `fallback`, the dearest capacity counts.
    """
    machine = machine or pool.machine
    if not machine:
        return Money.of(None, f"the nodes of {pool.key}")
    shape = (machine, pool.gpu_type, pool.gpus, cluster.region)
    node = dearest(
        Money.of(
            prices.node_per_hour(*shape, capacity),
            f"{machine.name} ({capacity}) in {cluster.region}",
            prices.node_ceiling(*shape, capacity),
        )
        for capacity in pool.capacities
    )
    disks = {machine.boot_disk: pool.disk_gib, "local-ssd": (pool.local_ssds - machine.fixed_ssds) * machine.ssd_gib}
    parts = [_disk(item, max(gib, 0), cluster.region).times(1 / HOURS_PER_MONTH) for item, gib in disks.items()]
    rest = total([*parts, Money(prices.NAT_PER_NODE_HOUR if cluster.spec.private_nodes else prices.ADDRESS_PER_HOUR)])
    # Without the machine's price, its few cents of disk would make a misleading lower bound.
    return patched(total([node, rest]) if node.known else node.up_to(rest.most), pool.path, pool.spec.patch)


def volume_per_month(cluster: ClusterPlan, volume: VolumePlan, disk: str | None = None) -> Money:
    """Returns a volume's monthly cost. `disk` is a claim's kind of disk, if that is known."""
    kind, path = volume.spec.kind, ("volumes", volume.key)
    if kind == "bucket":
        rate = None if patch_effects(path, volume.spec.patch) else prices.gib_per_month("bucket", cluster.region)
        return Money.of(None, f"what {volume.name} holds" + (f", at ${rate:g} per GiB" if rate else ""))
    if kind == "claim":
        disk = disk if volume.size else None
        return (
            _disk(disk, -(-volume.size // GIB), cluster.region) if disk else Money.of(None, f"the claim {volume.name}")
        )
    per_gib = _stored(f"{kind}-{volume.tier}", cluster.region)
    cost = per_gib.times(volume.size / GIB)
    if kind == "filestore" and volume.size < TIB:
        cost = cost.up_to(per_gib.most * (TIB - volume.size) / GIB, "Filestore's fee for a share of less than 1Ti")
    return patched(cost, path, volume.spec.patch)


def pods_per_hour(cluster: ClusterPlan, pool: PoolPlan, pods: Copies, min_nodes: int) -> Money:
    if cluster.kind == "autopilot":
        effects = [effect for pod, _ in pods for effect in pod_patch_effects(pod)]
        if pool.gpus:
            return _autopilot_nodes(cluster, pool, pods, min_nodes).unbounded(*effects)
        return total(_autopilot_pod(cluster, pool, pod.total).times(count) for pod, count in pods).unbounded(*effects)
    return on_nodes(node_per_hour(cluster, pool), pool, pods, min_nodes)


def pod_rates(cluster: ClusterPlan) -> tuple[Money, Money] | None:
    if cluster.kind != "autopilot":
        return None
    per_core, per_gib = (quoted_price(cluster.region, each, "Autopilot pods") for each in prices.AUTOPILOT_POD)
    return per_core.without("the disks of Autopilot's pods and nodes"), per_gib


def _disk(item: str, gib: int, region: str) -> Money:
    """Returns a disk's monthly cost."""
    parts = [_stored(item, region).times(gib)]
    if item == HYPERDISK and parts[0].most:
        (iops, mibps), (per_iops, per_mibps) = hyperdisk_performance(gib), prices.HYPERDISK_PERFORMANCE
        extra = (iops - FREE_IOPS) * per_iops + (mibps - FREE_MIBPS) * per_mibps
        parts.append(quoted_price(region, extra, "Hyperdisk's IOPS and throughput"))
    return total(parts)


def _stored(item: str, region: str) -> Money:
    price = prices.gib_per_month(item, region)
    return Money(price) if price else quoted_price(region, prices.gib_per_month(item, prices.QUOTED_REGION), item)


def quoted_price(region: str, price: float | None, what: str) -> Money:
    """Returns a price that the catalog has for one region only. In any other it gives a ceiling."""
    here = price if region == prices.QUOTED_REGION else None
    return Money.of(here, f"{what} in {region}", None if price is None else price * prices.REGION_CEILING)


def _autopilot_pod(cluster: ClusterPlan, pool: PoolPlan, size: Resources) -> Money:
    (least, most), (per_core, per_gib) = _AUTOPILOT_GIB_PER_CORE, prices.AUTOPILOT_POD
    cores, gib = size.cpu / 1000, size.memory / GIB
    price = max(cores, gib / most) * per_core + max(gib, cores * least) * per_gib
    cost = quoted_price(cluster.region, price, "Autopilot pods")
    if pool.spec.capacity != "on-demand":
        cost = Money.of(None, f"Autopilot pods ({pool.spec.capacity}) in {cluster.region}", cost.most)
    return cost.without("the disks of Autopilot's pods and nodes")


def _autopilot_nodes(cluster: ClusterPlan, pool: PoolPlan, pods: Copies, min_nodes: int) -> Money:
    """Returns the hourly cost of Autopilot's GPU nodes.

    It bills the smallest machine that holds the largest pod, and a premium on it.
    """
    if not (pool.gpu and (machines := machines_for(pool.gpu.name, pool.gpus))):
        return node_per_hour(cluster, pool).times(max(nodes_needed(pool, pods), min_nodes))
    sizes = [pod.total for pod, _ in pods] or [pool.pod_budget.or_else(Resources())]
    need = Resources(max(each.cpu for each in sizes), max(each.memory for each in sizes))
    machine = next((each for each in machines if need.within(allocatable(each))), machines[-1])
    room = allocatable(machine)
    nodes = nodes_needed(replace(pool, pod_limit=Limits(room.cpu, room.memory, pool.pod_limit.disk)), pods)
    premium = pool.gpu.autopilot_premium
    if premium is not None:
        per_core, per_gib = prices.AUTOPILOT_PREMIUM
        premium = premium * pool.gpus + machine.cpus * per_core + machine.memory / GIB * per_gib
    fee = quoted_price(cluster.region, premium, f"Autopilot's premium on {pool.gpu.name}")
    node = total([node_per_hour(cluster, pool, machine), fee])
    return node.without("the disks of Autopilot's pods and nodes").times(max(nodes, min_nodes))
