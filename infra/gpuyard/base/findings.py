"""Findings, and the named rules that make them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from gpuyard.base.errors import GpuyardError
from gpuyard.base.keys import KeyPath, as_yaml, dotted

Edit = Mapping[KeyPath, Any]
"""Values to write into the stack file, by key. `None` removes the key."""

RULES: dict[str, Rule] = {}


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Literal["error", "warning"]
    path: KeyPath
    message: str
    fix: str
    edit: Edit
    file: str | None = None
    line: int | None = None
    case: str = ""
    """Tells it from others of its rule at its key, such as by the entry of a job's `pool` that it is about."""

    def with_edit(self, edit: Edit) -> Finding:
        """Returns it with another edit, and with the fix reworded to match."""
        return replace(self, fix=_steps(edit) + self.fix.removeprefix(_steps(self.edit)), edit=edit)

    def to_json(self) -> dict[str, Any]:
        edits = [{"path": dotted(path), "value": value} for path, value in self.edit.items()]
        own = {key: value for key, value in vars(self).items() if key != "case"}
        return {**own, "path": dotted(self.path), "edit": edits}

    def __str__(self) -> str:
        place = "".join(f"{part}:" for part in (self.file, self.line) if part)
        key = f"{dotted(self.path)}: " if self.path else ""
        return f"{place} {self.severity}: {key}{self.message} [{self.rule}]\n  fix: {self.fix}".lstrip()


def _steps(edit: Edit) -> str:
    return " and ".join(
        f"remove {dotted(key)}" if value is None else f"set {dotted(key)}: {as_yaml(value)}"
        for key, value in edit.items()
    )


class Rule:
    """A kind of mistake. `checks.ignore` lets it through, unless no plan can be made despite it (`fatal`)."""

    def __init__(self, name: str, summary: str, *, fatal: bool = False) -> None:
        self.name, self.summary, self.fatal = name, summary, fatal
        RULES[name] = self

    def error(self, path: KeyPath, message: str, fix: str = "", edit: Edit | None = None) -> Finding:
        """Returns an error of this rule. The fix that is shown spells out `edit`, then adds `fix`."""
        steps = _steps(edit or {})
        return Finding(self.name, "error", path, message, ", ".join(filter(None, (steps, fix))), edit or {})

    def warning(self, path: KeyPath, message: str, fix: str = "", edit: Edit | None = None) -> Finding:
        return replace(self.error(path, message, fix, edit), severity="warning")


class StackRefused(GpuyardError):
    """A stack breaks a rule. `findings` has every error and warning."""

    def __init__(self, findings: Iterable[Finding], fix: str = "") -> None:
        self.findings = list(findings)
        super().__init__("\n".join(map(str, self.findings)), fix)
