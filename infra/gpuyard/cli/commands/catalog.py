"""`gpuyard gpus` and `gpuyard catalog refresh`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.base.units import GIB
from gpuyard.cli.options import Json, Stack, stack_option
from gpuyard.cli.printing import print_json, print_table
from gpuyard.plan import check_file
from gpuyard.platforms.gke.catalog import hardware
from gpuyard.platforms.gke.catalog.browse import Offer, gpu_named, search
from gpuyard.platforms.gke.catalog.wish import wish_for
from gpuyard.platforms.gke.catalog.zones import availability
from gpuyard.stack.spec.config import StackConfig
from gpuyard.stack.spec.project import Project

app = typer.Typer()
catalog = typer.Typer(
    name="catalog", help="Update the catalog of GPUs and zones that check uses.", no_args_is_help=True
)
app.add_typer(catalog)


@app.command()
def gpus(
    name: Annotated[str | None, typer.Argument(metavar="GPU", help="Show only this GPU, such as a100.")] = None,
    gpu: Annotated[str | None, typer.Option(help="The same as the GPU argument.")] = None,
    region: Annotated[
        list[str] | None,
        typer.Option(help="Show only this region or zone. A prefix such as europe works too. Can be repeated."),
    ] = None,
    max_price: Annotated[
        float | None,
        typer.Option(help="Show only nodes that cost at most this many US dollars an hour, on demand or Spot."),
    ] = None,
    live: Annotated[
        bool,
        typer.Option(
            "--live",
            help="Ask Google for each zone's chance of Spot GPUs, their price and preemptions, and your quota.",
        ),
    ] = False,
    count: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=100_000,
            help="With --live: how many GPUs you need in one zone. Default: the stack's largest job, or one node.",
        ),
    ] = None,
    google_project: Annotated[
        str | None,
        typer.Option("--project", help="With --live: the Google project. Default: the stack's, or your sign-in's."),
    ] = None,
    stack: Annotated[str | None, stack_option("Show only this stack's region.")] = None,
    as_json: Json = False,
) -> None:
    """List Google's GPUs with their machine types, zones and prices, or with --live, where they can be had now."""
    project = Project.find(Path.cwd())
    known = availability(project.root if project else None)
    draft = check_file(Project.here().stack_file(stack), project).draft if stack else None
    region = region or ([draft.cluster.region] if draft and draft.cluster.region else [])
    if live:
        from gpuyard.cli.outlook import show_outlook  # Google's libraries are slow to load

        if not (name := name or gpu):
            raise typer.BadParameter("--live needs a GPU, as in: gpuyard gpus h100 --live")
        wish = wish_for(gpu_named(name), count, draft)
        return show_outlook(wish, wish.zones(known, region, max_price), stack, google_project, as_json)
    if count or google_project:
        raise typer.BadParameter("--count and --project need --live")
    found = search(known, name or gpu, region, max_price)
    if as_json:
        return print_json({"date": known.date, "offers": [_as_json(offer) for offer in found]})
    if not found:
        print("Nothing in the catalog matches.")
    elif name or gpu or region or max_price:
        print_table([("gpu", "count", "machine", "vCPUs", "GiB", "$/h", "$/h Spot", "zones"), *map(_row, found)])
    else:
        print_table([("gpu", "per node", "regions", "from $/GPU h", "on Spot", "capacity"), *_overview(found)])
    return print(f"Catalog of {known.date}; list prices, and ? is unknown. Narrow it: gpuyard gpus l4 --region europe")


@catalog.command()
def refresh(
    project: Annotated[
        str | None, typer.Option(help="The Google project to make the requests in. Default: the stack's.")
    ] = None,
    stack: Stack = None,
) -> None:
    """Fetch each GPU's zones from Google. The file is saved beside Pulumi.yaml and overrides the built-in list."""
    from gpuyard.platforms.gke.client.login import GoogleLogin  # Google's libraries are slow to load
    from gpuyard.platforms.gke.client.rest import GoogleRest
    from gpuyard.platforms.gke.preflight.zones import fetch_availability, save_availability
    from gpuyard.stack.model.google_sign_in import sign_in_of

    here = Project.here()
    configs = [StackConfig.load(file, here) for file in here.chosen(stack)]
    if not project:
        named = {str(config.sections.get("gcp:project") or "") for config in configs} - {""}
        if len(named) != 1:
            raise GpuyardError(
                f"Say which Google project to ask, with --project; the stacks name {listing(sorted(named), 'and')}."
            )
        project = named.pop()
    sign_in = next((sign_in_of(each) for each in configs if stack or each.sections.get("gcp:project") == project), {})
    found = fetch_availability(GoogleRest(GoogleLogin(sign_in), project))
    file = save_availability(found, here.root)
    print(f"Wrote {file.name}: {len(found.offers)} machines and GPUs in {len(found.regions)} regions. Commit it.")


def _price(amount: float | None, available: bool = True) -> str:
    return "-" if not available else "?" if amount is None else f"{amount:.2f}"


def _row(offer: Offer) -> tuple[object, ...]:
    machine = offer.machine
    count = "part" if machine.fractional else offer.gpus
    on_demand = _price(offer.per_hour, "on-demand" in machine.capacities)
    spot = _price(offer.spot_per_hour, "spot" in machine.capacities)
    return (
        offer.gpu.short_names[0],
        count,
        machine.name,
        machine.cpus,
        machine.memory // GIB,
        on_demand,
        spot,
        ",".join(offer.zones),
    )


def _overview(found: list[Offer]) -> list[tuple[object, ...]]:
    rows: list[tuple[object, ...]] = []
    for gpu in hardware.gpus().values():
        own = [offer for offer in found if offer.gpu is gpu and not offer.machine.fractional]
        ways = [way for way in hardware.CAPACITIES if any(way in offer.machine.capacities for offer in own)]
        on_demand = min((offer.per_hour / offer.gpus for offer in own if offer.per_hour), default=None)
        spot = min((offer.spot_per_hour / offer.gpus for offer in own if offer.spot_per_hour), default=None)
        note = f" (support until {gpu.end_of_support})" if gpu.end_of_support else ""
        counts, regions = ",".join(map(str, gpu.default_machines)), len({offer.region for offer in own})
        prices = (_price(on_demand, "on-demand" in ways), _price(spot, "spot" in ways))
        rows.append((gpu.short_names[0], counts, regions, *prices, ",".join(ways) + note))
    return rows


def _as_json(offer: Offer) -> dict[str, Any]:
    return {
        "gpu": offer.gpu.name,
        "gpusPerNode": offer.gpus,
        "machineType": offer.machine.name,
        "cpus": offer.machine.cpus,
        "memoryGib": offer.machine.memory // GIB,
        "capacities": offer.machine.capacities,
        "region": offer.region,
        "zones": offer.zones,
        "perHour": offer.per_hour,
        "spotPerHour": offer.spot_per_hour,
        "endOfSupport": offer.gpu.end_of_support,
    }
