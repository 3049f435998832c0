"""A project as it stood at another git revision."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpuyard.base.errors import GpuyardError
from gpuyard.base.programs import capture
from gpuyard.stack.spec.project import Project


@contextlib.contextmanager
def checked_out(project: Project, revision: str) -> Iterator[Project | None]:
    """Yields the project as it was at a revision, or None if it did not exist.

    The user's index and working tree are not touched.
    """
    top = Path(_git(project.root, "This project is not in a git repository.", "rev-parse", "--show-toplevel"))
    unknown = f"git has no revision {revision}. Check its name; in a shallow clone, fetch it first."
    commit = _git(top, unknown, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    with tempfile.TemporaryDirectory(prefix="gpuyard-base-") as folder:
        _copy(top, commit, tree := Path(folder).resolve() / "tree", revision)
        root = tree / project.root.resolve().relative_to(top.resolve())
        found = Project.find(root)
        yield found if found and found.root == root else None


def _copy(top: Path, commit: str, tree: Path, revision: str) -> None:
    """Makes a repository with a commit's files and index, so that git lists the same files there as in a clone.

    A submodule is copied too, if it is checked out and has the commit.
    """
    failure = f"Cannot check out {revision}."
    own, index = {"GIT_DIR": str(tree / ".git")}, {"GIT_INDEX_FILE": str(tree / ".git/index")}
    hashes = _git(top, failure, "rev-parse", "--show-object-format")
    tree.mkdir(exist_ok=True)
    _git(tree, failure, "init", "--quiet", "--template=", f"--object-format={hashes}", **own)
    _git(top, failure, "-c", "core.splitIndex=false", "read-tree", "--no-sparse-checkout", commit, **index)
    _git(top, failure, "-c", "core.splitIndex=false", "checkout-index", "--all", f"--prefix={tree}/", **index)
    entries = _git(top, failure, "ls-tree", "-r", "-z", commit)
    for pinned, name in re.findall(r"(?:^|\0)160000 commit (\w+)\t([^\0]+)", entries):
        if (top / name / ".git").exists() and not capture(["git", "cat-file", "-e", pinned], cwd=top / name).returncode:
            _copy(top / name, pinned, tree / name, revision)


def _git(folder: Path, failure: str, *args: str, **env: str) -> str:
    try:
        done = capture(["git", *args], cwd=folder, env=env)
    except FileNotFoundError:
        raise GpuyardError("gpuyard diff needs git on PATH.") from None
    if done.returncode:
        raise GpuyardError(f"{failure} ({done.stderr.strip()})")
    return done.stdout.rstrip("\n")
