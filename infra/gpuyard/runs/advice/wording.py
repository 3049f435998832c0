"""Options as a user reads them, with the edit or the command to copy."""

import shlex
from collections.abc import Sequence
from typing import Any

from gpuyard.base.keys import as_yaml, dotted
from gpuyard.runs.advice.options import Option
from gpuyard.runs.overrides import Overrides
from gpuyard.stack.model.money import Money


def flow(value: Any) -> str:
    """Returns a value as one line of YAML."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_yaml(key)}: {flow(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(flow, value))}]" if isinstance(value, list) else as_yaml(value)


def hourly(price: Money) -> str:
    """Words a job's price. Without that of its GPUs, the known part would mislead."""
    return "price unknown" if price.unpriced or not price.most else f"{price.at_most()} an hour"


def as_edit(option: Option) -> list[str]:
    steps = (
        f"remove {dotted(at)}" if new is None else f"set {dotted(at)}: {flow(new)}" for at, new in option.edit.items()
    )
    return _lines(option, list(steps))


def as_submit(option: Option, start: Sequence[str], own: Overrides) -> list[str]:
    """`start` is the command up to its options, and `own` has those that the waiting run was given."""
    argv = list(start)
    for flag, values in (("--set", own.keys | {"pool": flow(option.pools)}), ("--env", own.env)):
        argv += [word for name, value in values.items() for word in (flag, f"{name}={value}")]
    argv += [word for name in own.secrets for word in ("--secret", name)]
    return _lines(option, [shlex.join([*argv, *(["--", *own.args] if own.args else [])])])


def _lines(option: Option, steps: list[str]) -> list[str]:
    return [f"- {option.what}, {hourly(option.per_hour)}", *(f"    {line}" for line in (*steps, *option.notes))]
