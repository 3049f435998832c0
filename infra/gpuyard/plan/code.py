"""A `code` folder: which files it ships, their hash, and their archive."""

import hashlib
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

MAX_ARCHIVE_BYTES = 1_000_000
"""A ConfigMap holds 1 MiB."""
_HOPELESS_BYTES = 64_000_000
_NEVER_SHIPPED = [".git", "__pycache__/", ".venv/", "/gpuyard-logs/", "Pulumi.*.yaml", "Pulumi.*.yml"]


class Code(NamedTuple):
    folder: Path
    sizes: dict[str, int] = {}
    """Bytes per file, by relative path."""
    digest: str = ""
    problem: str | None = None

    def archive(self) -> bytes:
        """A .tar.gz with no times or owners."""
        import gzip
        import io
        import tarfile

        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            for name in self.sizes:
                mode, content = _read(self.folder / name)
                entry = tarfile.TarInfo(name)
                if mode is None:
                    entry.type, entry.linkname = tarfile.SYMTYPE, os.fsdecode(content)
                else:
                    entry.mode, entry.size = mode, len(content)
                tar.addfile(entry, io.BytesIO(content))
        return gzip.compress(buffer.getvalue(), mtime=0)

    def excess(self) -> int | None:
        """Its size in bytes, if that is more than fits."""
        raw = sum(self.sizes.values())
        if raw + 200 * len(self.sizes) < MAX_ARCHIVE_BYTES:
            return None
        packed = raw if raw > _HOPELESS_BYTES else len(self.archive())
        return packed if packed > MAX_ARCHIVE_BYTES else None


def read_code(folder: Path, project_root: Path) -> Code:
    try:
        folder = folder.resolve()
        if not folder.is_dir():
            return Code(folder, problem="is not a folder")
        rules = [(folder, _Patterns(_NEVER_SHIPPED)), *_inherited_rules(folder, project_root.resolve())]
        sizes = {file.relative_to(folder).as_posix(): file.lstat().st_size for file in _walk(folder, rules)}
        if sum(sizes.values()) > _HOPELESS_BYTES:
            return Code(folder, sizes)
        digest = hashlib.sha256()
        for name in sizes:
            mode, content = _read(folder / name)
            digest.update(repr((name, mode, len(content))).encode() + content)
    except (OSError, ValueError) as error:
        return Code(folder, problem=f"cannot be read: {error}")
    return Code(folder, sizes, digest.hexdigest(), None if sizes else "has no file that .gitignore lets through")


def _read(file: Path) -> tuple[int | None, bytes]:
    """A link stays a link, so that nothing outside the folder is shipped by accident."""
    if file.is_symlink():
        return None, os.fsencode(os.readlink(file))
    return 0o755 if file.stat().st_mode & 0o100 else 0o644, file.read_bytes()


class _Patterns:
    """Lines of a .gitignore. Importing the matcher is slow, so it waits for a path that some line could match."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = [line for line in lines if line.strip() and not line.startswith("#")]
        self._literals = [max(re.split(r"\[.*\]|[*?/!\\]", line.strip()), key=len) for line in self._lines]

    def ignores(self, path: str) -> bool | None:
        """None if no line speaks of this path."""
        return self._matcher.check_file(path).include if any(text in path for text in self._literals) else None

    @cached_property
    def _matcher(self) -> Any:
        from pathspec import GitIgnoreSpec

        return GitIgnoreSpec.from_lines(self._lines)


def _own_rules(folder: Path) -> list[tuple[Path, _Patterns]]:
    file = folder / ".gitignore"
    return [(folder, _Patterns(file.read_text("utf-8-sig", "replace").splitlines()))] if file.is_file() else []


def _inherited_rules(folder: Path, project_root: Path) -> list[tuple[Path, _Patterns]]:
    """From the folders above, up to the repository's top, or the project's where there is no repository."""
    top = next((above for above in (folder, *folder.parents) if (above / ".git").exists()), project_root)
    return [rule for above in reversed(folder.parents) if above.is_relative_to(top) for rule in _own_rules(above)]


def _walk(folder: Path, rules: list[tuple[Path, _Patterns]]) -> Iterator[Path]:
    rules = [*rules, *_own_rules(folder)]
    for entry in sorted(folder.iterdir()):
        is_folder = entry.is_dir() and not entry.is_symlink()
        verdicts = (
            patterns.ignores(entry.relative_to(base).as_posix() + "/" * is_folder) for base, patterns in reversed(rules)
        )
        if next((verdict for verdict in verdicts if verdict is not None), False):
            continue
        if is_folder:
            yield from _walk(entry, rules)
        elif entry.is_symlink() or entry.is_file():
            yield entry
