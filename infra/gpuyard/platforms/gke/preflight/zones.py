"""Which machine is offered where, from Compute Engine."""

import datetime
import json
from collections import defaultdict
from pathlib import Path

from gpuyard.base.errors import GpuyardError
from gpuyard.platforms.gke.catalog.hardware import gpu_machines, gpus
from gpuyard.platforms.gke.catalog.zones import REFRESHED_FILE
from gpuyard.platforms.gke.client.rest import GoogleRest
from gpuyard.stack.model.hardware import Availability, region_of


def fetch_availability(google: GoogleRest) -> Availability:
    project, regions, offers = google.project, defaultdict(list), defaultdict(list)
    for zone in google.items("compute", f"projects/{project}/zones", "items", True):
        regions[region_of(zone["name"])].append(zone["name"])
    families = "|".join(sorted({name.split("-")[0] for name in gpu_machines()}))
    wanted = {*gpu_machines(), *(name for name, gpu in gpus().items() if gpu.n1_limits)}
    for kind, query in (("machineTypes", {"filter": f'name eq "({families})-.*"'}), ("acceleratorTypes", {})):
        for page in google.pages("compute", f"projects/{project}/aggregated/{kind}", True, **query):
            for scope, listed in page.get("items", {}).items():
                for item in listed.get(kind, []):
                    gone = item.get("deprecated", {}).get("state") in ("OBSOLETE", "DELETED")
                    if item["name"] in wanted and not gone:
                        offers[item["name"]].append(scope.removeprefix("zones/"))
    if not regions or not offers:
        raise GpuyardError(f"Google lists no GPU in any zone for {project}", "try again, or with another project")
    by_region, by_item = ({key: sorted(zones) for key, zones in sorted(table.items())} for table in (regions, offers))
    return Availability(datetime.date.today().isoformat(), by_region, by_item, {})


def save_availability(found: Availability, project_root: Path) -> Path:
    file = project_root / REFRESHED_FILE
    content = json.dumps({"date": found.date, "regions": found.regions, "offers": found.offers}, indent=1)
    try:
        (draft := file.with_suffix(".new")).write_text(f"{content}\n")
        draft.replace(file)
    except OSError as error:
        raise GpuyardError(f"Cannot write {file}: {error.strerror}") from None
    return file
