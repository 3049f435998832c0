"""A Pulumi project on disk: its name, and where its stack files are."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.stack.spec.yamlfile import Document, read_yaml

_STACK_FILE = re.compile(r"Pulumi\.(.+)\.ya?ml")


@dataclass(frozen=True)
class Project:
    root: Path
    document: Document | None = None
    """Pulumi.yaml; a stack file that stands alone has none."""

    @classmethod
    def find(cls, start: Path) -> "Project | None":
        """Returns the project that Pulumi would use from this folder."""
        for folder in (start.absolute(), *start.absolute().parents):
            for name in ("Pulumi.yaml", "Pulumi.yml"):
                if (folder / name).is_file():
                    return cls(folder, read_yaml(shown(folder / name)))
        return None

    @classmethod
    def named(cls, name: str, root: Path) -> "Project":
        return cls(root, Document("Pulumi.yaml", {"name": name}, {}))

    @classmethod
    def here(cls) -> "Project":
        if project := cls.find(Path.cwd()):
            return project
        raise GpuyardError("There is no Pulumi.yaml here or above. Go to a project, or make one: gpuyard init DIR")

    @property
    def settings(self) -> dict[str, Any]:
        return self.document.data if self.document and isinstance(self.document.data, dict) else {}

    @property
    def name(self) -> str:
        return str(self.settings.get("name") or "project")

    @property
    def stack_dir(self) -> Path:
        return self.root / str(self.settings.get("stackConfigDir") or "")

    def stack_files(self) -> dict[str, Path]:
        files = sorted(self.stack_dir.glob("Pulumi.*.y*ml"))
        return {stack_name(file): shown(file) for file in files if _STACK_FILE.fullmatch(file.name)}

    def chosen(self, stack: str | None) -> list[Path]:
        """Returns the file of `stack`, or with none, every stack's."""
        return [self.stack_file(stack)] if stack else list(self.stack_files().values())

    def stack_file(self, stack: str | None) -> Path:
        """Returns the file of `stack` (which may be `org/project/stack`), or of the project's only stack."""
        files = self.stack_files()
        name = stack.rsplit("/", 1)[-1] if stack else next(iter(files)) if len(files) == 1 else None
        if name in files:
            return files[name]
        problem = f"There is no Pulumi.{name}.yaml in {self.stack_dir}" if name else "No stack is chosen"
        raise GpuyardError(f"{problem}. Choose one with -s; this project has {listing(files, 'and')}.")


def stack_name(file: Path) -> str:
    match = _STACK_FILE.fullmatch(file.name)
    return match[1] if match else file.stem


def shown(path: Path) -> Path:
    """Returns a path relative to the working directory, if it lies below that."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
