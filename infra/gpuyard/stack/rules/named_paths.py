"""Finds the absolute paths in scripts, arguments and variables, and tells which are plainly written to."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gpuyard.base.shell import Command, commands, script_in

Use = Literal["named", "written", "mounted"]

# Not the tail of an address, of a relative path, or of another machine's path as scp writes it.
_PATH = re.compile(r"""(?:^|(?<=[\s=,;'"(\[{<>@])|(?<=:-)|(?<=file://)|(?<=sqlite:///))(/[^\s,;'"()\[\]<>|&]+)""")
_SEARCH_PATH = re.compile(r"(?:^|=)[/$.][^\s=]*")
_OUTPUT = re.compile(
    r"(.*\.)?-*((out|output|save)([-_]?(dir|path|file|folder|root|to))?|default[-_](root|local)[-_]dir)", re.IGNORECASE
)
_ROUTE = re.compile(
    r"(route|endpoint|(url|route|path|api|static)[-_]?prefix|(root|url|api|health)[-_]path|base[-_]?url)$",
    re.IGNORECASE,
)
_ELSEWHERE_OR_TEXT = ("ssh", "kubectl", "docker", "podman", "echo", "printf", "test", "[", "[[", "mountpoint")
_PATTERN_FIRST = ("sed", "awk", "grep", "egrep")
_MOUNTS_LAST = ("mount", "gcsfuse", "s3fs", "mount-s3", "sshfs", "ln")
_WRITES_ALL, _WRITES_LAST = ("mkdir", "touch", "tee"), ("cp", "mv", "rsync")


@dataclass(frozen=True)
class NamedPath:
    path: str
    use: Use


def in_script(script: str) -> Iterator[NamedPath]:
    for command in commands(script):
        yield from (each for word in command.outputs for each in _in_text(word, "written"))
        yield from (each for word in command.inputs for each in _in_text(word, "named"))
        yield from in_argv(command.words)


def in_argv(argv: Sequence[str]) -> Iterator[NamedPath]:
    command = Command(list(argv))
    program, first = command.program, len(argv) - len(command.arguments)
    if program in _ELSEWHERE_OR_TEXT:
        return
    operands = [index for index in range(first, len(argv)) if not argv[index].startswith("-")]
    script, mounts = script_in(argv), program in _MOUNTS_LAST or (program == "rclone" and "mount" in argv)
    for index, word in enumerate(argv):
        name, equals, value = word.partition("=")
        if index == script:
            yield from in_script(word)
        elif program in _PATTERN_FIRST and operands[:1] == [index]:
            continue
        elif mounts and index in operands and (program != "ln" or index == operands[-1]):
            yield from _in_text(word, "mounted")
        elif (program in _WRITES_ALL and index in operands) or (program in _WRITES_LAST and operands[-1:] == [index]):
            yield from _in_text(word, "written")
        elif equals and re.fullmatch(r"[-+\w.]+", name):
            yield from in_setting(name, value)
        else:
            yield from in_setting(argv[index - 1] if index and argv[index - 1].startswith("-") else "", word)


def in_setting(name: str, value: str) -> Iterator[NamedPath]:
    """Yields the paths in the value of a flag or a variable."""
    if not _ROUTE.search(name):
        yield from _in_text(value, "written" if _OUTPUT.fullmatch(name) else "named")


def _in_text(text: str, use: Use) -> Iterator[NamedPath]:
    if _SEARCH_PATH.fullmatch(text):
        text = re.sub(r":(?=/)", ",", text)
    for found in _PATH.finditer(text):
        before = text[max(found.start() - 40, 0) : found.start()]
        if not re.search(r"(^|\s)[A-Za-z]+:? $", before):  # else it is part of a sentence
            yield NamedPath(posixpath.normpath("/" + found[1].lstrip("/")), use)
