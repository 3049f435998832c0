"""Reads a folder as release 0.2.0 did, to recognise the hashes of what that release deployed.

The rules here are frozen. What they choose is only hashed, and never sent.
"""

import contextlib
import fnmatch
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from gpuyard.base.text import decode
from gpuyard.stack.source.code import Code, fits, hashed, or_problem
from gpuyard.stack.source.dockerignore import leave_out, patterns_in
from gpuyard.stack.source.folder import walk

_CLUTTER = [".git", "__pycache__/", ".venv/", "gpuyard-logs/", "gpuyard-results/", "Pulumi.*.yaml", "Pulumi.*.yml"]
_NEVER_CODE = r"(?s)\.pulumi|gha-creds-.*\.json"
_SECRET_NAME = (
    r"(?s)\.env(rc|[.-].*)?|.*\.(env|p12|pfx|ppk)|\.netrc|\.git-credentials|\.pypirc|id_(rsa|dsa|ecdsa|ed25519)"
)
_KEY = (
    rb"\A\W*BEGIN [A-Z ]*PRIVATE KEY"
    rb"|PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn]|[-A-Za-z]+: [^\\\r\n]+)++[A-Za-z0-9+/]{40}"
)


def released_code(folder: Path, project_root: Path, exclude: Sequence[str] | None) -> Code:
    """Reads a workload's `code`. `exclude` is None for a plain folder, which kept its credentials if it was small."""
    lines = [re.sub(r"^(!?)\./", r"\1/", line) for line in exclude or ()]
    named = {re.sub(r"\\(.)", r"\1", line[1:]).strip("/") for line in lines if line.startswith("!")}

    def read(folder: Path) -> Code:
        sources = _sources(folder, _git_rules(folder, project_root.resolve(), lines, named), named)
        code = hashed(folder, sources, lambda name, start: _secret(name, start, named))
        if exclude is None and code.credentials and fits(whole := hashed(folder, sources, lambda name, start: None)):
            return whole
        return replace(code, large=not fits(code), problem=None if code.sizes else "has no file")

    return or_problem(folder, read)


def released_context(folder: Path, ignore_file: Path | None) -> Code:
    """Reads the folder that an image is built from."""

    def read(folder: Path) -> Code:
        written = patterns_in(ignore_file)
        lines = [(keeps, pattern.split("/")) for keeps, pattern in written]
        named = {pattern for keeps, pattern in written if keeps}

        def ignores(path: str) -> bool:
            return path.rstrip("/") not in named if _is_clutter(path) else leave_out(lines, path)

        return hashed(folder, _sources(folder, ignores, named), lambda name, start: _secret(name, start, named))

    return or_problem(folder, read)


def _sources(folder: Path, ignores: Callable[[str], bool], named: Collection[str]) -> dict[str, str]:
    def left_out(path: str) -> bool:
        return ignores(path) or bool(re.fullmatch(_NEVER_CODE, _name(path)) and path.rstrip("/") not in named)

    return {name: f"{folder}/{name}" for name in walk(folder, left_out)}


def _git_rules(folder: Path, root: Path, exclude: Sequence[str], named: Collection[str]) -> Callable[[str], bool]:
    top = next((above for above in (folder, *folder.parents) if (above / ".git").exists()), root)
    excluded, clutter = _spec(exclude), _spec(_CLUTTER)

    @cache
    def own(above: Path) -> GitIgnoreSpec | None:
        applies = (above.is_relative_to(top) or above.is_relative_to(folder)) and (above / ".gitignore").is_file()
        return _spec(decode((above / ".gitignore").read_bytes()).splitlines()) if applies else None

    def ignores(path: str) -> bool:
        if (verdict := excluded.check_file(path).include) is not None:
            return verdict or (_is_clutter(path) and path.rstrip("/") not in named)
        for above in (folder / path).parents:
            if (spec := own(above)) is not None:
                seen = (folder / path).relative_to(above).as_posix() + "/" * path.endswith("/")
                if (verdict := spec.check_file(seen).include) is not None:
                    return verdict
        return bool(clutter.check_file(path).include)

    return ignores


def _spec(lines: Iterable[str]) -> GitIgnoreSpec:
    patterns: list[Any] = []
    for line in lines:
        with contextlib.suppress(ValueError, re.error):
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return GitIgnoreSpec(patterns)


def _secret(path: str, start: bytes, named: Collection[str]) -> str | None:
    google = b"{" in start[:8] and re.search(rb'"type"\s*:\s*"(?:(service_account)|authorized_user)"', start)
    found = (
        (google and ((google[1] and b'"private_key"' in start) or b'"refresh_token"' in start))
        or (b"PRIVATE KEY" in start and re.search(_KEY, start))
        or (
            re.fullmatch(_SECRET_NAME, _name(path))
            and not re.search(r"(?i)example|sample|template|\.dist$", _name(path))
        )
    )
    return "a credential" if found and path not in named else None


def _is_clutter(path: str) -> bool:
    return any(fnmatch.fnmatchcase(_name(path), line.rstrip("/")) for line in _CLUTTER)


def _name(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]
