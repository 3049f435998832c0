"""Asks Compute Engine where some GPUs can be had: its advice on Spot capacity, and the project's quota."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from gpuyard.base.errors import GpuyardError
from gpuyard.platforms.gke.catalog.wish import Wish
from gpuyard.platforms.gke.client.rest import CONNECTIONS, GoogleError, GoogleRest, Object
from gpuyard.platforms.gke.preflight.limits import Quota, Quotas
from gpuyard.stack.model.hardware import region_of

T = TypeVar("T")
_SPOT = {"scheduling": {"provisioningModel": "SPOT"}}
_PERMISSIONS = {
    "the chance": "compute.advice.capacity",
    "the preemptions": "compute.advice.capacityHistory",
    "the Spot price": "compute.advice.capacityHistory",
    "the quota": "compute.projects.get and compute.regions.get",
}
ALL_REGIONS = "GPUS_ALL_REGIONS"


@dataclass(frozen=True)
class Period:
    start: str
    end: str
    value: float


@dataclass(frozen=True)
class GpuQuota:
    metric: str
    quota: Quota


@dataclass(frozen=True)
class ZoneOutlook:
    zone: str
    chance: float | None
    """Google's score, from 0 to 1, for getting all of the nodes as Spot."""
    uptime: float | None
    """The seconds for which most of them would run."""
    preemptions: list[Period]
    """Of the Spot machines that stopped in each period, the share that was preempted. Oldest first."""
    prices: list[Period]
    """A Spot node's dollars an hour in the zone's region. Oldest first."""
    quotas: dict[str, GpuQuota]
    """What the nodes would draw on in the region, by capacity."""


@dataclass
class Gap:
    """Something that Google did not tell, in one or more places and for one reason."""

    what: str
    cause: str
    fix: str
    places: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Outlook:
    zones: list[ZoneOutlook]
    """The likeliest first."""
    all_regions: Quota | None
    gaps: list[Gap]
    answered: bool
    """Whether Google answered any request."""


def outlook_for(google: GoogleRest, wish: Wish, zones: list[str]) -> Outlook:
    """Asks about all zones at once. A request that fails leaves a gap, and takes no other answer with it."""
    asker, regions = _Asker(google, wish), sorted(set(map(region_of, zones)))
    spot = zones if "spot" in wish.machine.capacities else []
    # Google does not say whether the price of an N1 machine includes the GPUs that are attached to it.
    priced = regions if spot and wish.machine.gpu else []
    with ThreadPoolExecutor(CONNECTIONS) as threads:
        questions = (
            threads.map(lambda region: asker.ask("the quota", region, asker.quotas), regions),
            threads.map(lambda zone: asker.ask("the chance", zone, asker.scores), spot),
            threads.map(lambda zone: asker.ask("the preemptions", zone, asker.preemptions), spot),
            threads.map(lambda region: asker.ask("the Spot price", region, asker.prices), priced),
        )
        read = [each for each in questions[0] if each]
        quotas = {each.region: asker.gpu_quotas(each, read[0]) for each in read}
        scores = dict(zip(spot, questions[1], strict=True))
        preemptions = dict(zip(spot, questions[2], strict=True))
        prices = dict(zip(priced, questions[3], strict=True))
    found = [
        ZoneOutlook(
            zone,
            *scores.get(zone) or (None, None),
            preemptions.get(zone) or [],
            prices.get(region_of(zone)) or [],
            quotas.get(region_of(zone), {}),
        )
        for zone in zones
    ]
    found.sort(key=lambda each: (each.chance is None, -(each.chance or 0), each.zone))
    unread = [Gap("the quota", each.message, each.fix) for quotas_ in read for each in quotas_.warnings]
    return Outlook(found, read[0].get(ALL_REGIONS) if read else None, [*asker.gaps(), *unread], asker.answered)


class _Asker:
    def __init__(self, google: GoogleRest, wish: Wish) -> None:
        self._google, self._wish = google, wish
        self._failures: list[tuple[str, str, GpuyardError]] = []
        self.answered = False

    def ask(self, what: str, place: str, question: Callable[[str], T]) -> T | None:
        """Returns the answer, or notes why there is none."""
        try:
            answer = question(place)
        except GpuyardError as error:
            self._failures.append((what, place, error))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            self._failures.append(
                (what, place, GpuyardError(f"Its answer cannot be read: {error!r}", "Try again later."))
            )
        else:
            self.answered = True
            return answer
        return None

    def gaps(self) -> list[Gap]:
        found: dict[object, Gap] = {}
        for what, place, error in sorted(self._failures, key=lambda each: each[:2]):
            status = error.status if isinstance(error, GoogleError) else None
            denied = isinstance(error, GoogleError) and status == 403 and not error.holds_nothing
            fix = f"It needs {_PERMISSIONS[what]}. {error.fix}" if denied else error.fix
            found.setdefault((what, status, fix), Gap(what, error.cause, fix)).places.append(place)
        return list(found.values())

    def quotas(self, region: str) -> Quotas:
        return Quotas(self._google, region)

    def gpu_quotas(self, quotas: Quotas, first: Quotas) -> dict[str, GpuQuota]:
        quotas.share_lists(first)
        gpu, sold = self._wish.gpu, self._wish.machine.capacities
        metrics = {
            each: quotas.drawn_on(gpu.quota.get("preemptible"), gpu.quota.get("standard"), each)
            for each in ("spot", "on-demand")
            if each in sold
        }
        return {
            each: GpuQuota(metric, quota)
            for each, metric in metrics.items()
            if metric and (quota := quotas.get(metric))
        }

    def scores(self, zone: str) -> tuple[float | None, float | None]:
        """Asks about one zone, since an answer has a single score for all the zones in it."""
        selection = {"machineTypes": [self._wish.machine.name], **self._attached(zone)}
        request = {
            "size": self._wish.nodes,
            "instanceProperties": _SPOT,
            "instanceFlexibilityPolicy": {"instanceSelections": {"nodes": selection}},
            "distributionPolicy": {"targetShape": "ANY_SINGLE_ZONE", "zones": [{"zone": f"zones/{zone}"}]},
        }
        scores = (self._advice("capacity", zone, request).get("recommendations") or [{}])[0].get("scores", {})
        chance, uptime = scores.get("obtainability"), scores.get("estimatedUptime")
        return None if chance is None else float(chance), float(uptime.removesuffix("s")) if uptime else None

    def preemptions(self, zone: str) -> list[Period]:
        request = {
            "types": ["PREEMPTION"],
            "instanceProperties": {"machineType": self._wish.machine.name, **_SPOT, **self._attached(zone)},
            "locationPolicy": {"location": f"zones/{zone}"},
        }
        records = self._advice("capacityHistory", zone, request).get("preemptionHistory", [])
        return _in_order([(each, float(each.get("preemptionRate", 0))) for each in records])

    def prices(self, region: str) -> list[Period]:
        request = {"types": ["PRICE"], "instanceProperties": {"machineType": self._wish.machine.name, **_SPOT}}
        records = self._advice("capacityHistory", region, request).get("priceHistory", [])
        return _in_order([(each, price) for each in records if (price := _dollars(each.get("listPrice", {})))])

    def _attached(self, zone: str) -> Object:
        """Returns the fields that name GPUs which are not part of the machine type."""
        kind = f"projects/{self._google.project}/zones/{zone}/acceleratorTypes/{self._wish.gpu.name}"
        cards = [{"acceleratorType": kind, "acceleratorCount": self._wish.per_node}]
        return {} if self._wish.machine.gpu else {"guestAccelerators": cards}

    def _advice(self, method: str, place: str, request: Object) -> Object:
        path = f"projects/{self._google.project}/regions/{region_of(place)}/advice/{method}"
        return self._google.call("POST", "compute", path, request)


def _dollars(money: Object) -> float | None:
    in_dollars = money.get("currencyCode", "USD") == "USD"
    return round(int(money.get("units", 0)) + int(money.get("nanos", 0)) / 1e9, 9) if in_dollars else None


def _in_order(records: list[tuple[Object, float]]) -> list[Period]:
    intervals = ((record.get("interval", {}), value) for record, value in records)
    periods = (Period(each.get("startTime", ""), each.get("endTime", ""), value) for each, value in intervals)
    return sorted(periods, key=lambda each: each.start)
