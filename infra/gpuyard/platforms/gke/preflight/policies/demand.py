"""Something that a stack does and a policy can forbid, and whether a policy does."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic.alias_generators import to_snake

from gpuyard.base.findings import Edit
from gpuyard.base.keys import KeyPath

Answer = bool | None
"""None if it cannot be told."""
Covers = Callable[[str], Answer]
"""Tells whether an entry of a policy's list, such as `under:folders/1`, includes what the stack uses."""


@dataclass(frozen=True)
class Demand:
    constraint: str
    path: KeyPath
    what: str
    """Follows "the organisation forbids"."""
    fix: str = ""
    edit: Edit = field(default_factory=dict)
    covers: Covers | None = None
    """Only for a list constraint."""
    sure: bool = True
    """False if Google may let it pass even where the policy is in force."""
    project: str = ""
    """Whose policy counts, if not that of the stack's project."""
    only_if_listed: bool = False
    """Whether the constraint asks for nothing until it lists the values that it allows."""


def forbids(spec: Mapping[str, Any], demand: Demand) -> Answer:
    """Tells whether a policy's rules forbid a demand.

    Google resolves a condition on the project's tags itself. One that is left may or may not hold.
    """
    rules = spec.get("rules", [])
    always = [rule for rule in rules if not rule.get("condition")]
    cases = [always, *([*always, rule] for rule in rules if rule.get("condition"))]
    answers = {_forbids(case, demand) for case in cases}
    return answers.pop() if len(answers) == 1 else None


def allowed_values(spec: Mapping[str, Any]) -> list[str]:
    return _values(spec.get("rules", []), "allowedValues")


def exactly(value: str, *groups: str) -> Covers:
    return lambda entry: entry == value or entry in (f"in:{group}" for group in groups)


def patched(patch: Mapping[str, Any], path: str) -> Any:
    """Returns what a `patch` sets at a dotted path, in either of Pulumi's spellings, or None."""
    value: Any = patch
    for key in path.split("."):
        value = value.get(key, value.get(to_snake(key))) if isinstance(value, Mapping) else None
    return value


def _forbids(rules: list[Mapping[str, Any]], demand: Demand) -> Answer:
    if not demand.covers:  # a rule with a condition comes last, and wins
        return bool(rules and rules[-1].get("enforce"))
    allowed, denied = _values(rules, "allowedValues"), _values(rules, "deniedValues")
    if demand.only_if_listed and not allowed:
        return False
    if any(rule.get("denyAll") for rule in rules) or (is_denied := _any(map(demand.covers, denied))):
        return True
    is_open = not allowed or any(rule.get("allowAll") for rule in rules)
    is_allowed = is_open or _any(map(demand.covers, allowed))
    return _any([is_denied, None if is_allowed is None else not is_allowed])


def _values(rules: Iterable[Mapping[str, Any]], key: str) -> list[str]:
    return [value.removeprefix("is:") for rule in rules for value in rule.get("values", {}).get(key, [])]


def _any(answers: Iterable[Answer]) -> Answer:
    seen = set(answers)
    return True if True in seen else None if None in seen else False
