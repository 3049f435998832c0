"""Reads what Huawei's tools and version files say about Ascend NPUs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuyard.access.fanout.member import Result, ranges
from gpuyard.access.fanout.reading import NONE, NOT_INSTALLED, UNKNOWN, Reading, failure, tally

_BUS = re.compile(r"[0-9A-Fa-f]{4}:[0-9A-Fa-f:.]+|NA")
_NOT_FAULTS = ("Success", "Init", UNKNOWN)
"""States of a port's own network check. `Init` is a check that has not run."""


@dataclass(frozen=True)
class Chip:
    """One device, as PyTorch counts them. A card has one or two."""

    id: int
    """The physical id, which `hccn_tool -i` takes."""
    model: str
    health: str

    @property
    def has_port(self) -> bool:
        """Whether it has a network port of its own. The 310 series, for inference, does not."""
        return not self.model.removeprefix("Ascend").startswith("310")


@dataclass(frozen=True)
class Port:
    chip: int
    link: str
    address: str
    health: str


def chips(table: str) -> list[Chip]:
    """Reads the table of `npu-smi info`.

    A chip has two rows. The first starts with the card, the model and the health. The second starts with the chip's
    place on the card and the bus address; where a card can have several chips, the chip's own id is between them.
    """
    found: list[Chip] = []
    for line in table.partition("Process id")[0].splitlines():
        cells = [cell.strip() for cell in line.strip().split("|")[1:-1]]
        if len(cells) == 4:  # the 950 has a column for the card and one for the model
            cells[:2] = [" ".join(cells[:2])]
        if len(cells) != 3:
            continue
        if found and _BUS.fullmatch(cells[1]) and re.fullmatch(r"[\d\s]*", cells[0]):
            if own := re.fullmatch(r"\d+\s+(\d+)", cells[0]):
                found[-1] = replace(found[-1], id=int(own[1]))
        elif card := re.fullmatch(r"(\d+)\s+(\S.*)", cells[0]):
            health = UNKNOWN if cells[1].lower() in ("", "-", "na", UNKNOWN) else cells[1]
            found.append(Chip(int(card[1]), card[2], health))
    return found


def driver_version(info: str) -> str:
    """Reads the driver's `version.info`."""
    return _first(info, r"^package_version=(\S+)", r"^Version=(\S+)")


def cann_version(info: str) -> str:
    """Reads CANN's `ascend_toolkit_install.info` or `version.cfg`, which has the release after a colon."""
    return _first(
        info, r"^version=(\S+)", *(rf"^{each}_running_version=\[.*:(.+)\]" for each in ("toolkit", "runtime"))
    )


def read(table: Result, driver: str | None, cann: Sequence[str] | None) -> Reading:
    """Reads a member's NPUs and versions. `driver` and `cann` are None where it is not installed."""
    if table.code == NOT_INSTALLED and driver is None and cann is None:
        return Reading()
    listed = chips(table.output)
    found = Reading({"npus": tally(chip.model for chip in listed), "npu_driver": NONE, "cann": NONE})
    if table.code != NOT_INSTALLED or driver is not None:
        found.facts["npu_driver"] = driver_version(driver or "")
        if table.code or not listed:
            found.facts["npus"] = UNKNOWN
            missing = "it has an Ascend driver and no npu-smi. Put that on PATH, or mount it into the container"
            found.problems.append(missing if table.code == NOT_INSTALLED else failure("npu-smi", table))
    if cann is not None:
        found.facts["cann"] = next((each for each in map(cann_version, cann) if each != UNKNOWN), UNKNOWN)
    for health in dict.fromkeys(chip.health for chip in listed if chip.health != "OK"):
        ids = ranges([str(chip.id) for chip in listed if chip.health == health])
        found.problems.append(f"the health of NPU {ids} is {health}")
    return found


def port(chip: int, answers: str) -> Port:
    """Reads what `hccn_tool` answers for one chip to `-link -g`, `-ip -g` and `-net_health -g`."""
    address = NONE if "no ip was preset" in answers else _first(answers, r"^ipaddr: *(\S+)")
    link, health = _first(answers, r"^link status: *(\w+)"), _first(answers, r"^net health status: *(\w[\w ]*\w)")
    return Port(chip, link, address, UNKNOWN if health.lower() == UNKNOWN else health)


def port_problems(ports: Sequence[Port]) -> list[str]:
    """Names each port's first fault, since one that is down fails the other checks too."""
    faults: dict[str, list[str]] = {}
    for each in ports:
        if each.link not in ("UP", UNKNOWN):
            fault = f"is {each.link}"
        elif each.address == NONE:
            fault = "has no IP address"
        elif each.health not in _NOT_FAULTS:
            fault = f"fails its network check: {each.health}"
        else:
            continue
        faults.setdefault(fault, []).append(str(each.chip))
    return [f"the link of NPU {ranges(ids)} {fault}" for fault, ids in faults.items()]


def _first(text: str, *patterns: str) -> str:
    return next((found[1] for each in patterns if (found := re.search(each, text, re.MULTILINE))), UNKNOWN)
