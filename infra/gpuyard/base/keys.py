"""Paths to the keys of a stack file, and values as that file would spell them."""

import json
from collections.abc import Iterator
from typing import Any

from gpuyard.base.scalars import read_unquoted

KeyPath = tuple[str | int, ...]


def dotted(path: KeyPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")


def walk(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yields a value and everything inside it, each with its path."""
    yield path, value
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(item, (*path, key))


def as_yaml(value: Any) -> str:
    """Returns a value as it can be pasted into a stack file."""
    if isinstance(value, list):
        return f"[{', '.join(map(as_yaml, value))}]"
    is_word = isinstance(value, str) and value.replace("-", "").isalnum() and value[-1].isalnum()
    if is_word and any(char.isalpha() for char in value) and read_unquoted(value) == (value, None):
        return str(value)
    # JSON would write a character such as an emoji as two escapes, which YAML refuses.
    return json.dumps(value, default=str, ensure_ascii=not str(value).isprintable())


def changed_paths(old: Any, new: Any, prefix: str = "") -> Iterator[str]:
    """Yields the dotted path of each value that differs. A list counts as one value."""
    if isinstance(old, dict) or isinstance(new, dict):
        before, after = (side if isinstance(side, dict) else {} for side in (old, new))
        for key in sorted(before.keys() | after.keys()):
            yield from changed_paths(before.get(key), after.get(key), f"{prefix}.{key}" if prefix else key)
    elif old != new:
        yield prefix
