"""Lists and measures the files of a folder that is to be sent, and refuses too large a one before reading any."""

import os
import stat
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuyard.base.text import listing
from gpuyard.base.units import amount

MAX_BYTES = 4_000_000_000
MAX_ENTRIES = 200_000
MAX_DEPTH = 1000


@dataclass(frozen=True)
class File:
    size: int
    mode: int | None
    """0o755 or 0o644. None for a link."""


class Unsendable(Exception):
    """A folder cannot be sent. The problem is worded to follow the folder's name."""

    def __init__(self, problem: str, fix: str | None = None, largest: str | None = None) -> None:
        super().__init__(problem)
        self.fix, self.largest = fix, largest


def walk(folder: Path, ignores: Callable[[str], bool]) -> list[str]:
    """Returns the relative paths of a folder's files and links. For `ignores`, a folder's path ends in a slash."""
    seen: list[str] = []
    unfinished = [(_entries(str(folder)), "")]
    while unfinished:
        entries, prefix = unfinished[-1]
        if (entry := next(entries, None)) is None:
            unfinished.pop()
            continue
        is_folder = entry.is_dir(follow_symlinks=False)
        if ignores(path := prefix + entry.name + "/" * is_folder):
            continue
        seen.append(path)
        limit_count(seen)
        if is_folder:
            _limit_depth(path)
            unfinished.append((_entries(entry.path), path))
    return [path for path in seen if not path.endswith("/")]


def measure(sources: Mapping[str, str]) -> dict[str, File]:
    """Returns the files among `sources`, which says where each relative path is on this machine.

    They go depth first and in order of name.
    """
    files = {}
    for name in sorted(sources, key=lambda name: name.split("/")):
        _limit_depth(name)
        if file := describe(os.lstat(sources[name])):
            files[name] = file
    sizes = {path: file.size for path, file in files.items()}
    if (total := sum(sizes.values())) > MAX_BYTES:
        raise Unsendable(f"holds {amount(total)}, and the limit is {amount(MAX_BYTES)}", largest=largest_parts(sizes))
    return files


def limit_count(paths: Collection[str]) -> None:
    if len(paths) > MAX_ENTRIES:
        largest = listing((f"{name} ({count:,} or more)" for name, count in _heaviest(dict.fromkeys(paths, 1))), "and")
        raise Unsendable(f"holds more than {MAX_ENTRIES:,} files and folders", largest=largest)


def describe(status: os.stat_result) -> File | None:
    """Returns a file's size and mode, or None for a folder, a socket, a pipe or a device."""
    if stat.S_ISREG(status.st_mode):
        return File(status.st_size, 0o755 if status.st_mode & 0o100 else 0o644)
    return File(status.st_size, None) if stat.S_ISLNK(status.st_mode) else None


def largest_parts(sizes: Mapping[str, int]) -> str:
    return listing((f"{name} ({amount(size)})" for name, size in _heaviest(sizes)), "and")


def _limit_depth(path: str) -> None:
    if path.count("/") > MAX_DEPTH:
        raise Unsendable(f"is more than {MAX_DEPTH:,} folders deep, as in a loop", largest=f"{path.split('/')[0]}/")


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as scan:
        return iter(sorted(scan, key=lambda entry: entry.name))


def _heaviest(weights: Mapping[str, int]) -> list[tuple[str, int]]:
    """Returns the three heaviest folders or files at the top."""
    totals = Counter[str]()
    for path, weight in weights.items():
        totals["".join(path.partition("/")[:2])] += weight
    return totals.most_common(3)
