"""Finds the folder on this machine that a run's code comes from, and its commit."""

import re
import shlex
import shutil
from pathlib import Path

from gpuyard.base.errors import GpuyardError
from gpuyard.base.programs import capture
from gpuyard.stack.spec.project import Project


def code_folder(written: str, project: str) -> Path:
    """Returns the folder that stands for a template's `code` where the user is.

    In a checkout of the stack it is that path. Elsewhere it is that path below this folder, or below one above it in
    the same repository. Raises GpuyardError if there is none, since any other folder would be a guess.
    """
    here, found, path = Path.cwd(), Project.find(Path.cwd()), Path(written)
    above = [here, *here.parents]
    homes = (Path.home().resolve(), *Path.home().resolve().parents)
    top = next((index for index, each in enumerate(above) if (each / ".git").exists() and each not in homes), 0)
    places = [found.root] if found and found.name == project else []
    if path.parts and not path.is_absolute() and ".." not in path.parts:  # "." is in every folder
        places += above[: top + 1]
    if folder := next((each / path for each in places if (each / path).is_dir()), None):
        return folder
    meant = "FOLDER" if above[top] in homes else shlex.quote("/".join([".."] * top) or ".")
    raise GpuyardError(
        f"The template's code is the folder {written} of the project {project}, which is not here.",
        f"Nothing was submitted. Go to that project, or name the folder to send: --set code={meant}",
    )


def commit_of(folder: Path) -> tuple[str | None, bool]:
    """Returns the commit that a folder is checked out at, and whether the folder differs from it."""
    if not shutil.which("git"):
        return None, False
    said = capture(["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--", "."], cwd=folder).stdout
    commit = re.search(r"^# branch\.oid ([0-9a-f]+)$", said, re.MULTILINE)
    return commit and commit[1], any(not line.startswith("#") for line in said.splitlines())
