"""A folder that is sent to the cluster or to an image builder: its files, their hash, and their archive."""

import gzip
import hashlib
import io
import os
import tarfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

from gpuyard.base.errors import GpuyardError
from gpuyard.stack.source.dockerignore import DockerRules
from gpuyard.stack.source.folder import File, Unsendable, describe, measure, walk
from gpuyard.stack.source.private_files import credential
from gpuyard.stack.source.selection import Selection

MAX_ARCHIVE_BYTES = 1_000_000
"""A ConfigMap holds 1 MiB."""
_NEVER_FITS_BYTES = 64_000_000
_CHUNK = 1 << 20

Secret = Callable[[str, bytes], str | None]
"""Says what kind of credential a file holds, if any, from its relative path and its first megabyte."""


@dataclass(frozen=True)
class Code:
    folder: Path
    sizes: dict[str, int] = field(default_factory=dict)
    """Bytes per file, by relative path."""
    digest: str = ""
    problem: str | None = None
    largest: str | None = None
    """If the problem is its size: the largest folders, in words."""
    credentials: dict[str, str] = field(default_factory=dict)
    """The files that hold a credential and that no `!` line names, each with its kind. None is sent."""
    left_out: dict[str, str] = field(default_factory=dict)
    """What gpuyard holds back although no ignore file does, and why."""
    large: bool = False
    """Its archive does not fit in a ConfigMap."""
    fix: str | None = None
    """What to do about the problem, if it is not the path or the size."""
    sources: dict[str, str] = field(default_factory=dict)
    """Where each file is on this machine. That is outside `folder` if a link leads to it."""

    @property
    def total(self) -> int:
        """Its size in bytes, before packing."""
        return sum(self.sizes.values())

    def archive(self) -> bytes:
        """Returns a .tar.gz with no times or owners."""
        self._write_tar(buffer := io.BytesIO())
        return gzip.compress(buffer.getvalue(), mtime=0)

    def excess(self) -> int | None:
        """Returns its size in bytes if that is more than fits in a ConfigMap, and otherwise None."""
        return self.total if self.large else None

    def pack(self, sink: BinaryIO) -> None:
        """Writes the archive without holding it in memory. Large code is packed for speed."""
        with gzip.GzipFile("", "wb", 1 if self.large else 9, sink, mtime=0) as packed:
            self._write_tar(packed)

    def confirm(self) -> None:
        """Refuses a folder that was edited since it was read, so that nothing is stored under the wrong hash."""
        if _hash(self.sources, self._files(), lambda name, start: None)[0] != self.digest:
            raise GpuyardError(f"A file in {self.folder} changed while it was being sent. Try again.")

    def _write_tar(self, sink: Any) -> None:
        with tarfile.open(fileobj=sink, mode="w") as tar:
            for name, file in self._files().items():
                entry = tarfile.TarInfo(name)
                if file.mode is None:
                    entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(self.sources[name])
                    tar.addfile(entry)
                else:
                    entry.mode, entry.size = file.mode, file.size
                    with open(self.sources[name], "rb") as content:
                        tar.addfile(entry, content)

    def _files(self) -> dict[str, File]:
        return {name: file for name in self.sizes if (file := describe(os.lstat(self.sources[name])))}


def read_code(folder: Path, project_root: Path, exclude: Sequence[str] | None = None) -> Code:
    """Reads a workload's `code`."""

    def read(folder: Path) -> Code:
        chosen = Selection(folder, project_root.resolve(), exclude or ())
        code = _without_credentials(folder, chosen.sources, chosen.named, chosen.left_out)
        if not code.sizes:
            return replace(code, problem="has no file that .gitignore and exclude let through")
        return replace(code, large=not fits(code))

    return or_problem(folder, read)


def read_context(folder: Path, ignore_file: Path | None) -> Code:
    """Reads the folder that an image is built from."""

    def read(folder: Path) -> Code:
        rules = DockerRules(ignore_file)
        sources = {name: f"{folder}/{name}" for name in walk(folder, rules.ignores)}
        return _without_credentials(folder, sources, rules.named, {})

    return or_problem(folder, read)


def or_problem(folder: Path, read: Callable[[Path], Code]) -> Code:
    """Reads a folder under its real path, or says in `problem` why that cannot be done."""
    try:
        folder = Path(os.path.realpath(folder, strict=True))
        return read(folder) if folder.is_dir() else Code(folder, problem="is not a folder")
    except Unsendable as error:
        return Code(folder, problem=str(error), largest=error.largest, fix=error.fix)
    except (OSError, ValueError) as error:
        missing = isinstance(error, FileNotFoundError) and not folder.exists()
        return Code(folder, problem="is not a folder" if missing else f"cannot be read: {error}")


def hashed(folder: Path, sources: dict[str, str], secret: Secret) -> Code:
    """Returns the code that is made of these files, less those that `secret` holds back."""
    files = measure(sources)
    digest, credentials = _hash(sources, files, secret)
    sizes = {name: file.size for name, file in files.items() if name not in credentials}
    return Code(folder, sizes, digest, credentials=credentials, sources={name: sources[name] for name in sizes})


def _without_credentials(
    folder: Path, sources: dict[str, str], named: Collection[str], left_out: dict[str, str]
) -> Code:
    def secret(name: str, start: bytes) -> str | None:
        return None if name in named else credential({f"{folder}/{name}", sources[name]}, start)

    code = hashed(folder, sources, secret)
    return replace(code, left_out=left_out | code.credentials)


def _hash(sources: Mapping[str, str], files: Mapping[str, File], secret: Secret) -> tuple[str, dict[str, str]]:
    """Returns the hash of the files, and the credentials that it leaves out.

    The hash is part of each run's hash, so a change in how it is made would restart every job.
    """
    digest, credentials = hashlib.sha256(), {}
    for name, file in files.items():
        size, mode = file.size, file.mode
        if mode is None:
            target = os.fsencode(os.readlink(sources[name]))
            digest.update(repr((name, None, len(target))).encode() + target)
            continue
        descriptor = os.open(sources[name], os.O_RDONLY)
        try:
            chunk = os.read(descriptor, min(size, _CHUNK))
            if what := secret(name, chunk):
                credentials[name] = what
                continue
            digest.update(repr((name, mode, size)).encode())
            while chunk:
                digest.update(chunk)
                size -= len(chunk)
                chunk = os.read(descriptor, min(size, _CHUNK)) if size else b""
        finally:
            os.close(descriptor)
    return digest.hexdigest(), credentials


class _Overflow(Exception):
    pass


class _ConfigMapBuffer(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + len(data) > MAX_ARCHIVE_BYTES:
            raise _Overflow
        return super().write(data)


def fits(code: Code) -> bool:
    """Tells whether the archive fits in a ConfigMap. It packs only as much as it takes to know."""
    raw = code.total
    if raw + 200 * len(code.sizes) < MAX_ARCHIVE_BYTES or raw > _NEVER_FITS_BYTES:
        return raw <= _NEVER_FITS_BYTES
    try:
        code.pack(_ConfigMapBuffer())
    except _Overflow:
        return False
    return True


@dataclass(frozen=True)
class Readers:
    """A migration puts in others, to plan a stack as an earlier release did."""

    code: Callable[[Path, Path, Sequence[str] | None], Code] = read_code
    context: Callable[[Path, Path | None], Code] = read_context
