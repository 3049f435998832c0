"""What a change does to a project outside the keys that gpuyard reads: to its program, and to other config."""

import contextlib
from modulefinder import ModuleFinder
from pathlib import Path

from gpuyard.lifecycle.review.edits import KeyChange
from gpuyard.stack.model.names import digest
from gpuyard.stack.spec.config import StackConfig
from gpuyard.stack.spec.project import Project

_DEPENDENCIES = ("requirements.txt", "pyproject.toml", "poetry.lock", "uv.lock")


def program_edits(before: Project | None, after: Project) -> list[KeyChange]:
    """Returns the change to the Pulumi program, the project's modules that it imports, and its dependencies."""
    if before is None:
        return []
    names = sorted(_program_files(before) | _program_files(after))
    old, new = (
        {name: digest(file.read_bytes().hex()) for name in names if (file := side.root / name).is_file()}
        for side in (before, after)
    )
    differing = [name for name in names if old.get(name) != new.get(name)]
    files = {name: "added" if name not in old else "changed" if name in new else "removed" for name in differing}
    return [KeyChange("program", digest(old), digest(new), files)] if files else []


def other_config_edits(before: StackConfig, after: StackConfig) -> list[KeyChange]:
    """Returns the providers' and the program's config keys that differ. Any may be secret, so none is shown."""
    old, new = before.others, after.others
    differing = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    shown = [dict.fromkeys(side, "(a value)") for side in (old, new)]
    return [KeyChange(key, shown[0].get(key), shown[1].get(key)) for key in differing]


def _program_files(project: Project) -> set[str]:
    """Returns where those files are, or would be, in the project. Nothing is run to find them."""
    main = project.root / str(project.settings.get("main") or "")
    script = main if main.is_file() else main / "__main__.py"
    finder = ModuleFinder([str(script.parent)])
    # The search ends at a file that is not valid Python. The other revision still names that file.
    with contextlib.suppress(SyntaxError, ValueError, OSError, ImportError, AttributeError):
        finder.run_script(str(script))
    imported = [Path(file) for module in finder.modules.values() if (file := getattr(module, "__file__", None))]
    paths = {script, *imported, *(folder / name for folder in (project.root, script.parent) for name in _DEPENDENCIES)}
    return {str(path.relative_to(project.root)) for path in paths if path.is_relative_to(project.root)}
