"""Runs MLflow on a database on the pod's own disk, and keeps a copy of it on the volume.

SQLite needs locks and small writes in place, which a bucket does not have and a network file system does badly.

The copy is `mlflow.db`, and the pages that have changed since, in small files that are written once. A bucket with soft
delete bills for every byte that is overwritten, so the whole file is written again only when they add up to its size.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import os
import shutil
import signal
import socket
import sqlite3
import struct
import subprocess
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

SECONDS_BETWEEN_COPIES = 10
MOST_CHANGES = 1000
"""Files of changes, each of which a new pod must read before it starts."""
_PAGE = 4096
_NUMBER = struct.Struct(">Q")


def pages(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(_PAGE), b"")


def fingerprint(path: str) -> str:
    digest = hashlib.sha256()
    for page in pages(path):
        digest.update(page)
    return digest.hexdigest()[:16]


def difference(old: str, new: str) -> bytes:
    """Returns the new file's size, and each page that differs after its offset."""
    parts, before = [_NUMBER.pack(os.path.getsize(new))], pages(old)
    for index, page in enumerate(pages(new)):
        if page != next(before, b""):
            parts.append(_NUMBER.pack(index * _PAGE) + page)
    return b"".join(parts)


def apply(change: bytes, path: str) -> None:
    with open(path, "r+b") as file:
        file.truncate(*_NUMBER.unpack_from(change))
        for at in range(_NUMBER.size, len(change), _NUMBER.size + _PAGE):
            file.seek(*_NUMBER.unpack_from(change, at))
            file.write(change[at + _NUMBER.size : at + _NUMBER.size + _PAGE])


class Copy:
    """The database on the volume. A change is named after the whole file that it builds on, and fits no other."""

    def __init__(self, live: str, folder: str) -> None:
        self._live, self._saved, self._next = live, live + ".saved", live + ".next"
        self._whole, self._changes = os.path.join(folder, "mlflow.db"), os.path.join(folder, "mlflow.db.changes")
        self._base, self._count, self._bytes = "", 0, 0

    def restore(self) -> bool:
        """Makes the live database from the copy. Returns False if there is no copy."""
        try:
            shutil.copyfile(self._whole, self._saved)
        except FileNotFoundError:
            return False
        self._base = fingerprint(self._saved)
        # A file that is cut short was being written when the last pod was killed.
        with contextlib.suppress(FileNotFoundError, zlib.error):
            while True:
                with open(self._next_change(), "rb") as file:
                    packed = file.read()
                apply(zlib.decompress(packed), self._saved)
                self._count, self._bytes = self._count + 1, self._bytes + len(packed)
        shutil.copyfile(self._saved, self._live)
        return True

    def save(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.remove(self._next)
        with (
            contextlib.closing(sqlite3.connect(self._live)) as source,
            contextlib.closing(sqlite3.connect(self._next)) as copy,
        ):
            source.backup(copy)
        if self._base:
            packed = zlib.compress(difference(self._saved, self._next))
            os.makedirs(self._changes, exist_ok=True)
            with open(self._next_change(), "wb") as file:
                file.write(packed)
                file.flush()
                os.fsync(file.fileno())
            self._count, self._bytes = self._count + 1, self._bytes + len(packed)
        os.replace(self._next, self._saved)
        if not self._base or self._count >= MOST_CHANGES or self._bytes >= os.path.getsize(self._saved):
            self._write_whole()

    def close(self) -> None:
        """Leaves one plain SQLite file, which any MLflow can open."""
        if self._count:
            self._write_whole()

    def _write_whole(self) -> None:
        self._base = ""  # if this fails half way, it is not known which file a change would build on
        with open(self._saved, "rb") as source, open(self._whole + ".new", "wb") as file:
            shutil.copyfileobj(source, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(self._whole + ".new", self._whole)
        shutil.rmtree(self._changes, ignore_errors=True)
        self._base, self._count, self._bytes = fingerprint(self._saved), 0, 0

    def _next_change(self) -> str:
        return os.path.join(self._changes, f"{self._base}.{self._count}")


def install_app() -> list[str]:
    """Makes same_origin.py a plugin of MLflow, and returns the flags that select it. Before 3.5 none is needed."""
    if [int(part) for part in importlib.metadata.version("mlflow").split(".")[:2]] < [3, 5]:
        return []
    folder = tempfile.mkdtemp()
    files = {
        "gpuyard_app.py": Path(__file__).with_name("same_origin.py").read_text(encoding="utf-8"),
        "gpuyard_app-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: gpuyard-app\nVersion: 1\n",
        "gpuyard_app-1.dist-info/entry_points.txt": "[mlflow.app]\ngpuyard = gpuyard_app:create_app\n",
    }
    os.mkdir(os.path.join(folder, "gpuyard_app-1.dist-info"))
    for name, text in files.items():
        with open(os.path.join(folder, name), "w", encoding="utf-8") as file:
            file.write(text)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), folder]))
    return ["--app-name", "gpuyard"]


def main(folder: str, port: str) -> int:
    os.makedirs(folder, exist_ok=True)
    live = os.path.join(tempfile.mkdtemp(), "mlflow.db")
    copy = Copy(live, folder)
    if copy.restore():
        subprocess.run(["mlflow", "db", "upgrade", f"sqlite:///{live}"], check=True)  # the image may be newer
    stores = ["--backend-store-uri", f"sqlite:///{live}", "--artifacts-destination", os.path.join(folder, "artifacts")]
    flags = ["--host", "0.0.0.0", "--port", port, "--workers", "1", *stores, *install_app()]
    server = subprocess.Popen(["mlflow", "server", *flags])
    signal.signal(signal.SIGTERM, lambda *_: server.terminate())
    saved, whole = 0, False
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(SECONDS_BETWEEN_COPIES if whole else 0.5)
        ended = server.returncode is not None
        # Until the server answers, the database may be half migrated.
        whole = whole or serving(int(port))
        if whole and (changed := os.stat(live).st_mtime_ns) != saved:
            try:
                copy.save()
                saved = changed
            except OSError as error:  # ending here would lose what is not saved yet
                if ended:
                    raise
                print(f"gpuyard: MLflow's database could not be saved, and is tried again: {error}", flush=True)
        if ended:
            copy.close()
            return server.returncode


def serving(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 2):
        return True
    return False
