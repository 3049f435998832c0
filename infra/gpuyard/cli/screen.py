"""The one way out for a command's text, on which every control code is spelt out instead of obeyed.

Much of that text is someone else's: any member of a team can write a record, a label or a log. Bytes that must arrive
as they are, such as a shell's, go to `sys.stdout.buffer`.
"""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TextIO, cast

from gpuyard.base.text import CONTROL_CODE, harmless

_QUOTE = f"<{os.urandom(16).hex()}>"
"""Stands on both sides of codes that are meant. Nobody else can know it."""
_COLOUR = re.compile(r"\x1b\[[0-9;:]{0,60}m")
_SEQUENCE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]{0,60}[ -/]{0,4}[@-~]"
    r"|(?:\x1b[]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x90-\x9f\n]*(?:\x07|\x1b\\|\x9c)"
    rf"|\x1b[ -/]{{0,4}}[0-~]|{CONTROL_CODE.pattern}"
)
"""A terminal's sequences, by ECMA-48: one with parameters, one with a text, a short one, and a single code."""


class _Guarded:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        parts = text.split(_QUOTE)
        self.stream.write("".join(part if place % 2 else harmless(part) for place, part in enumerate(parts)))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """Spells out the control codes in all that is printed meanwhile. A pipe counts too: most end at a terminal."""
    out, err = (cast(TextIO, _Guarded(unguarded(each))) for each in (sys.stdout, sys.stderr))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        yield


def unguarded(stream: TextIO) -> TextIO:
    """Returns the stream itself, for a library that draws on it."""
    return stream.stream if isinstance(stream, _Guarded) else stream


def meant(codes: str) -> str:
    """Returns text in a form that `print` lets through as it is."""
    return f"{_QUOTE}{codes}{_QUOTE}" if isinstance(sys.stdout, _Guarded) else codes


def as_log(text: str) -> str:
    """Returns a program's output for `print`. It keeps its colours and its carriage returns, and no other code."""
    kept = _SEQUENCE.sub(lambda found: found[0] if found[0] == "\r" or _COLOUR.fullmatch(found[0]) else "", text)
    # A colour ends with its line, so that it cannot hide the next.
    return meant(kept + "\x1b[0m" * ("\x1b" in kept and not kept.endswith("\x1b[0m")))
