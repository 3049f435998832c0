"""The prices with which the ledger charges a pod."""

from gpuyard.agent.shares import PoolRate, Price, Rates
from gpuyard.base.units import GIB
from gpuyard.plan.cost import pods_per_hour
from gpuyard.platforms.choice import platform_of
from gpuyard.stack.model.money import Money
from gpuyard.stack.model.plan import ClusterPlan, Draft, PoolPlan
from gpuyard.stack.resolve.unpriced import patched


def rates_of(plan: Draft) -> Rates:
    by_pod = platform_of(plan.cluster).pod_rates(plan.cluster)
    pools = [_rate(plan.cluster, each) for each in plan.pools.values() if each.gpus or not by_pod]
    return Rates(pools, *map(_price, by_pod or ()))


def _rate(cluster: ClusterPlan, pool: PoolPlan) -> PoolRate:
    node = patched(pods_per_hour(cluster, pool, [], 1), ("cluster",), cluster.spec.patch)
    cores, gib = (pool.pod_limit.cpu or 0) / 1000, (pool.pod_limit.memory or 0) / GIB
    return PoolRate(pool.node_selector, pool.spec.gpu_resource, pool.gpus, pool.slots, cores, gib, _price(node))


def _price(amount: Money) -> Price:
    return Price(amount.known, sorted(amount.unknown))
