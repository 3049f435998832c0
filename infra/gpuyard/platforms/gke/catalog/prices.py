"""List prices in US dollars. None means unknown, never free."""

from collections.abc import Callable
from functools import cache

from gpuyard.platforms.gke.catalog.tables import rows
from gpuyard.stack.model.hardware import Machine

CLUSTER_PER_HOUR = 0.10
EXTENDED_SUPPORT_PER_HOUR = 0.50
NAT_PER_NODE_HOUR = 0.0014
NAT_PER_GIB = 0.045
ADDRESS_PER_HOUR = 0.005
"""An external address of a node or of Cloud NAT."""

QUOTED_REGION = "us-central1"
"""The only region for which the prices below are known."""
REGION_CEILING = 2
"""Times its price there, the most that a thing costs elsewhere. The catalog's dearest case is 1.75 times."""
LOAD_BALANCER_PER_HOUR = 0.025
"""Each costs at most this: it is the price of a region's first five forwarding rules."""
HYPERDISK_PERFORMANCE = (0.005, 0.04)
"""Per month, for each IOPS and MiB/s above those that are free."""
AUTOPILOT_POD = (0.0445, 0.0049225)
"""Per vCPU hour and GiB hour."""
AUTOPILOT_PREMIUM = (0.003, 0.00035)
"""The same, on top of a GPU node's own price."""

_COLUMNS = {"spot": "spot", "flex-start": "flex_start", "queued": "flex_start"}


def node_per_hour(machine: Machine, gpu: str | None, gpus: int, region: str, capacity: str) -> float | None:
    """Returns the hourly price of a machine with its GPUs and bundled SSDs. A reservation is billed as on demand."""
    return _node(machine, gpu, gpus, lambda item: _price(item, region, capacity))


def node_ceiling(machine: Machine, gpu: str | None, gpus: int, region: str, capacity: str) -> float | None:
    """Returns the most that a node costs in an hour. Spot and flex-start are discounts on the price on demand."""

    def ceiling(item: str) -> float | None:
        here, quoted = (_price(item, at, capacity) or _price(item, at, "on-demand") for at in (region, QUOTED_REGION))
        return here or (quoted and quoted * REGION_CEILING)

    return _node(machine, gpu, gpus, ceiling)


def _node(machine: Machine, gpu: str | None, gpus: int, price_of: Callable[[str], float | None]) -> float | None:
    parts = [(machine.name, 1), *([(gpu, gpus)] if gpu and not machine.gpu else [])]
    prices = [(price_of(item), count) for item, count in parts]
    return sum(price * count for price, count in prices if price) if all(p for p, _ in prices) else None


def _price(item: str, region: str, capacity: str) -> float | None:
    price = _hourly(region).get(item, {}).get(_COLUMNS.get(capacity, "on_demand"))
    return float(price) if price else None


def gib_per_month(item: str, region: str) -> float | None:
    """Returns the monthly price of one GiB. `item` is a disk type, `local-ssd`, `bucket` or `filestore-TIER`."""
    return _storage(region).get(item)


def sold_in(machine: Machine, region: str) -> bool | None:
    """Tells whether a machine without a GPU exists in the region; None if the catalog cannot tell."""
    return machine.name in _hourly(region) if _hourly(region) and "custom" not in machine.name else None


@cache
def _hourly(region: str) -> dict[str, dict[str, str]]:
    return {row["item"]: row for row in rows("hourly-prices", region)}


@cache
def _storage(region: str) -> dict[str, float]:
    return {row["item"]: float(row["gib_month"]) for row in rows("storage-prices", region)}
