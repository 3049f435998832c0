"""A server of SFTP, version 3, on standard input and output. `scp` and `sftp` need one, and few images have one."""

from __future__ import annotations

import errno
import itertools
import os
import stat
import struct
import sys
import time
from typing import Any

_INIT, _VERSION, _STATUS, _HANDLE, _DATA, _NAME, _ATTRIBUTES = 1, 2, 101, 102, 103, 104, 105
_OK, _END, _NO_SUCH_FILE, _DENIED, _FAILURE, _UNSUPPORTED = 0, 1, 2, 3, 4, 8
_CODES = {errno.ENOENT: _NO_SUCH_FILE, errno.ENOTDIR: _NO_SUCH_FILE, errno.EACCES: _DENIED, errno.EPERM: _DENIED}
_OPEN_FLAGS = {4: os.O_APPEND, 8: os.O_CREAT, 16: os.O_TRUNC, 32: os.O_EXCL}
_REQUESTS = (
    "open close read write lstat fstat setstat fsetstat opendir readdir remove mkdir rmdir realpath stat rename "
    "readlink symlink"
)
"""By their numbers, from 3 on."""

Reply = Any
"""A packet's type and body, or None for plain success."""


class Request:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def number(self, form: str = ">I") -> int:
        (value,) = struct.unpack_from(form, self._data, self._at)
        self._at += struct.calcsize(form)
        return int(value)

    def text(self) -> bytes:
        length = self.number()
        self._at += length
        return self._data[self._at - length : self._at]

    def attributes(self) -> dict[str, Any]:
        flags = self.number()
        return {
            "size": self.number(">Q") if flags & 1 else None,
            "owner": (self.number(), self.number()) if flags & 2 else None,
            "mode": self.number() & 0o7777 if flags & 4 else None,
            "times": (self.number(), self.number()) if flags & 8 else None,
        }


def text(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def attributes(found: os.stat_result) -> bytes:
    times = (int(each) % 2**32 for each in (found.st_atime, found.st_mtime))
    return struct.pack(">IQIIIII", 15, found.st_size, found.st_uid, found.st_gid, found.st_mode, *times)


def status(code: int, message: str = "") -> Reply:
    return _STATUS, struct.pack(">I", code) + text(message.encode()) + text(b"")


def name(path: bytes) -> Reply:
    return _NAME, struct.pack(">I", 1) + text(path) * 2 + bytes(4)


def entry(each: os.DirEntry[bytes]) -> bytes:
    found = each.stat(follow_symlinks=False)
    when = time.strftime("%b %d %H:%M", time.localtime(found.st_mtime))
    owner = f"{found.st_uid:<8} {found.st_gid:<8}"
    line = f"{stat.filemode(found.st_mode)} {found.st_nlink:3} {owner} {found.st_size:8} {when} "
    return text(each.name) + text(line.encode() + each.name) + attributes(found)


def change(target: bytes | int, wanted: dict[str, Any]) -> None:
    if wanted["size"] is not None:
        os.truncate(target, wanted["size"])
    if wanted["mode"] is not None:
        os.chmod(target, wanted["mode"])
    if wanted["times"]:
        os.utime(target, wanted["times"])
    if wanted["owner"]:
        os.chown(target, *wanted["owner"])


class Server:
    """Each public method answers the request of its name."""

    def __init__(self) -> None:
        self._open: dict[bytes, Any] = {}
        self._numbers = itertools.count()

    def _handle(self, opened: object) -> Reply:
        handle = b"%d" % next(self._numbers)
        self._open[handle] = opened
        return _HANDLE, text(handle)

    def open(self, request: Request) -> Reply:
        path, flags, mode = request.text(), request.number(), request.attributes()["mode"]
        access = os.O_RDWR if flags & 3 == 3 else os.O_WRONLY if flags & 2 else os.O_RDONLY
        more = sum(value for bit, value in _OPEN_FLAGS.items() if flags & bit)
        return self._handle(os.open(path, access | more, 0o666 if mode is None else mode))

    def close(self, request: Request) -> Reply:
        opened = self._open.pop(request.text())
        return os.close(opened) if isinstance(opened, int) else opened.close()

    def read(self, request: Request) -> Reply:
        file, offset, length = self._open[request.text()], request.number(">Q"), request.number()
        data = os.pread(file, min(length, 255 * 1024), offset)
        return (_DATA, text(data)) if data else status(_END)

    def write(self, request: Request) -> None:
        file, offset, data = self._open[request.text()], request.number(">Q"), request.text()
        while data:
            written = os.pwrite(file, data, offset)
            data, offset = data[written:], offset + written

    def lstat(self, request: Request) -> Reply:
        return _ATTRIBUTES, attributes(os.lstat(request.text()))

    def fstat(self, request: Request) -> Reply:
        return _ATTRIBUTES, attributes(os.fstat(self._open[request.text()]))

    def stat(self, request: Request) -> Reply:
        return _ATTRIBUTES, attributes(os.stat(request.text()))

    def setstat(self, request: Request) -> None:
        change(request.text(), request.attributes())

    def fsetstat(self, request: Request) -> None:
        change(self._open[request.text()], request.attributes())

    def opendir(self, request: Request) -> Reply:
        return self._handle(os.scandir(request.text()))

    def readdir(self, request: Request) -> Reply:
        entries = [entry(each) for each in itertools.islice(self._open[request.text()], 100)]
        return (_NAME, struct.pack(">I", len(entries)) + b"".join(entries)) if entries else status(_END)

    def remove(self, request: Request) -> None:
        os.unlink(request.text())

    def mkdir(self, request: Request) -> None:
        path, mode = request.text(), request.attributes()["mode"]
        os.mkdir(path, 0o777 if mode is None else mode)

    def rmdir(self, request: Request) -> None:
        os.rmdir(request.text())

    def realpath(self, request: Request) -> Reply:
        return name(os.path.realpath(request.text() or b"."))

    def rename(self, request: Request) -> None:
        os.rename(request.text(), request.text())

    def readlink(self, request: Request) -> Reply:
        return name(os.readlink(request.text()))

    def symlink(self, request: Request) -> None:
        os.symlink(request.text(), request.text())  # in OpenSSH's order, which every client follows


def main() -> None:
    server, source, sink = Server(), sys.stdin.buffer, sys.stdout.buffer
    methods = {number: getattr(server, each) for number, each in enumerate(_REQUESTS.split(), 3)}
    for header in iter(lambda: source.read(4), b""):
        request = Request(source.read(int.from_bytes(header, "big")))
        kind, number = request.number(">B"), request.number()
        try:
            reply = methods[kind](request) or status(_OK) if kind in methods else status(_UNSUPPORTED)
        except OSError as error:
            reply = status(_CODES.get(error.errno or 0, _FAILURE), error.strerror or "")
        except (KeyError, TypeError, ValueError, OverflowError, struct.error):
            reply = status(_FAILURE, "bad request")
        body = struct.pack(">BI", _VERSION, 3) if kind == _INIT else struct.pack(">BI", reply[0], number) + reply[1]
        sink.write(text(body))
        sink.flush()


if __name__ == "__main__":
    main()
