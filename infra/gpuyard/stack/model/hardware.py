"""What a platform's catalog says of a GPU and a machine, and of where they are offered."""

from dataclasses import dataclass, field

from gpuyard.base.units import Resources

CAPACITIES = ("on-demand", "spot", "flex-start", "reservation")


@dataclass(frozen=True)
class Gpu:
    name: str
    short_names: list[str]
    default_machines: dict[int, str]
    """By GPU count. Frozen: changing an entry would recreate the nodes of live pools."""
    n1_limits: dict[int, tuple[int, int]]
    """For GPUs that attach to N1 machines: the most vCPUs and GiB, by count."""
    autopilot: dict[int, Resources | None]
    """The largest pod by count; None where Google publishes no limit."""
    autopilot_premium: float | None
    mig: dict[str, int]
    quota: dict[str, str | None]
    end_of_support: str | None
    local_ssd_zones: list[str] | None
    memory_gb: int | None = None

    def counts(self, autopilot: bool) -> list[int]:
        """Returns how many of it a node can have."""
        return list(self.autopilot if autopilot else self.default_machines)


@dataclass(frozen=True)
class Machine:
    name: str
    series: str
    cpus: int
    memory: int
    arch: str = "amd64"
    gpu: str | None = None
    """The GPU that is built in."""
    gpus: int = 0
    fractional: bool = False
    shared_core: bool = False
    fixed_ssds: int = 0
    optional_ssds: tuple[int, ...] = ()
    ssd_gib: int = 375
    boot_disk: str = "pd-balanced"
    capacities: tuple[str, ...] = CAPACITIES
    fast_network: str | None = None
    compact_nodes: int = 0
    """The most nodes in a compact placement; 0 if there is none."""

    @property
    def family(self) -> str:
        """`a3` for A3 High, Mega, Edge and Ultra alike."""
        return self.series.partition("-")[0]


@dataclass(frozen=True)
class Availability:
    date: str = ""
    regions: dict[str, list[str]] = field(default_factory=dict)
    offers: dict[str, list[str]] = field(default_factory=dict)
    """Zones by item: a GPU machine type, or a GPU that attaches to N1."""
    disputed: dict[str, list[str]] = field(default_factory=dict)
    """Zones that only one of the two sources lists."""

    def offered(self, item: str, region: str | None = None) -> list[str]:
        """Zones that any source lists."""
        zones = sorted([*self.offers.get(item, []), *self.disputed.get(item, [])])
        return [zone for zone in zones if region in (None, region_of(zone))]


def region_of(location: str) -> str:
    return "-".join(location.split("-")[:2])
