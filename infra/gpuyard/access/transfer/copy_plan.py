"""Looks at both sides of a copy, and works out what has to be made. It changes nothing."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpuyard.access.transfer.store import FOLDER, Entry, Store, name_mark, partial_mark
from gpuyard.base.errors import GpuyardError

_SPECIAL = "a socket, a pipe or a device"


@dataclass(frozen=True)
class Place:
    store: Store
    path: str
    shown: str
    """As the user wrote it."""

    @property
    def names_folder(self) -> bool:
        return self.shown.endswith(("/", ":", "/.", ":."))


@dataclass(frozen=True)
class Item:
    name: str
    """For messages."""
    source: str
    target: str
    entry: Entry
    present: Entry | None
    """What the target has under that name now."""


@dataclass(frozen=True)
class CopyPlan:
    items: list[Item]
    """Parents come before their children."""
    leftovers: list[str]
    """Partial files of an earlier try."""
    problems: dict[str, str]


def plan_copy(source: Place, target: Place) -> CopyPlan:
    top, there = source.store.stat(source.path), target.store.stat(target.path)
    if not top:
        raise GpuyardError(f"{source.shown} does not exist.")
    if top.kind == "special":
        raise GpuyardError(f"{source.shown} is neither a file nor a folder.")
    if there and there.kind == "special":
        raise GpuyardError(f"{target.shown} is {_SPECIAL}, which cp would replace. Name a file or a folder.")
    problems: dict[str, str] = {}
    if top is FOLDER and not source.names_folder and (file := source.store.hidden_file(source.path)):
        top = file
        why = f"it is a folder with the name of the file that was copied; to copy it, write {source.shown}/"
        problems[f"{posixpath.basename(source.path)}/"] = why
    if not there and target.store.implies_folders:
        _require_no_file_above(target)
    into_folder = top is FOLDER or there is FOLDER or target.names_folder
    if into_folder and there and there is not FOLDER:
        raise GpuyardError(f"{target.shown} is a file, and the copy needs a folder there. Name another target.")
    if top is FOLDER:
        root, wanted = target.path, dict(_inside(source, problems))
    elif into_folder:
        root, wanted = target.path, {posixpath.basename(source.path): top}
    else:
        root, wanted = posixpath.dirname(target.path), {posixpath.basename(target.path): top}
        there = target.store.stat(root)
        if there and there is not FOLDER:
            raise _below_a_file(target)
    present = _present(target.store, root, wanted) if there else {}
    items = [Item("", source.path, root, FOLDER, there)]
    blocked: set[str] = set()
    for name, entry in wanted.items():
        path = posixpath.join(root, name)
        item = Item(name, posixpath.join(source.path, name) if top is FOLDER else source.path, path, entry, None)
        if posixpath.dirname(name) in blocked:
            blocked.add(name)
        elif (found := present.get(path)) and found.kind == "special":
            problems[name] = f"the target has {_SPECIAL} of that name"
            blocked.add(name)
        elif found and (found is FOLDER) != (entry is FOLDER):
            problems[name] = f"it is a {entry.kind}, and the target has a {found.kind} of that name; remove that first"
            blocked.add(name)
        else:
            items.append(replace(item, present=found))
    partials = {path: mark for path in present if (mark := partial_mark(path))}
    marks = {name_mark(posixpath.basename(name)) for name in wanted} if partials else set()
    return CopyPlan(items, [path for path, mark in partials.items() if mark in marks], problems)


def _require_no_file_above(target: Place) -> None:
    """A bucket would take an object below another, and a pod that mounts it would then not find the first by name."""
    path = posixpath.dirname(target.path)
    while not (above := target.store.stat(path)):
        path = posixpath.dirname(path)
    if above is not FOLDER:
        raise _below_a_file(target)


def _below_a_file(target: Place) -> GpuyardError:
    return GpuyardError(f"{target.shown} cannot be made, because part of its path is a file, not a folder.")


def _inside(source: Place, problems: dict[str, str]) -> Iterator[tuple[str, Entry]]:
    """Yields a folder's contents by relative name, with the folders that a bucket only implies."""
    prefix = source.path.rstrip("/") + "/"
    listed = source.store.entries([source.path], recursive=True)
    found = {path.removeprefix(prefix): entry for path, entry in listed.items() if not partial_mark(path)}
    folders: set[str] = set()
    for name, entry in sorted(found.items()):
        steps = name.split("/")
        above = ["/".join(steps[:end]) for end in range(1, len(steps))]
        if {"", ".", ".."} & set(steps) or "\0" in name:
            problems[name] = "no file can have this name, and it could lead outside the target"
        elif clash := next((each for each in above if found.get(each, FOLDER) is not FOLDER), None):
            problems[name] = f"the source also has a {found[clash].kind} called {clash}"
        elif entry.kind == "special":
            problems[name] = f"it is {_SPECIAL}"
        else:
            yield from ((each, FOLDER) for each in above if each not in folders)
            folders.update(above)
            yield name, entry


def _present(store: Store, root: str, wanted: dict[str, Entry]) -> dict[str, Entry]:
    """Lists only the target's folders that the copy goes into, level by level, and so never passes through a link."""
    ours = {posixpath.join(root, name) for name, entry in wanted.items() if entry is FOLDER}
    present: dict[str, Entry] = {}
    level = [root]
    while level:
        present |= (found := store.entries(level, recursive=False))
        level = [path for path, entry in found.items() if entry is FOLDER and path in ours]
    return present
