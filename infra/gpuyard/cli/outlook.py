"""`gpuyard gpus --live`: whom to ask, and the table of Google's answers."""

import math
import os
import re
import statistics
from pathlib import Path
from typing import Any

import typer

from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing, printable
from gpuyard.base.units import duration
from gpuyard.cli.printing import print_json, print_table, progress
from gpuyard.platforms.gke.catalog.wish import Wish
from gpuyard.platforms.gke.client.login import GoogleLogin
from gpuyard.platforms.gke.client.rest import GoogleRest
from gpuyard.platforms.gke.preflight.limits import Quota
from gpuyard.platforms.gke.preflight.outlook import ALL_REGIONS, Outlook, Period, ZoneOutlook, outlook_for
from gpuyard.stack.model.google_sign_in import SignIn, sign_in_of
from gpuyard.stack.model.hardware import region_of
from gpuyard.stack.spec.config import StackConfig
from gpuyard.stack.spec.project import Project

_PROJECT_VARIABLES = ("GOOGLE_PROJECT", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT")
"""In the order of Google's provider."""
_HINT = "This is a hint, and holds nothing for you: a zone with a high chance can still run out."
_HEADINGS = ("zone", "chance", "lasts", "$/h Spot", "$/h", "preempted", "Spot quota", "quota")
_LEGEND = """\
chance     Google's score for getting all of them as Spot, now. 70% or more is high. Other capacities are not scored.
lasts      how long Google expects most of them to run before it takes them back.
$/h        for one node. A price with * is the catalog's; the others are Google's latest.
preempted  of the Spot machines that stopped, the share that Google took back: the daily average (lowest-highest).
           It is not a chance per hour.
quota      the GPUs that the project may have in the region. ? is unknown, and - is not sold."""


def show_outlook(wish: Wish, zones: list[str], stack: str | None, project: str | None, as_json: bool) -> None:
    """Exits with 1 if Google answered nothing."""
    google = _client(stack, project)
    progress(f"Asking Google about {len(zones)} {'zones' if zones[1:] else 'zone'}...")
    outlook = outlook_for(google, wish, zones)
    if as_json:
        print_json(_as_json(google.project, wish, outlook))
    else:
        _print(google.project, wish, outlook)
    raise typer.Exit(0 if outlook.answered else 1)


def _client(stack: str | None, project: str | None) -> GoogleRest:
    if project and not re.fullmatch(r"([-a-z0-9.]+:)?[a-z0-9][-a-z0-9]*", project):
        raise GpuyardError(f"{printable(project)} is not a project's id.", "To see yours: gcloud projects list")
    project, sign_in = _from_stacks(stack, project)
    login = GoogleLogin(sign_in)
    in_environment = filter(None, map(os.environ.get, _PROJECT_VARIABLES))
    if not (project := project or next(in_environment, login.project)):
        raise GpuyardError("No Google project is chosen.", "Name one with --project, or a stack with -s.")
    login.token()  # so that a login that has expired is one error, and not one for each zone
    return GoogleRest(login, project)


def _from_stacks(stack: str | None, project: str | None) -> tuple[str | None, SignIn]:
    """Returns the Google project and the sign-in of the stack that is named, or that the stacks here agree on."""
    here = Project.find(Path.cwd())
    configs = [StackConfig.load(file, here) for file in here.chosen(stack)] if here else []
    named = {str(own): each for each in reversed(configs) if (own := each.sections.get("gcp:project"))}
    if stack:
        configs[0].address = stack
        return project or next(iter(named), None), sign_in_of(configs[0])
    if not project and len(named) > 1:
        raise GpuyardError(
            f"The stacks here are in several Google projects: {listing(sorted(named), 'and')}.",
            "Choose a stack with -s, or a project with --project.",
        )
    project = project or next(iter(named), None)
    return project, sign_in_of(named[project]) if project in named else {}


def _print(project: str, wish: Wish, outlook: Outlook) -> None:
    if outlook.answered:
        nodes = f"{wish.nodes} x {wish.machine.name}"
        print(f"{wish.gpus} {wish.gpu.short_names[0]} in one zone, as {nodes}, for the project {project}:")
        print_table([_HEADINGS, *(_row(wish, each) for each in outlook.zones)])
        if outlook.all_regions:
            print(f"The quota for all regions together ({ALL_REGIONS}): {_quota(outlook.all_regions, wish)}")
        if "spot" not in wish.machine.capacities:
            print(f"Google's advice is about Spot, and {wish.machine.name} needs a reservation.")
        print(f"\n{_LEGEND}\n{_HINT}")
    for gap in outlook.gaps:
        shown = gap.places if len(gap.places) < 5 else [*gap.places[:3], f"{len(gap.places) - 3} more"]
        where = f" in {listing(shown, 'and')}" if shown else ""
        print(f"Google did not tell {gap.what}{where}: {printable(gap.cause, 500)}")
        if gap.fix:
            print(f"  fix: {gap.fix}")


def _row(wish: Wish, zone: ZoneOutlook) -> list[str]:
    def listed(capacity: str) -> str:
        price = wish.price(region_of(zone.zone), capacity)
        return "?" if price is None else f"{price:.2f}*"

    def quota(capacity: str) -> str:
        return _quota(zone.quotas[capacity].quota, wish) if capacity in zone.quotas else "?"

    rates = [each.value for each in zone.preemptions]
    cells = [
        ("spot", "?" if zone.chance is None else f"{zone.chance:.0%}"),
        ("spot", "?" if zone.uptime is None else duration(zone.uptime)),
        ("spot", f"{zone.prices[-1].value:.2f}" if zone.prices else listed("spot")),
        ("on-demand", listed("on-demand")),
        ("spot", f"{statistics.fmean(rates):.0%} ({min(rates) * 100:.0f}-{max(rates):.0%})" if rates else "?"),
        ("spot", quota("spot")),
        ("on-demand", quota("on-demand")),
    ]
    return [zone.zone, *(text if capacity in wish.machine.capacities else "-" for capacity, text in cells)]


def _quota(quota: Quota, wish: Wish) -> str:
    if math.isinf(quota.limit):
        return "no limit"
    notes = [f"{quota.usage:.0f} in use"] * bool(quota.usage) + ["too low"] * (quota.limit - quota.usage < wish.gpus)
    return f"{quota.limit:.0f}" + (f" ({', '.join(notes)})" if notes else "")


def _as_json(project: str, wish: Wish, outlook: Outlook) -> dict[str, Any]:
    def quota(metric: str, found: Quota) -> dict[str, Any]:
        limit, enough = None if math.isinf(found.limit) else found.limit, found.limit - found.usage >= wish.gpus
        return {"metric": metric, "limit": limit, "inUse": found.usage or None, "enough": enough}

    def history(periods: list[Period], name: str) -> list[dict[str, Any]]:
        return [{"start": each.start or None, "end": each.end or None, name: each.value} for each in periods]

    zones = [
        {
            "zone": each.zone,
            "chance": each.chance,
            "uptimeSeconds": each.uptime,
            "perHour": wish.price(region_of(each.zone), "on-demand"),
            "spotPerHour": each.prices[-1].value if each.prices else wish.price(region_of(each.zone), "spot"),
            "priceHistory": history(each.prices, "spotPerHour"),
            "preemptedShare": statistics.fmean(day.value for day in each.preemptions) if each.preemptions else None,
            "preemptionHistory": history(each.preemptions, "preemptedShare"),
            "quotas": {capacity: quota(own.metric, own.quota) for capacity, own in each.quotas.items()},
        }
        for each in outlook.zones
    ]
    return {
        "ok": outlook.answered,
        "project": project,
        "gpu": wish.gpu.name,
        "gpus": wish.gpus,
        "machineType": wish.machine.name,
        "nodes": wish.nodes,
        "zones": zones,
        "allRegionsQuota": outlook.all_regions and quota(ALL_REGIONS, outlook.all_regions),
        "problems": [vars(each) for each in outlook.gaps],
        "note": _HINT,
    }
