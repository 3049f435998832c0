"""GPUs and machine types."""

import json
import re
from dataclasses import replace
from functools import cache

from gpuyard.base.units import GIB, MIB, Resources
from gpuyard.platforms.gke.catalog.tables import DATA, rows
from gpuyard.stack.model.hardware import CAPACITIES as CAPACITIES
from gpuyard.stack.model.hardware import Gpu, Machine

_CUSTOM = re.compile(r"(?:(n1|n2|n2d|n4|e2|g2)-)?custom-(\d{1,3})-(\d{1,7})(-ext)?")
_HYPERDISK_SERIES = re.compile(r"[chmnx]4|tpu")
_COMPACT_CPU_SERIES = ("c2", "c2d", "c3", "c3d", "c4", "c4d", "c4n", "h3", "h4d", "m4", "n2", "n2d")


@cache
def gpus() -> dict[str, Gpu]:
    return {
        name: Gpu(
            name,
            facts["shortNames"],
            {int(count): machine for count, machine in facts["defaultMachines"].items()},
            {int(count): (cpus, gib) for count, (cpus, gib) in facts.get("n1Limits", {}).items()},
            {
                int(count): Resources(most[0] * 1000, int(most[1] * GIB), most[2] * GIB) if most else None
                for count, most in facts.get("autopilot", {}).items()
            },
            facts.get("autopilotPremium"),
            facts.get("mig", {}),
            facts.get("quota", {}),
            facts.get("endOfSupport"),
            facts.get("localSsdZones"),
            facts.get("memoryGb"),
        )
        for name, facts in json.loads((DATA / "gpus.json").read_bytes()).items()
    }


def find_gpu(name: str) -> Gpu | None:
    short = name.strip().lower().removeprefix("nvidia-").removeprefix("tesla-")
    return next((gpu for gpu in gpus().values() if short in gpu.short_names), None)


@cache
def gpu_machines() -> dict[str, Machine]:
    return {
        row["name"]: Machine(
            row["name"],
            row["series"],
            int(row["cpus"]),
            int(row["memory_gib"]) * GIB,
            row["arch"],
            row["gpu"],
            int(row["gpus"]),
            fractional=bool(row["gpu_fraction"]),
            fixed_ssds=int(row["fixed_ssds"]),
            optional_ssds=tuple(map(int, row["optional_ssds"].split())),
            ssd_gib=int(row["ssd_gib"] or 375),
            boot_disk=row["boot_disks"].split()[0],
            capacities=tuple(row["capacities"].split()),
            fast_network=row["fast_network"] or None,
            compact_nodes=int(row["compact_nodes"] or 0),
        )
        for row in rows("gpu-machines")
    }


@cache
def cpu_machine_names() -> list[str]:
    return [row["name"] for row in rows("cpu-machines")]


@cache
def find_machine(name: str) -> Machine | None:
    if name in gpu_machines():
        return gpu_machines()[name]
    if custom := _CUSTOM.fullmatch(name):
        series, cpus, memory = custom[1] or "n1", int(custom[2]), int(custom[3]) * MIB
        if series != "g2":
            return _cpu_machine(name, series, cpus, memory)
        standard = gpu_machines().get(f"g2-standard-{cpus}")
        return replace(standard, name=name, memory=memory) if standard else None
    for row in rows("cpu-machines", name):
        memory = int(float(row["memory_gib"]) * 1024) * MIB
        machine = _cpu_machine(name, name.split("-")[0], int(row["cpus"]), memory)
        return replace(machine, shared_core=bool(row["shared_core"]))
    return None


def takes(machine: Machine, gpu: Gpu, count: int) -> bool:
    """Tells whether the machine can have this many of this GPU."""
    if machine.series != "n1":
        return (machine.gpu, machine.gpus) == (gpu.name, count)
    cpus, gib = gpu.n1_limits.get(count, (0, 0))
    return machine.cpus <= cpus and machine.memory <= gib * GIB


@cache
def machines_for(gpu_name: str | None, count: int) -> list[Machine]:
    """Returns the machines to suggest for this many GPUs, or for none, smallest first."""
    gpu = gpus().get(gpu_name or "")
    general = ("n1-standard", "n1-highmem") if gpu else ("e2-standard", "n2-standard", "n2-highmem")
    names = [*gpu_machines(), *(name for name in cpu_machine_names() if name.startswith(general))]
    found = [machine for machine in map(find_machine, names) if machine and not machine.fractional]
    fitting = [m for m in found if (takes(m, gpu, count) if gpu else not m.gpu)]
    return sorted(fitting, key=lambda machine: (machine.cpus, machine.memory))


def _ssd_counts(name: str, series: str, cpus: int) -> tuple[int, ...]:
    """Returns the numbers of local SSDs that a CPU machine can have.

    For a custom one, these are the numbers of the standard machines on either side of it.
    """
    if "custom-" not in name:
        return _cpu_ssds().get(name, ())
    sizes = [int(each.rpartition("-")[2]) for each in _cpu_ssds() if re.fullmatch(rf"{series}-standard-\d+", each)]
    below = max((each for each in sizes if each <= cpus), default=0)
    above = min((each for each in sizes if each >= cpus), default=0)
    return tuple(sorted({n for each in (below, above) for n in _cpu_ssds().get(f"{series}-standard-{each}", ())}))


@cache
def _cpu_ssds() -> dict[str, tuple[int, ...]]:
    return {row["name"]: tuple(map(int, row["counts"].split())) for row in rows("cpu-ssds")}


def _cpu_machine(name: str, series: str, cpus: int, memory: int) -> Machine:
    return Machine(
        name,
        series,
        cpus,
        memory,
        arch="arm64" if series in ("t2a", "c4a", "n4a") else "amd64",
        optional_ssds=_ssd_counts(name, series, cpus),
        compact_nodes=150 if series in _COMPACT_CPU_SERIES else 0,
        boot_disk="hyperdisk-balanced" if _HYPERDISK_SERIES.match(series) else "pd-balanced",
    )
