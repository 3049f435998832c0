"""`checks.ignore` must name rules that can be ignored."""

from collections.abc import Iterator

from gpuyard.base.findings import RULES, Finding, Rule
from gpuyard.base.text import nearest
from gpuyard.stack.model.plan import Draft

IGNORE = Rule("ignore", "`checks.ignore` can list only rules that exist and can be ignored.")

_AT, _FIX = ("checks", "ignore"), "use the name in a finding's brackets"


def check(plan: Draft) -> Iterator[Finding]:
    for name in plan.spec.ignored:
        if name not in RULES:
            meant = nearest(name, RULES)
            yield IGNORE.warning(_AT, f"{name} is not a rule" + (f"; did you mean {meant}?" if meant else ""), _FIX)
        elif RULES[name].fatal:
            yield IGNORE.warning(_AT, f"{name} cannot be ignored", _FIX)
