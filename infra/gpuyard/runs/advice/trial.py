"""Tries edits on a stack's config, so that only those which `check` accepts are offered."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any

from gpuyard.base.findings import Edit, Finding
from gpuyard.base.keys import KeyPath
from gpuyard.kinds import KINDS
from gpuyard.plan import check
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.source.code import Readers
from gpuyard.stack.spec.config import StackConfig
from gpuyard.stack.spec.extends import Extended

_MOST_MENDS = 4


class Trial:
    def __init__(self, config: StackConfig) -> None:
        self.config, usual = config, Readers()
        self._readers = Readers(cache(usual.code), cache(usual.context))  # each folder is read only once
        checked = check(config, self._readers)
        self.plan, self._known = checked.draft, {(each.rule, each.severity, each.path) for each in checked.findings}

    def passing(self, edit: Edit, may_mend: Callable[[KeyPath], bool]) -> tuple[Edit, Draft] | None:
        """Returns an edit that adds no error, and its plan. It may have grown by the fixes that `check` gives."""
        for _ in range(_MOST_MENDS):
            checked = check(edited(self.config, edit), self._readers)
            errors = [each for each in checked.findings if self._is_new_error(each)]
            if checked.draft and not errors:
                return edit, checked.draft
            fixes = {at: value for each in errors for at, value in each.edit.items() if may_mend(at)}
            if fixes.items() <= edit.items():
                break
            edit = {**edit, **fixes}
        return None

    def _is_new_error(self, finding: Finding) -> bool:
        return finding.severity == "error" and (finding.rule, finding.severity, finding.path) not in self._known


def edited(config: StackConfig, edit: Edit) -> StackConfig:
    result = copy.copy(config)
    for path, value in edit.items():
        result.sections = _with(result.sections, path, value)
    return result


def keys_of(config: StackConfig, key: str) -> dict[str, Any]:
    """Returns a workload's keys as they are written, with those that it inherits."""
    whole = Extended(config.sections, {name: kind.model for name, kind in KINDS.items()}).sections
    return dict((whole.get("workloads") or {}).get(key) or {})


def _with(holder: Any, path: KeyPath, value: Any) -> Any:
    if not path:
        return value
    holder = holder if isinstance(holder, dict) else {}
    inner = _with(holder.get(path[0]), path[1:], value)
    return {key: each for key, each in (holder | {path[0]: inner}).items() if each is not None or key != path[0]}
