"""Regions, zones, and which machine is offered where."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

from gpuyard.base.findings import Rule, StackRefused
from gpuyard.platforms.gke.catalog.tables import DATE, rows
from gpuyard.stack.model.hardware import Availability, Machine, region_of

REFRESHED_FILE = "gpuyard-catalog.json"
"""Beside Pulumi.yaml; written by `gpuyard catalog refresh`."""

UNREADABLE = Rule("catalog-file", f"`{REFRESHED_FILE}` must be as `gpuyard catalog refresh` wrote it.", fatal=True)


def availability(project_root: Path | None = None) -> Availability:
    """Returns the project's refreshed file if it has one, else the catalog that came with gpuyard."""
    if project_root is None or not (file := project_root / REFRESHED_FILE).exists():
        return _shipped()
    try:
        saved = json.loads(file.read_bytes())
        regions, offers = (
            {key: sorted(map(str, zones)) for key, zones in saved[part].items()} for part in ("regions", "offers")
        )
        return Availability(str(saved["date"]), regions, offers, {})
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        finding = UNREADABLE.error((), f"cannot be read ({error!r})", "delete it, or run gpuyard catalog refresh")
        raise StackRefused([replace(finding, file=str(file), line=1)]) from None


def item_of(machine: Machine, gpu: str) -> str:
    """Returns the name under which zones are listed for this machine with this GPU."""
    return gpu if machine.series == "n1" else f"g2-standard-{machine.cpus}" if machine.series == "g2" else machine.name


def default_zones(item: str, region: str) -> list[str]:
    """Returns a pool's default zones. They come from a frozen table, because a live pool would move with any change."""
    return [zone for zone in _frozen().get(item, []) if region_of(zone) == region]


def home_zone(region: str, known: Availability) -> str:
    """Returns where a regional cluster keeps its system and CPU nodes. Frozen too."""
    frozen = [row["home"] for row in rows("regions", region)]
    return (frozen or known.regions.get(region) or [f"{region}-b"])[0]


def is_zone(location: str) -> bool:
    return location.count("-") >= 2


@cache
def _shipped() -> Availability:
    offers = rows("offers")
    return Availability(
        DATE,
        {row["region"]: row["zones"].split() for row in rows("regions")},
        {row["item"]: row["zones"].split() for row in offers},
        {row["item"]: row["disputed"].split() for row in offers},
    )


@cache
def _frozen() -> dict[str, list[str]]:
    return {row["item"]: row["zones"].split() for row in rows("default-zones")}
