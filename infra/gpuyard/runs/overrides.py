"""What a user changes in a template for one submit."""

import copy
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuyard.agent.record import MOST_RUNS, MOST_VARIABLES
from gpuyard.base.errors import GpuyardError
from gpuyard.base.keys import walk
from gpuyard.runs.own_secrets import check_names
from gpuyard.runs.values import ALWAYS_TEXT, set_value, sweep_values

_FIXED = ("kind", "extends", "enabled", "start", "needs", "expose", "roles", "googleAccount")


@dataclass(frozen=True)
class Overrides:
    keys: dict[str, str]
    env: dict[str, str]
    args: list[str]
    sweep: dict[str, list[str]]
    secrets: list[str] = field(default_factory=list)
    """The names of the variables whose values come from the user's environment."""

    @classmethod
    def parse(
        cls,
        keys: Sequence[str],
        env: Sequence[str],
        args: Sequence[str],
        sweep: Sequence[str],
        secrets: Sequence[str] = (),
    ) -> "Overrides":
        """Reads the options as they were typed. Raises GpuyardError for a sweep of more than `MOST_RUNS`."""
        check_names(secrets, (), [*keys, *env, *args, *sweep])  # first, since the errors below quote what was typed
        for text in (*keys, *env, *args, *sweep):
            if re.search(r"[\ud800-\udfff]", text):
                raise GpuyardError(
                    f"{text!a} is not UTF-8 text, which Kubernetes requires.", "Put it in a file in your code folder."
                )
        axes = [_pair("--sweep", each.removeprefix("env."), "NAME=A,B") for each in sweep]
        found = cls(
            dict(_pair("--set", each, "KEY=VALUE") for each in keys),
            dict(_pair("--env", each, "NAME=VALUE") for each in env),
            list(args),
            {name: sweep_values(name, text) for name, text in axes},
            list(dict.fromkeys(secrets)),
        )
        given = [
            *(name for name, _ in axes),
            *found.env,
            *(key.removeprefix("env.") for key in found.keys if "." in key),
        ]
        if twice := next((name for name in found.sweep if given.count(name) > 1), None):
            raise GpuyardError(
                f"{twice} is in a --sweep and is also set a second time.", "Give all of its values in one --sweep."
            )
        check_names(secrets, [*found.env, *found.sweep, *found._set_variables()] if secrets else (), ())
        if len(found.sweep) > MOST_VARIABLES:
            raise GpuyardError(f"A sweep has at most {MOST_VARIABLES} variables.", "Set the fixed ones with --env.")
        if found.count > MOST_RUNS:
            raise GpuyardError(f"This sweep has {found.count:,} runs, and the most is {MOST_RUNS:,}.", "Split it up.")
        return found

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Overrides":
        keys, env, args = stored.get("set", {}), stored.get("env", {}), stored.get("args", [])
        secrets = stored.get("secrets", [])
        is_shaped = all(map(isinstance, (keys, env, args, secrets), (dict, dict, list, list)))
        if not is_shaped or not all(isinstance(each, str) for each in (*keys.values(), *env.values(), *args, *secrets)):
            raise GpuyardError("The run's settings cannot be read from its record.", "Submit a new run.")
        return cls(keys, env, args, {}, secrets)

    @property
    def count(self) -> int:
        return math.prod(len(values) for values in self.sweep.values())

    @property
    def skips_after(self) -> bool:
        """Whether the run goes without the templates that its own is `after`."""
        return self.keys.get("after") == "null"

    def applied_to(self, template: dict[str, Any]) -> dict[str, Any]:
        """Returns a workload's keys with these changes. A swept variable has its first value."""
        keys = copy.deepcopy(template)
        for key, text in self.keys.items():
            *above, last = path = _path(key)
            if path[0] == "after" and (key, text) != ("after", "null"):
                raise GpuyardError("A run cannot change after.", "To wait for a run, pass --after RUN.")
            if path[0] in _FIXED:
                raise GpuyardError(f"A run cannot change {path[0]}.", "Change it in the stack file, and run pulumi up.")
            holder = keys
            for step in above:
                holder[step] = holder[step] if isinstance(holder.get(step), dict) else {}
                holder = holder[step]
            holder[last] = set_value(path, text)
        if isinstance(env := keys.get("env") or {}, dict):
            keys["env"] = env | self.env | {name: values[0] for name, values in self.sweep.items()}
        if isinstance(args := keys.get("args") or [], list):
            keys["args"] = [*args, *self.args]
        return keys

    def _set_variables(self) -> Iterator[str]:
        """Yields the variables that `--set` gives a value."""
        for key, text in self.keys.items():
            found = walk(set_value(_path(key), text), tuple(_path(key)))
            yield from (str(path[-1]) for path, value in found if path[-2:-1] == ("env",) and value is not None)

    def to_json(self) -> dict[str, Any]:
        return {"set": self.keys, "env": self.env, "args": self.args} | (
            {"secrets": self.secrets} if self.secrets else {}
        )


def _pair(option: str, text: str, form: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise GpuyardError(f"{option} {text} is not of the form {form}.")
    return name, value


def _path(key: str) -> list[str]:
    """Splits a key at its dots, except inside a variable's name."""
    steps = key.split(".")
    last = next((index + 1 for index, step in enumerate(steps[:-1]) if step in ALWAYS_TEXT), len(steps) - 1)
    return [*steps[:last], ".".join(steps[last:])]
