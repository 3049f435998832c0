"""Which files of an image's folder stay behind: what .dockerignore names, and clutter."""

import fnmatch
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from gpuyard.base.text import decode
from gpuyard.stack.source.clutter import clutter_in


class DockerRules:
    """Docker's rules for leaving files out.

    A line starts at the top folder, and a `!` line can reach into a folder that is left out.
    """

    def __init__(self, ignore_file: Path | None) -> None:
        lines = patterns_in(ignore_file)
        self._lines = [(keeps, _parts(pattern)) for keeps, pattern in lines]
        self.named = frozenset(re.sub(r"\\(.)", r"\1", pattern) for keeps, pattern in lines if keeps)
        """The paths that a `!` line spells out in full."""

    def ignores(self, path: str) -> bool:
        """Tells whether a relative path is left out. A folder's ends in a slash."""
        on_the_way = path.endswith("/") and any(name.startswith(path) for name in self.named)
        return bool(clutter_in(path, self.named) and not on_the_way) or leave_out(self._lines, path)


def patterns_in(ignore_file: Path | None) -> list[tuple[bool, str]]:
    """Returns each line's pattern, and before it whether the line starts with `!`."""
    written = [line.strip() for line in decode(ignore_file.read_bytes()).splitlines()] if ignore_file else []
    return [
        (line.startswith("!"), posixpath.normpath(line.removeprefix("!").strip()).lstrip("/"))
        for line in written
        if line and not line.startswith("#")
    ]


def leave_out(lines: Sequence[tuple[bool, list[str]]], path: str) -> bool:
    """Tells whether the last line that matches a path is not a `!` line. Patterns are split at their slashes."""
    steps, ignored = path.rstrip("/").split("/"), False
    for keeps, parts in lines:
        if keeps == ignored and _covers(parts, steps, may_go_on=keeps and path.endswith("/")):
            ignored = not keeps
    return ignored


def _parts(pattern: str) -> list[str]:
    """Splits a pattern into `**` and what fnmatch reads. For Docker, `**.pem` matches at any depth."""
    pattern = re.sub(r"(^|/)\*\*(?=[^/])", r"\1**/*", pattern)
    return re.sub(r"\\(.)", lambda found: f"[{found[1]}]" if found[1] in "*?[" else found[1], pattern).split("/")


def _covers(parts: Sequence[str], steps: Sequence[str], may_go_on: bool) -> bool:
    """Tells whether a line matches a path or a folder above it.

    With `may_go_on`, something that could lie below the path counts too.
    """
    reached = {0}  # how many steps the parts so far can have matched
    for part in parts:
        if may_go_on and (part == "**" or len(steps) in reached):
            return True
        if part == "**":
            reached = set(range(min(reached), len(steps)))
        else:
            pattern = part.replace("[^", "[!")
            reached = {at + 1 for at in reached if at < len(steps) and fnmatch.fnmatchcase(steps[at], pattern)}
        if not reached:
            return False
    return True
