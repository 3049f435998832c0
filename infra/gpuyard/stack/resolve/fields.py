"""Reads a free-form patch against a table of fields."""

import re
from dataclasses import dataclass, field
from typing import Any

from gpuyard.base.findings import Edit
from gpuyard.base.keys import KeyPath, as_yaml
from gpuyard.base.text import fold, listing, nearest
from gpuyard.stack.model.fields import POD_TEMPLATE, Field

_QUANTITY = r"[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?"
_IN_WORDS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "quantity": "a quantity such as 2, 500m or 8Gi",
}


@dataclass(frozen=True)
class Mistake:
    path: KeyPath
    message: str
    fix: str = ""
    edit: Edit = field(default_factory=dict)
    is_unknown_key: bool = False


@dataclass
class Reading:
    value: dict[str, Any]
    """The patch under the table's own names and types. What is wrong is left as it was written."""
    mistakes: list[Mistake]


def read(patch: dict[str, Any], schema: Field, path: KeyPath = ()) -> Reading:
    """Reads a patch, which stands at `path` in the stack file."""
    mistakes: list[Mistake] = []
    return Reading(_read(patch, schema, path, mistakes) if patch else {}, mistakes)


def _read(value: Any, schema: Field, at: KeyPath, mistakes: list[Mistake]) -> Any:
    holds = schema.holds
    # Pulumi delivers `null` as empty text.
    if value is None or (value == "" and holds not in ("string", "any")):
        return None
    if holds == "any":
        return value
    if holds in _IN_WORDS:
        return _scalar(value, schema, at, mistakes)
    if holds.startswith("["):
        if isinstance(value, list):
            return [_read(item, schema.item, (*at, index), mistakes) for index, item in enumerate(value)]
        mistakes.append(Mistake(at, "this field is a list", edit={at: [value]}))
    elif not isinstance(value, dict):
        # Terraform's state writes a block as a list of one.
        edit = {at: value[0]} if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict) else {}
        mistakes.append(Mistake(at, "this field is a mapping", "" if edit else "write it as {key: value}", edit))
    elif holds.startswith("{"):
        return {
            key: item if key == "$patch" else _read(item, schema.item, (*at, key), mistakes)
            for key, item in value.items()
        }
    else:
        return _object(value, schema, at, mistakes)
    return value


def _object(value: dict[str, Any], schema: Field, at: KeyPath, mistakes: list[Mistake]) -> dict[str, Any]:
    result = {}
    for key, item in value.items():
        name = schema.named(str(key))
        if name and name not in result:
            result[name] = _read(item, schema.fields[name], (*at, key), mistakes)
        elif name:
            mistakes.append(Mistake((*at, key), f"{name} is written twice", "keep one"))
        else:
            result[key] = item
            if key != "$patch" or schema.table != POD_TEMPLATE.table:
                mistakes.append(_unknown(str(key), value, schema, at))
    return result


def _unknown(key: str, holder: dict[str, Any], schema: Field, at: KeyPath) -> Mistake:
    message, item = f"{schema.holds} has no field {key}", holder.get(key)
    meant = nearest(key, schema.fields)
    if meant and meant not in holder and not isinstance(item, dict | list):
        return Mistake((*at, key), message, "", {(*at, key): None, (*at, meant): item}, True)
    below = [f"{name}.{inner}" for name, each in schema.fields.items() if (inner := each.named(key))]
    fix = f"rename it to {meant}" if meant else f"it may be {listing(below[:3])}" if below else "remove it"
    return Mistake((*at, key), message, fix, is_unknown_key=True)


def _scalar(value: Any, schema: Field, at: KeyPath, mistakes: list[Mistake]) -> Any:
    holds, text = schema.holds, str(value).lower() if isinstance(value, bool) else str(value)
    if not isinstance(value, dict | list):
        if holds == "string" and (not schema.choices or text in ("", *schema.choices)):
            return text
        if holds == "boolean" and text in ("true", "false"):
            return text == "true"
        if holds == "integer" and re.fullmatch(r"-?\d{1,19}", text):
            return int(text)
        if holds == "number" and re.fullmatch(r"-?\d{1,19}(\.\d+)?", text):
            return float(text)
        if holds == "quantity" and re.fullmatch(_QUANTITY, text):
            return value
    wanted = listing(schema.choices) if schema.choices else _IN_WORDS[holds]
    meant = nearest(fold(text[:60]), schema.choices)
    given = "a list" if isinstance(value, list) else "a mapping" if isinstance(value, dict) else as_yaml(value)[:60]
    fix, edit = ("", {at: meant}) if meant else (f"write {wanted}", {})
    mistakes.append(Mistake(at, f"this field takes {wanted}, not {given}", fix, edit))
    return value
