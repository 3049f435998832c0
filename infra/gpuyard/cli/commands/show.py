"""`gpuyard show`."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from gpuyard.base.findings import StackRefused
from gpuyard.base.text import listing
from gpuyard.base.units import amount
from gpuyard.cli.options import Json, Stack, load_plan
from gpuyard.cli.printing import paint, print_json, print_table, print_verdict
from gpuyard.plan import Plan, check_file
from gpuyard.plan.cost import estimate
from gpuyard.plan.summary import summarise, workload_manifests
from gpuyard.platforms.gke.agents import PROJECT_NUMBER
from gpuyard.stack.model.money import total

app = typer.Typer()

_MOST_FILES = 40


@app.command()
def show(
    file: Annotated[Path | None, typer.Argument(help="The path of a stack file, instead of --stack.")] = None,
    stack: Stack = None,
    as_json: Json = False,
    files: Annotated[
        bool, typer.Option("--files", help="List every file of the workloads' code, even if there are many.")
    ] = False,
    manifests: Annotated[
        bool, typer.Option("--manifests", help="Print the workloads' Kubernetes objects instead, with patches applied.")
    ] = False,
) -> None:
    """Show what a stack will create, with defaults filled in, and what it will cost."""
    try:
        plan = check_file(file).plan() if file else load_plan(stack)
    except StackRefused as refusal:
        if as_json:
            print_verdict(False, refusal.findings)
        raise
    if manifests:
        return _manifests(plan, as_json)
    summary = summarise(plan)
    if as_json:
        return print_json(summary)
    cluster = {key: value for key, value in summary["cluster"].items() if key != "pools"}
    _section("Cluster", {plan.config.stack: cluster}, " ".join(cluster))
    pools = summary["cluster"]["pools"] | summary["pools"]
    _section("Pools", pools, "machineType gpu gpusPerNode capacity fallback minNodes maxNodes zones fastNetwork")
    _section(
        "Each node", {k: v for k, v in pools.items() if v["allocatable"]}, "diskType diskSize localSsds allocatable"
    )
    _section("Volumes", summary["volumes"], "kind name location tier size existing onDestroy")
    _section("Registries", summary["registries"], "kind url")
    _section("Queues", summary["queues"], "pool gpus")
    _section("Teams", summary["teams"], "namespace members gpus borrow cpus fastNetwork volumes workloads")
    _section("Operators", summary["operators"], "install version")
    _section("Charts", summary["charts"], "chart repository version namespace release")
    workloads = summary["workloads"]
    marked = {key: each | {"template": each["start"] == "manual"} for key, each in workloads.items()}
    _section(
        "Workloads", marked, "kind template rayVersion tokenAuth buckets after needs queue timeLimit moveAfter runId"
    )
    pods = {
        f"{key}/{role}" + f" (pool[{index}])" * bool(workload["alternatives"]): pod
        for key, workload in workloads.items()
        for index, entry in enumerate([workload, *workload["alternatives"]])
        for role, pod in entry["pods"].items()
    }
    _section("Pods", pods, "nodes pool gpus cpu memory shm disk mounts")
    _accounts(summary)
    _code({key: workload["code"] for key, workload in workloads.items() if workload["code"]}, files)
    return _cost(plan)


def _manifests(plan: Plan, as_json: bool) -> None:
    objects = workload_manifests(plan)
    if as_json:
        print_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        # Through JSON, so that no two objects share a part, which YAML would write as an alias.
        print(yaml.safe_dump_all(json.loads(json.dumps(objects)), sort_keys=False, allow_unicode=True), end="")


def _accounts(summary: dict[str, Any]) -> None:
    accounts = summary["accounts"]
    rows = {"(nodes)": {"account": accounts["nodes"], "roles": []}} if accounts.get("nodes") else {}
    for key, account in accounts.get("workloads", {}).items():
        rows[key] = {"account": account, "roles": summary["workloads"][key]["roles"]}
    for team, about in summary["teams"].items():
        for key, account in about["accounts"].items():
            rows[f"{team}/{key}"] = {"account": account, "roles": summary["workloads"][key]["roles"]}
    _section("Google accounts", rows, "account roles")
    if commands := [each["command"] for each in summary["outsideGrants"]]:
        print(paint("Grants that the stack needs, and that an administrator makes", "cyan"))
        if any(PROJECT_NUMBER in each for each in commands):
            describe = f"gcloud projects describe {summary['cluster']['project']} --format 'value(projectNumber)'"
            commands.insert(0, f"PROJECT_NUMBER=$({describe})")
        print(*(f"  {each}\n" for each in commands), sep="")


def _code(workloads: dict[str, dict[str, Any]], everything: bool) -> None:
    for code in {each["hash"]: each for each in workloads.values()}.values():
        users = [key for key, each in workloads.items() if each["hash"] == code["hash"]]
        print(paint(f"Code of {listing(users, 'and')}", "cyan"))
        print(f"  {code['files']:,} files, {amount(code['bytes'])}, hash {code['hash']}, kept in {code['archive']}")
        lines = [f"left out, as {what}: {name}" for name, what in code["leftOut"].items()]
        names = code["paths"]
        if len(names) > _MOST_FILES and not everything:
            tops = Counter("".join(name.partition("/")[:2]) for name in names)
            names = [f"{top} ({count:,} files)" if top.endswith("/") else top for top, count in tops.items()]
            names = [*names[:_MOST_FILES], "To see every file, add --files."]
        for line in (*lines, *names):
            print(f"  {line if line.isprintable() else repr(line)}")
        print()


def _section(title: str, entries: dict[str, dict[str, Any]], columns: str) -> None:
    """Columns that no entry uses are left out."""
    used = [column for column in columns.split() if any(entry[column] for entry in entries.values())]
    if used:
        print(paint(title, "cyan"))
        print_table(
            [["name", *used], *([key, *(_cell(entry[c]) for c in used)] for key, entry in entries.items())], "  "
        )
        print()


def _cell(value: Any) -> Any:
    if isinstance(value, dict):
        return " ".join(f"{key}={item}" for key, item in value.items())
    return ",".join(value) if isinstance(value, list) else ("no", "yes")[value] if isinstance(value, bool) else value


def _cost(plan: Plan) -> None:
    cost = estimate(plan)
    print(paint("Cost in US dollars, at list prices", "cyan"))
    lines = [(line.item, line.idle, line.peak) for line in cost.lines]
    print_table([("per hour", "idle", "at peak"), *lines, ("total", cost.idle, cost.peak)], "  ")
    for name in cost.per_run_hour:
        run = f"  One run of {name}, {'to its' if name in cost.per_run else 'with no'} timeLimit:"
        if entries := cost.entries.get(name):
            print(run, *(f"on {place}: {each}" for place, each in entries.items()), sep="\n    ")
        else:
            print(run, cost.run(name))
    if cost.unknown:
        print(f"  Some figures are lower bounds. Unknown: the price of {'; '.join(cost.unknown)}.")
    if cost.peak.margin and not cost.peak.unpriced:
        print(f"  A budget counts the peak as {cost.peak.at_most()} an hour.")
    if cost.kept:
        kept = total(cost.kept.values())
        parts = [*([f"${kept.known:,.2f}"] if kept.known else []), *sorted(kept.unknown)]
        print(f"  Kept after destroy, per month: {'; plus '.join(parts)}")
    print("  Not counted, since they bill by use:", *cost.by_use, sep="\n    ")
