"""A running pod's files, through the shell tools that any image has: sh, find, stat, head, md5sum and tar."""

import contextlib
import os
import shlex
import stat
import tarfile
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence

from gpuyard.access.pods import PodMember
from gpuyard.access.transfer.store import (
    CHUNK,
    FOLDER,
    Algorithm,
    Content,
    Entry,
    FileProblem,
    Read,
    file_entry,
    partial_path,
)
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import decode
from gpuyard.clients.kube import Unreachable
from gpuyard.clients.pod_streams import Channel, PodCommand
from gpuyard.plan.helper_job import MOUNT

_NAMES_AT_ONCE = 300
"""A multiple of two and three, since some scripts take their words in pairs or threes."""
# No path holds two slashes in a row, so they end a record whatever else is in the name.
_DESCRIBE = "-c '%f %s %Y %n//'"
# Takes each partial file, its name to be, and x if it is executable. A file system may have no owners or modes.
_PUT_IN_PLACE = """\
while [ $# -gt 0 ]; do
  if [ -f "$2" ]; then
    mode=$(stat -c %a "$2")
    chown "$(stat -c %u:%g "$2")" "$1" || mode=$(printf %o $((0$mode & 0707 | (0$mode & 07) << 3)))
    chmod "$(printf %o $((0$mode & 0666 | ${3:+0100 | (0$mode & 044) >> 2 |} 0)))" "$1" || true
  fi 2>/dev/null
  mv -f "$1" "$2"; shift 3
done"""


class PodStore:
    algorithm: Algorithm | None = "md5"
    workers = 4
    implies_folders = False

    def __init__(self, member: PodMember, shared: bool = False) -> None:
        """Takes the pod to work in.

        `shared`: a new file must be open to every user, since the pods that will use it may run as any.
        """
        self._member, self._shared, self._umask = member, shared, "000" if shared else "022"
        self._running: set[_Command] = set()

    def working_folder(self) -> str:
        return os.fsdecode(self._run("pwd", [""])).removesuffix("\n")

    def home(self) -> str:
        return os.fsdecode(self._run("cd; pwd", [""])).removesuffix("\n")

    def stat(self, path: str) -> Entry | None:
        return self._described(self._run(f'[ ! -e "$1" ] || stat -L {_DESCRIBE} "$1"', [path])).get(path)

    def hidden_file(self, folder: str) -> Entry | None:
        return None

    def entries(self, folders: Sequence[str], recursive: bool) -> dict[str, Entry]:
        depth = "" if recursive else "-maxdepth 1"
        # The file system's own folder, and the one that keeps large code.
        skipped = rf"\( -path {MOUNT}/lost+found -o -path {MOUNT}/.gpuyard \) -prune -o" if recursive else ""
        script = f'find -H "$@" -mindepth 1 {depth} {skipped} -exec stat {_DESCRIBE} {{}} +'
        found = self._described(self._run(script, folders))
        links = [path for path, entry in found.items() if entry.kind == "link"]
        targets = self._run('for f; do readlink "$f"; printf "\\0"; done', links).split(b"\n\0")
        return found | {
            path: Entry("link", target=os.fsdecode(target)) for path, target in zip(links, targets, strict=False)
        }

    def checksums(self, files: Mapping[str, Entry], algorithm: Algorithm) -> list[str | None]:
        lines = decode(self._run('for f; do md5sum < "$f" || echo; done', list(files))).splitlines()
        return [line[:32] or None for line in lines]

    def read(self, files: Mapping[str, Entry]) -> Generator[Read, None, None]:
        """Reads the files as one stream, cut by their sizes. If one has changed, its checksum shows it."""
        with self._script('cat "$@"', list(files)) as command:
            for _ in files:
                yield command.read

    def write(self, files: Mapping[str, Entry], contents: Iterable[Content]) -> None:
        partials = {partial_path(path): entry for path, entry in files.items()}
        try:
            sent = self._unpack(partials, contents)
            if self.checksums(partials, "md5") != sent:
                raise FileProblem("the pod's copy did not have the right checksum")
            moves = zip(partials, files, ("x" * entry.executable for entry in files.values()), strict=True)
            self._run(_PUT_IN_PLACE, [word for move in moves for word in move])
        except BaseException:
            with contextlib.suppress(GpuyardError):
                self.remove(list(partials))
            raise

    def set_executable(self, files: Mapping[str, Entry]) -> bool:
        pairs = [word for path, entry in files.items() for word in (f"{entry.mode:o}", path)]
        try:
            self._run('while [ $# -gt 0 ]; do chmod "$1" "$2"; shift 2; done', pairs)
        except FileProblem:  # someone else's file can still be replaced
            return False
        return True

    def make_folders(self, paths: Sequence[str]) -> None:
        self._run(f'umask {self._umask}; mkdir -p "$@"', paths)

    def make_links(self, targets: Mapping[str, str]) -> None:
        pairs = [word for pair in targets.items() for word in pair]
        self._run('while [ $# -gt 0 ]; do rm -f "$1"; ln -s -- "$2" "$1"; shift 2; done', pairs)

    def remove(self, paths: Sequence[str]) -> None:
        self._run('rm -f "$@"', paths)

    def remove_if_empty(self, folders: Sequence[str]) -> None:
        self._run('rmdir "$@" || true', folders)

    def close(self) -> None:
        for command in list(self._running):
            command.process.abort()

    def _unpack(self, files: Mapping[str, Entry], contents: Iterable[Content]) -> list[str]:
        """Sends the files as one tar stream. Returns the checksums of what was sent."""
        headers = []
        for path, entry in files.items():
            header = tarfile.TarInfo(path[1:])
            header.size, header.mtime = entry.size, int(time.time())
            header.mode = (0o777 if entry.executable else 0o666) if self._shared else entry.mode & 0o755 | 0o600
            headers.append(header.tobuf(tarfile.GNU_FORMAT))
        padding = [bytes(-entry.size % tarfile.BLOCKSIZE) for entry in files.values()]
        end = bytes(2 * tarfile.BLOCKSIZE)
        length = sum(map(len, [*headers, *padding, end])) + sum(entry.size for entry in files.values())
        checksums = []
        # Counting the bytes stands for closing the input, which older clusters cannot pass on.
        with self._command(f"umask {self._umask}; head -c {length} | tar -xof - -C /") as command:
            for before, content, after in zip(headers, contents, padding, strict=True):
                command.send(before)
                while piece := content.read(CHUNK):
                    command.send(piece)
                command.send(after)
                checksums.append(content.checksum("md5"))
            command.send(end)
            command.output()
        return checksums

    def _run(self, script: str, words: Sequence[str]) -> bytes:
        output = []
        for start in range(0, len(words), _NAMES_AT_ONCE):
            with self._script(script, words[start : start + _NAMES_AT_ONCE]) as command:
                output.append(command.output())
        return b"".join(output)

    @contextlib.contextmanager
    def _script(self, script: str, words: Sequence[str]) -> Iterator["_Command"]:
        """Starts a shell script.

        The script travels as input. As arguments it would be part of a URL, whose length proxies limit.
        """
        text = os.fsencode(f"set -e -- {shlex.join(words)}\n{script}")
        with self._command(f'script=$(head -c {len(text)}) && eval "$script"') as command:
            command.send(text)
            yield command

    @contextlib.contextmanager
    def _command(self, line: str) -> Iterator["_Command"]:
        command = _Command(self._member, line)
        self._running.add(command)
        try:
            yield command
        finally:
            self._running.discard(command)
            command.process.close()

    def _described(self, output: bytes) -> dict[str, Entry]:
        found = {}
        for record in output.split(b"//\n")[:-1]:
            mode_text, size, modified, path = os.fsdecode(record).split(" ", 3)
            if stat.S_ISREG(mode := int(mode_text, 16)):
                found[path] = file_entry(int(size), mode, int(modified))
            else:
                found[path] = FOLDER if stat.S_ISDIR(mode) else Entry("link" if stat.S_ISLNK(mode) else "special")
        return found


class _Command:
    """A command in a pod, read as a file is. A failure raises FileProblem, so that the file is tried again."""

    def __init__(self, member: PodMember, line: str) -> None:
        self.process = PodCommand(member.kube, member.pod, ["sh", "-c", line], stdin=True)
        self._unread = self._complaint = b""

    def send(self, data: bytes) -> None:
        try:
            if data:
                self.process.send(data)
        except Unreachable:
            self.output()  # says why it stopped listening
            raise FileProblem("the pod stopped taking data") from None

    def read(self, most: int) -> bytes:
        """Returns up to that many bytes, and none only at the end of a command that succeeded."""
        while not self._unread and not self.process.ended:
            self._receive()
        piece, self._unread = self._unread[:most], self._unread[most:]
        return piece

    def output(self) -> bytes:
        return b"".join(iter(lambda: self.read(CHUNK), b""))

    def _receive(self) -> None:
        try:
            channel, data = self.process.receive()
        except Unreachable as error:
            raise FileProblem(str(error)) from None
        if channel == Channel.STDOUT:
            self._unread = data
        elif channel == Channel.STDERR:
            self._complaint = (self._complaint + data)[:1000]
        if self.process.ended and self.process.exit_code != 0:
            said = decode(self._complaint).strip().partition("\n")[0] or self.process.failure
            if "not found" in said:
                raise GpuyardError(
                    f"The pod's image lacks a program that copying needs: {said}. Copy to or from a volume instead."
                )
            raise FileProblem(said)
