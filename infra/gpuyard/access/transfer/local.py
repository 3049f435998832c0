"""This machine's files."""

import contextlib
import os
import shutil
import stat
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import BinaryIO

from gpuyard.access.transfer.store import (
    CHUNK,
    FOLDER,
    Algorithm,
    Content,
    Entry,
    FileProblem,
    Read,
    file_entry,
    new_hash,
    partial_path,
)


class LocalStore:
    algorithm: Algorithm | None = None
    workers = 64
    implies_folders = False

    def stat(self, path: str) -> Entry | None:
        with _explained(), contextlib.suppress(FileNotFoundError):
            return _entry(path, os.stat(path))
        return None

    def hidden_file(self, folder: str) -> Entry | None:
        return None

    def entries(self, folders: Sequence[str], recursive: bool) -> dict[str, Entry]:
        found, waiting = {}, list(folders)
        with _explained():
            while waiting:
                with os.scandir(waiting.pop()) as scan:
                    for each in scan:
                        with contextlib.suppress(FileNotFoundError):
                            entry = found[each.path] = _entry(each.path, each.stat(follow_symlinks=False))
                            waiting += [each.path] if recursive and entry is FOLDER else []
        return found

    def checksums(self, files: Mapping[str, Entry], algorithm: Algorithm) -> list[str | None]:
        def checksum(path: str) -> str | None:
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
                total = new_hash(algorithm)
                while piece := file.read(CHUNK):
                    total.update(piece)
                return str(total.digest().hex())
            return None

        return [checksum(path) for path in files]

    def read(self, files: Mapping[str, Entry]) -> Generator[Read, None, None]:
        for path, entry in files.items():
            with _explained(), open(path, "rb", buffering=0) as file:
                yield _unchanged(file, entry.size)

    def write(self, files: Mapping[str, Entry], contents: Iterable[Content]) -> None:
        for (path, entry), content in zip(files.items(), contents, strict=True):
            partial, replaces = partial_path(path), os.path.isfile(path)
            mode = 0o600 if replaces else entry.mode | 0o600
            with _explained(path):
                try:
                    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                        while piece := content.read(CHUNK):
                            file.write(piece)
                    if replaces:
                        _take_access(partial, path, entry.executable)
                    os.replace(partial, path)
                except BaseException:
                    self.remove([partial])
                    raise

    def set_executable(self, files: Mapping[str, Entry]) -> bool:
        try:
            for path, entry in files.items():
                _set_executable(path, entry.executable)
        except OSError:  # someone else's file can still be replaced
            return False
        return True

    def make_folders(self, paths: Sequence[str]) -> None:
        with _explained():
            for path in paths:
                # It can be there unseen where names ignore case.
                if os.path.islink(path):
                    raise FileProblem(f"{path} is a symbolic link, and cp does not write through links. Remove it.")
                os.makedirs(path, exist_ok=True)

    def make_links(self, targets: Mapping[str, str]) -> None:
        for path, target in targets.items():
            with _explained(path):
                os.symlink(target, partial := partial_path(path))
                os.replace(partial, path)

    def remove(self, paths: Sequence[str]) -> None:
        for path in paths:
            with _explained(), contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def close(self) -> None:
        pass


def _entry(path: str, status: os.stat_result) -> Entry:
    if stat.S_ISREG(status.st_mode):
        return file_entry(status.st_size, status.st_mode)
    if stat.S_ISLNK(status.st_mode):
        return Entry("link", target=os.readlink(path))
    return FOLDER if stat.S_ISDIR(status.st_mode) else Entry("special")


def _take_access(partial: str, path: str, executable: bool) -> None:
    """Gives a new file the owner, group, mode and access list of the one that it replaces.

    Where that is not allowed, or the file system has no such thing, it stays open to this user alone.
    """
    old = os.stat(path)
    with contextlib.suppress(OSError):
        os.chown(partial, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
        shutil.copystat(path, partial)
        os.utime(partial)
    with contextlib.suppress(OSError):
        _set_executable(partial, executable)


def _set_executable(path: str, executable: bool) -> None:
    mode = os.stat(path).st_mode
    now = file_entry(0, mode)
    os.chmod(path, mode & 0o777 if now.executable == executable else replace(now, executable=executable).mode)


def _unchanged(file: BinaryIO, size: int) -> Read:
    """Fails before the last piece if the file was written to meanwhile."""
    before = os.fstat(file.fileno()).st_mtime_ns

    def read(most: int) -> bytes:
        with _explained():
            piece = file.read(most)
            if file.tell() >= size and ((now := os.fstat(file.fileno())).st_size, now.st_mtime_ns) != (size, before):
                raise FileProblem("it changed while it was being copied")
        return piece

    return read


@contextlib.contextmanager
def _explained(path: str | None = None) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        where = path or getattr(error, "filename", None)
        raise FileProblem(": ".join(filter(None, (where, getattr(error, "strerror", None) or str(error))))) from None
