"""The fields of a pod template, or of a cloud's resource that `patch` can edit.

`python -m tests.fields` writes the tables, so that checking a stack loads neither SDK.
"""

import csv
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from gpuyard.base.text import decode, fold


@dataclass(frozen=True)
class Field:
    table: Path
    holds: str
    """`string`, `integer`, `number`, `boolean`, `quantity`, `any`, an object's type, `[item]` or `{item}`."""
    required: bool = False
    change: str = ""
    """What an edit does to a Google resource: `updates`, `replaces`, or `once` if only setting it is an update.

    It is empty where that is not known.
    """
    choices: tuple[str, ...] = ()

    @property
    def item(self) -> "Field":
        """What a list or a map holds."""
        return Field(self.table, self.holds[1:-1], change=self.change, choices=self.choices)

    @property
    def fields(self) -> Mapping[str, "Field"]:
        """An object's fields, by their camelCase names. It is empty for anything else."""
        return _types(self.table).get(self.holds, {})

    def named(self, key: str) -> str | None:
        """Returns the field that a key stands for, be it in camelCase or in snake_case."""
        return next((name for name in self.fields if fold(name) == fold(key)), None)

    def at(self, path: str) -> "Field | None":
        """Returns the field at a dotted path. Below a list or a map, that is the list or the map."""
        first, _, rest = path.partition(".")
        found = self.fields.get(first)
        return found.at(rest) if found and rest and found.fields else found

    def leaves(self, value: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, "Field", Any]]:
        """Yields the path, field and value of all that an object sets. A list or a map counts as one value."""
        for name, item in value.items():
            if field := self.fields.get(name):
                inside = field.fields and isinstance(item, Mapping)
                yield from field.leaves(item, f"{prefix}{name}.") if inside else [(prefix + name, field, item)]


POD_TEMPLATE = Field(Path(__file__).with_name("pod-fields.csv"), "PodTemplateSpec")


@cache
def _types(table: Path) -> dict[str, dict[str, Field]]:
    types: dict[str, dict[str, Field]] = {}
    for row in csv.DictReader(decode(table.read_bytes()).splitlines()):
        field = Field(table, row["holds"], bool(row["required"]), row["change"], tuple(row["choices"].split()))
        types.setdefault(row["type"], {})[row["field"]] = field
    return types
