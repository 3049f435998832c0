"""What changed in a stack, in its own terms. No secret, and nothing that looks like one, is ever shown."""

import filecmp
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuyard.base.keys import KeyPath, as_yaml, dotted
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.rules.credentials import credential_paths
from gpuyard.stack.source.code import Code
from gpuyard.stack.source.folder import describe
from gpuyard.stack.spec.base import Secure
from gpuyard.stack.spec.stack import NAMED

_LONGEST = 120


@dataclass(frozen=True)
class KeyChange:
    path: str
    before: str | None
    after: str | None
    files: dict[str, str] = field(default_factory=dict)
    """For a folder of code or of an image: which files were added, removed or changed."""


def edits(before: Draft | None, after: Draft | None) -> list[KeyChange]:
    old, new = (plan.config.sections if plan else {} for plan in (before, after))
    found = list(_compare(old, new, ()))
    for key, workload in after.workloads.items() if before and after else ():
        earlier = before.workloads[key].code if before and key in before.workloads else None
        if (code := workload.code) and code.digest != (earlier and earlier.digest):
            was, now = (f"{len(each.sizes)} files, {each.digest[:8]}" if each else None for each in (earlier, code))
            found.append(KeyChange(f"workloads.{key}.code", was, now, _files(earlier or Code(code.folder), code)))
    for path, build in after.builds.items() if before and after else ():
        if before and (last := before.builds.get(path)) and last.reference != build.reference:
            found.append(KeyChange(dotted(path), last.reference, build.reference, _files(last.context, build.context)))
    return found


def _files(old: Code, new: Code) -> dict[str, str]:
    """Returns what became of each file that differs."""
    found = {name: "added" for name in new.sizes if name not in old.sizes}
    found |= {name: "removed" for name in old.sizes if name not in new.sizes}
    kept = (name for name in new.sizes if name in old.sizes)
    found |= {name: "changed" for name in kept if not _same(Path(old.sources[name]), Path(new.sources[name]))}
    return dict(sorted(found.items()))


def _same(old: Path, new: Path) -> bool:
    if describe(old.lstat()) != describe(new.lstat()):
        return False
    return old.readlink() == new.readlink() if old.is_symlink() else filecmp.cmp(old, new, shallow=False)


def _compare(old: Any, new: Any, path: KeyPath) -> Iterator[KeyChange]:
    whole_entry = len(path) == 2 and path[0] in NAMED and None in (old, new)
    if not whole_entry and {type(old), type(new)} in ({dict}, {dict, type(None)}):
        for key in sorted((old or {}).keys() | (new or {}).keys()):
            yield from _compare((old or {}).get(key), (new or {}).get(key), (*path, key))
    elif old != new:
        yield KeyChange(dotted(path), _shown(old, path), _shown(new, path))


def _shown(value: Any, path: KeyPath) -> str | None:
    if value is None:
        return None
    if isinstance(value, dict) and len(path) == 2 and path[0] in NAMED:
        value = value.get("kind") or value.get("gpu") or "entry"
    if path[0] == "secrets" or isinstance(value, Secure) or "secretEnv" in path or any(credential_paths(value, path)):
        return "(secret)"
    text = as_yaml(value)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."
