"""Chooses the files of a `code` folder: what git would track, less `exclude` and clutter."""

import os
import posixpath
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from gpuyard.stack.source.clutter import UNSEARCHED, clutter_in
from gpuyard.stack.source.folder import Unsendable, limit_count, walk
from gpuyard.stack.source.git import WorkTree, escaped, matched, repository_of

MAX_LINKED_FOLDERS = 200


class Selection:
    """`sources` says where on this machine each file to send is, by its relative path."""

    def __init__(self, folder: Path, project_root: Path, exclude: Sequence[str]) -> None:
        self._lines = _lines(exclude)
        self.named = frozenset(re.sub(r"\\(.)", r"\1", line[1:]).strip("/") for line in self._lines if line[0] == "!")
        """The paths that a `!` line spells out in full."""
        self.sources: dict[str, str] = {}
        self.left_out: dict[str, str] = {}
        self._real = cache(os.path.realpath)
        self._kept = cache(lambda tree: self._list(tree, tree.top, []))
        self._tree = _tree_of(folder, project_root)
        self._linked_folders = 0
        self._add("", folder, self._list(self._tree, folder, self._lines) | self._named_in(folder), ())
        if not self.sources and shutil.which("git") and self._tree.ignores(_prefix(folder, self._tree.top)):
            fix = 'take it out of .gitignore, or send all of it with exclude: ["!*"]'
            raise Unsendable(f"has no file to send, since git ignores it in {self._tree.top}", fix)

    def _list(self, tree: WorkTree, folder: Path, lines: Sequence[str]) -> set[str]:
        """Returns the files and links that git keeps in a folder, and in the repositories inside it."""
        if not lines and _needs_no_git(folder, tree.top):
            names = walk(folder, lambda path: path.split("/")[-2:] in ([each, ""] for each in UNSEARCHED))
            if not any({".gitignore", ".git"} & {*name.split("/")} for name in names):
                return set(names)
        found = set()
        for name in tree.files(_prefix(folder, tree.top), [*UNSEARCHED, *lines]):
            if (mode := self._mode(path := f"{folder}/{name}")) and not stat.S_ISDIR(mode):
                found.add(name)
            elif mode and os.path.lexists(f"{path}/.git"):
                inner = self._list(WorkTree(Path(path), True), Path(path), [*_inside(lines, name)])
                found |= {f"{name}/{each}" for each in inner}
        return found

    def _mode(self, path: str) -> int | None:
        """Returns None for a tracked file that was deleted, or whose folder has become a link."""
        try:
            return os.lstat(path).st_mode if self._real(above := path.rpartition("/")[0]) == above else None
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _named_in(self, folder: Path) -> set[str]:
        """Returns the named files, since git lists none in a folder that it ignores, and never its own."""
        there = {name for name in self.named if {"", ".", ".."}.isdisjoint(name.split("/"))}
        there = {name for name in there if self._mode(f"{folder}/{name}")}
        found = {name for name in there if (folder / name).is_symlink() or not (folder / name).is_dir()}
        for name in (name for name in there - found if posixpath.basename(name) == ".git"):
            found |= {f"{name}/{each}" for each in walk(folder / name, lambda _: False)}
        return found

    def _add(self, prefix: str, folder: Path, names: set[str], entered: tuple[Path, ...]) -> None:
        """Adds a folder's files under `prefix`. `entered` has the folders whose links led here."""
        excluded = matched(self._lines, [prefix + name for name in names])
        for name in sorted(names):
            path, source = prefix + name, f"{folder}/{name}"
            if path in excluded:
                continue
            if clutter := clutter_in(path, self.named):
                self.left_out |= dict([clutter] if clutter[1] else [])
            elif not (os.path.islink(source) and _leaves(name, source) and self._follow(path, source, folder, entered)):
                self.sources[path] = source
        limit_count(self.sources)

    def _follow(self, path: str, link: str, folder: Path, entered: tuple[Path, ...]) -> bool:
        """Adds what a link out of the folder points to, if that is code too. Otherwise it is to stay a link.

        The pod has nothing beside the folder, except that an absolute link may be meant for a volume.
        """
        target, tree, entered = Path(os.path.realpath(link)), self._tree, (*entered, folder)
        if not os.path.exists(target) or any(each.is_relative_to(target) for each in (*entered, Path(link))):
            return False
        if target.is_dir() and matched(self._lines, [f"{path}/"]):
            return True
        if path in self.named:
            names = self._list(_tree_of(target, tree.top), target, []) if target.is_dir() else {""}
        elif target.is_relative_to(tree.top):
            name, kept = target.relative_to(tree.top).as_posix(), self._kept(tree)
            names = {""} if name in kept else set()
            if target.is_dir():
                names = {each[len(name) + 1 :] for each in kept if each.startswith(f"{name}/")}
            names = set() if clutter_in(name, ()) else names
        elif os.path.isabs(os.readlink(link)):
            return False
        else:
            line = f"/{escaped(path)}"
            raise Unsendable(
                f"has a link, {path}, that leads out of {tree.top}, so the job would find nothing there",
                f"add '{line}' to code.exclude, or '!{line}' to send what it points to",
            )
        if names and target.is_dir():
            self._linked_folders += 1
            if self._linked_folders > MAX_LINKED_FOLDERS:
                problem = f"has more than {MAX_LINKED_FOLDERS} links to folders outside it"
                raise Unsendable(problem, "name a folder that holds them all, or put some in code.exclude")
            self._add(f"{path}/", target, names, entered)
        elif names:
            self.sources[path] = str(target)
        return bool(names)


def _lines(exclude: Sequence[str]) -> list[str]:
    """Returns the patterns in `exclude`, with no comments and no spaces at the end, as git reads those of a file."""
    lines = (line for entry in exclude for line in re.split(r"\r?\n", entry) if not line.startswith("#"))
    trimmed = (bare + " " * (bare != line and bare.endswith("\\")) for line in lines for bare in [line.rstrip(" ")])
    # For git, ./data would match nothing.
    return [re.sub(r"^(!?)\./", r"\1/", line) for line in trimmed if line.strip("!/")]


def _inside(lines: Sequence[str], folder: str) -> Iterator[str]:
    """Yields the lines that reach into a folder, as they would be written there."""
    for line in lines:
        sign, pattern = "!" * line.startswith("!"), line.removeprefix("!")
        if "/" not in pattern.rstrip("/") or pattern.startswith("**/"):
            yield line
        elif (below := pattern.removeprefix("/")).startswith(start := f"{escaped(folder)}/") and below != start:
            yield f"{sign}/{below.removeprefix(start)}"


def _tree_of(folder: Path, project_root: Path) -> WorkTree:
    """Returns a folder's repository. Outside one, the Pulumi project around it stands in."""
    if top := repository_of(folder):
        return WorkTree(top, is_repository=True)
    projects = [each for each in folder.parents if each == project_root or os.path.isfile(each / "Pulumi.yaml")]
    return WorkTree(projects[-1] if projects else folder, is_repository=False)


def _needs_no_git(folder: Path, top: Path) -> bool:
    """Tells whether git is missing, and nothing from `top` down to the folder is meant for it."""
    above = (each for each in (folder, *folder.parents) if each.is_relative_to(top))
    return not shutil.which("git") and not any((each / ".gitignore").exists() for each in above)


def _prefix(folder: Path, top: Path) -> str:
    return "".join(f"{step}/" for step in folder.parts[len(top.parts) :])


def _leaves(name: str, link: str) -> bool:
    """Tells whether the link at a relative path points outside the folder."""
    target = posixpath.normpath(posixpath.join(posixpath.dirname(name), os.readlink(link)))
    return target.split("/")[0] in ("", "..")
