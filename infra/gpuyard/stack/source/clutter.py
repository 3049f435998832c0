"""Recognises what lies among code and is none: the files of tools, editors and operating systems."""

import fnmatch
import re
from collections.abc import Collection
from functools import lru_cache

UNSEARCHED = ("__pycache__", ".venv", "gpuyard-logs", "gpuyard-results")
"""Folders that can be huge, and that nobody looks for in the cluster."""

_KINDS = {
    "": " ".join((*UNSEARCHED, ".git", "Pulumi.*.yaml", "Pulumi.*.yml")),
    "Pulumi's state": ".pulumi",
    "CI's Google credentials": "gha-creds-*.json",
    "a tool's cache": ".mypy_cache .pytest_cache .ruff_cache .hypothesis .ipynb_checkpoints .virtual_documents",
    "an editor's settings": ".idea .vscode .vs .history .ropeproject *.sublime-workspace .netrwhist",
    "a swap or backup file": (
        "*.sw[nop] .*.sw[a-px] .sw[a-p] *~ #*# .#* *.kate-swp *___jb_tmp___ *___jb_old___ .goutputstream-* "
        ".~* ~$* *.bak *.*.orig *.*.rej *.py.save *.sh.save"
    ),
    "the operating system's": (
        ".DS_Store ._* .AppleDouble __MACOSX .Spotlight-V100 .Trashes .fseventsd .localized Icon\r [Tt]humbs.db "
        "ehthumbs.db [Dd]esktop.ini $RECYCLE.BIN *:Zone.Identifier .directory .Trash-* .nfs[0-9a-f]* .fuse_hidden*"
    ),
}
_PATTERNS = {what: re.compile("|".join(map(fnmatch.translate, names.split(" ")))) for what, names in _KINDS.items()}


def clutter_in(path: str, named: Collection[str]) -> tuple[str, str] | None:
    """Returns the first part of a relative path that is clutter and is not `named`, and what it is.

    That is empty for what goes without saying, such as `.git`.
    """
    end = -1
    for step in path.rstrip("/").split("/"):
        end += len(step) + 1
        if (what := _kind(step)) is not None and path[:end] not in named and path not in named:
            return path[: end + 1], what
    return None


@lru_cache(4096)
def _kind(name: str) -> str | None:
    return next((what for what, pattern in _PATTERNS.items() if pattern.match(name)), None)
