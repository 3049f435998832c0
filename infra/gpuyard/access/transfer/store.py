"""What a place that holds files must be able to do, be it this machine, a bucket or a pod."""

import hashlib
import os
import posixpath
import re
import secrets
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import google_crc32c

from gpuyard.base.errors import GpuyardError

CHUNK = 1 << 20
Algorithm = Literal["md5", "crc32c"]
Read = Callable[[int], bytes]
"""Returns up to that many bytes, and none only at the end."""

_PARTIAL = re.compile(r"\.gpuyard-([0-9a-f]{12})-[0-9a-f]{8}\.partial")


class FileProblem(GpuyardError):
    """One file could not be copied. The others still can."""


@dataclass(frozen=True)
class Entry:
    kind: Literal["file", "folder", "link", "special"]
    size: int = 0
    executable: bool = False
    target: str = ""
    """Where a link points."""
    checksums: Mapping[str, str] = field(default_factory=dict)
    """Those that the store knows without reading the file, in hexadecimal."""
    permissions: int = 0o666
    """Who may read and write a file."""
    modified: int | None = field(default=None, compare=False)
    """When a file was last written, in seconds since 1970."""

    @property
    def mode(self) -> int:
        """A file's permission bits. Whoever may read an executable file may run it."""
        return self.permissions | ((self.permissions & 0o444) >> 2 | 0o100 if self.executable else 0)


FOLDER = Entry("folder")


def file_entry(size: int, mode: int, modified: int | None = None) -> Entry:
    return Entry("file", size, bool(mode & 0o100), permissions=mode & 0o666, modified=modified)


class Content:
    """A file's bytes on their way. The last ones come only if the whole file has the source's size and checksum."""

    def __init__(
        self,
        read: Read,
        entry: Entry,
        expected: Mapping[Algorithm, str],
        wanted: Algorithm | None,
        passed: Callable[[int], None],
    ) -> None:
        """Wraps a source's reader.

        `wanted` is the checksum that the target will ask for. `passed` hears of each piece.
        """
        self.entry, self._read, self._left, self._expected, self._passed = entry, read, entry.size, expected, passed
        self._hashes = {name: new_hash(name) for name in (*expected, wanted) if name}

    def read(self, most: int) -> bytes:
        """Returns exactly that many bytes, or all that are left."""
        pieces, most = [], min(most, self._left)
        while most:
            if not (piece := self._read(min(most, CHUNK))):
                raise FileProblem("it got shorter while it was being copied")
            for each in self._hashes.values():
                each.update(piece)
            pieces.append(piece)
            most, self._left = most - len(piece), self._left - len(piece)
            self._passed(len(piece))
        if not self._left and any(self.checksum(name) != value for name, value in self._expected.items()):
            raise FileProblem("what was read does not match the source's checksum; is it still being written?")
        return b"".join(pieces)

    def checksum(self, algorithm: Algorithm) -> str:
        """Returns the checksum of what has been read."""
        return str(self._hashes[algorithm].digest().hex())


class Store(Protocol):
    """A place that holds files. Paths are absolute, with no `..` and no slash at the end."""

    algorithm: Algorithm | None
    """The checksum by which the far side vouches for a file. None for this machine, which has no far side."""
    workers: int
    """How many transfers at once suit it."""
    implies_folders: bool
    """Writing a file makes the folders above it."""

    def stat(self, path: str) -> Entry | None:
        """Returns what is at a path, or None. Follows a link, since the user named this path."""

    def hidden_file(self, folder: str) -> Entry | None:
        """Returns the file that has the same name as a folder. Only a bucket can hold both."""

    def entries(self, folders: Sequence[str], recursive: bool) -> dict[str, Entry]:
        """Returns what is inside these folders, by path. No link inside them is followed."""

    def checksums(self, files: Mapping[str, Entry], algorithm: Algorithm) -> list[str | None]:
        """Returns each file's checksum, or None where it cannot be had."""

    def read(self, files: Mapping[str, Entry]) -> Generator[Read, None, None]:
        """Yields a reader for each file. Each must be read to its end before the next."""

    def write(self, files: Mapping[str, Entry], contents: Iterable[Content]) -> None:
        """Writes files. A file gets its name only when it is whole and verified.

        One that is replaced keeps its owner and who may read it. A new one is no more open than its source.
        """

    def set_executable(self, files: Mapping[str, Entry]) -> bool:
        """Gives files the executable bit of these entries. Returns False if they must be written again for that."""

    def make_folders(self, paths: Sequence[str]) -> None:
        """Makes folders. Parents come before their children."""

    def make_links(self, targets: Mapping[str, str]) -> None: ...

    def remove(self, paths: Sequence[str]) -> None:
        """Removes files and links. One that is not there is no error."""

    def close(self) -> None:
        """Breaks off what other threads are waiting for."""


def new_hash(algorithm: Algorithm) -> Any:
    return hashlib.md5(usedforsecurity=False) if algorithm == "md5" else google_crc32c.Checksum()


def partial_path(path: str) -> str:
    """Returns where a file is written until it is whole. Two copies that run at once never share one."""
    folder, name = posixpath.split(path)
    return posixpath.join(folder, f".gpuyard-{name_mark(name)}-{secrets.token_hex(4)}.partial")


def name_mark(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:12]


def partial_mark(path: str) -> str | None:
    """Returns, for a partial file, the `name_mark` of the file that it was to become."""
    match = _PARTIAL.fullmatch(path.rpartition("/")[2])
    return match[1] if match else None
