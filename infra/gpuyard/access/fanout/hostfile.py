"""A hostfile: one machine a line, ranked by order, the first the master."""

import ipaddress
import re
from dataclasses import dataclass
from pathlib import Path

from gpuyard.base.errors import GpuyardError
from gpuyard.base.files import read_text

_ENTRY = re.compile(
    r"(?:(?P<user>\w[-\w.@]*)@)?(?:\[(?P<bracketed>[\w:][-\w:.]*)\]|(?P<bare>[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*$)"
    r"|(?P<name>\w[-\w.]*))(?::(?P<port>\d{1,5}))?",
    re.ASCII,
)
_MOST_BYTES, _LONGEST_LINE = 1 << 20, 1000
_SSH_PORT = 22
_MOST_LIKE_SLOTS = 1023
"""MPICH writes a machine's slots as `host:N`, so a number up to this one could be slots or a port."""


@dataclass(frozen=True)
class Host:
    address: str
    user: str | None = None
    port: int | None = None
    slots: int | None = None
    """Processes to start on it. Default: one for each GPU or NPU."""


def read_hostfile(file: Path) -> list[Host]:
    text = read_text(file, "the hostfile", "Name one with --hostfile.", _MOST_BYTES)
    hosts: dict[tuple[str, int], Host] = {}
    for number, line in enumerate(text.splitlines(), 1):
        place, line = f"{file}:{number}", " ".join(line.partition("#")[0].split())
        if len(line) > _LONGEST_LINE:
            raise GpuyardError(f"{place}: this line has more than {_LONGEST_LINE:,} characters. Write one host a line.")
        if words := re.sub(r" ?= ?", "=", line).split():
            host = _host(words, place)
            if hosts.setdefault((_spelt_one_way(host.address, place), host.port or _SSH_PORT), host) is not host:
                raise GpuyardError(f"{place}: {words[0]} is listed twice. List it once, with slots=N.")
    if not hosts:
        raise GpuyardError(f"{file} lists no host. Write one address a line.")
    return list(hosts.values())


def _host(words: list[str], place: str) -> Host:
    entry = _ENTRY.fullmatch(words[0])
    if not entry or not 0 < int(entry["port"] or _SSH_PORT) < 65536:
        raise GpuyardError(f"{place}: {words[0]!r} is not a host. Write [user@]host[:port], one a line.")
    address, port = entry["bracketed"] or entry["bare"] or entry["name"], int(entry["port"] or 0) or None
    slots = _slots(words[1:], place)
    if port and port != _SSH_PORT and port <= _MOST_LIKE_SLOTS and entry["name"] and not slots:
        user = f"{entry['user']}@" if entry["user"] else ""
        raise GpuyardError(
            f"{place}: in {words[0]}, {port} could be a number of slots, as MPICH writes it, or an SSH port.",
            f"For slots, write `{user}{address} slots={port}`. For a port, write `{user}[{address}]:{port}`.",
        )
    return Host(address, entry["user"], port, slots)


def _slots(words: list[str], place: str) -> int | None:
    """Reads the words after a host. As in Open MPI, `max_slots` stands in for a missing `slots`."""
    counts: dict[bool, int] = {}
    for word in words:
        option = re.fullmatch(r"(max[-_])?slots=([1-9][0-9]{0,3})", word.lower())
        if not option:
            raise GpuyardError(f"{place}: {word!r} is not understood. After the host, only slots=N may follow.")
        if counts.setdefault(bool(option[1]), int(option[2])) != int(option[2]):
            raise GpuyardError(f"{place}: {word} contradicts an earlier count on this line. Keep one.")
    return counts.get(False) or counts.get(True)


def _spelt_one_way(address: str, place: str) -> str:
    if ":" not in address and not re.fullmatch(r"[0-9]+(\.[0-9]*)+", address):
        return address.lower().removesuffix(".")
    try:
        return str(ipaddress.ip_address(address))
    except ValueError as error:  # ssh would read 10.0.0.010 as 10.0.0.8, and 10.0.1 as 10.0.0.1
        raise GpuyardError(f"{place}: {error}. Write it in full, with no leading zeros.") from None
