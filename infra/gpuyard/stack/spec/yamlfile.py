"""Reads YAML into the values that Pulumi would deliver, remembering the line of each key.

PyYAML's own loader speaks YAML 1.1 (`yes` is true, `1:30` is 90) and accepts duplicate keys. So it only composes the
nodes here, and plain scalars are typed as Pulumi's Go library types them.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode
from yaml.composer import Composer
from yaml.cyaml import CParser  # type: ignore[attr-defined]

from gpuyard.base.findings import Rule, StackRefused
from gpuyard.base.keys import KeyPath, as_yaml
from gpuyard.base.scalars import read_unquoted
from gpuyard.base.text import decode

SYNTAX = Rule("file", "The file must be readable YAML of a sane size, with no duplicate key.", fatal=True)

MAX_BYTES = 5_000_000
MAX_DEPTH = 50
MAX_VALUES = 200_000

_UNTAGGED = "?"
_STANDARD_TAG = "tag:yaml.org,2002:"
_TYPES = {"int": int, "float": int | float, "bool": bool, "null": type(None)}
_TOO_DEEP = f"the file is nested more than {MAX_DEPTH} levels deep"


@dataclass(frozen=True)
class Mark:
    line: int
    written: str | None = None
    """The source of an unquoted scalar that Pulumi does not take as text."""
    altered: str | None = None
    """What Pulumi makes of it, if that differs from what any reader would expect."""


@dataclass(frozen=True)
class Document:
    file: str
    data: Any
    marks: dict[KeyPath, Mark]


def read_yaml(path: Path) -> Document:
    """Raises StackRefused if the file cannot be read at all."""
    reader = _Reader(str(path))
    try:
        with path.open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise reader.refuse(None, f"cannot read the file: {error.strerror}", "give the path of a stack file") from None
    if len(raw) > MAX_BYTES:
        raise reader.refuse(None, "the file is larger than 5 MB", "move data out of the stack file")
    try:
        return reader.read(raw)
    except RecursionError:
        raise reader.refuse(1, _TOO_DEEP, "flatten it") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        text = b"".join(raw.splitlines()[line : line + 1])
        if b"\t" in text[: len(text) - len(text.lstrip())]:
            raise reader.refuse(line + 1, "this line is indented with a tab", "indent with spaces") from None
        if "nesting depth" in str(error.problem):  # the parser looks ahead, and has a limit of its own
            raise reader.refuse(line + 1, _TOO_DEEP, "flatten it") from None
        fix = "check the indentation, and quote text that holds ': ' or starts with a symbol"
        raise reader.refuse(line + 1, f"not valid YAML: {error.problem}", fix) from None
    except yaml.YAMLError:
        raise reader.refuse(None, "the file holds bytes that are not UTF-8 text", "save it as UTF-8") from None


class _Composer(Composer, CParser):
    """PyYAML's composer over its C parser. As in Go, an anchor may be defined again."""

    def __init__(self, raw: bytes, count: Callable[[int], None]) -> None:
        CParser.__init__(self, raw)
        Composer.__init__(self)
        self._count = count

    def compose_node(self, parent: Node | None, index: Node | int | None) -> Node:
        event: Any = self.peek_event()
        self._count(_line(event))
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)
        return super().compose_node(parent, index)

    def resolve(self, *_: object) -> str:
        return _UNTAGGED

    def descend_resolver(self, *_: object) -> None:
        pass

    ascend_resolver = descend_resolver


class _Reader:
    def __init__(self, file: str) -> None:
        self.file = file
        self.marks: dict[KeyPath, Mark] = {}
        self.values = self.text = 0
        self.lines: list[str] = []
        """The source, if an escaped slash may be in it."""

    def refuse(self, line: int | None, message: str, fix: str) -> StackRefused:
        return StackRefused([replace(SYNTAX.error((), message, fix), file=self.file, line=line)])

    def read(self, raw: bytes) -> Document:
        composer, documents = _Composer(raw, self.count), list[Any]()
        self.lines = decode(raw).splitlines() if b"\\/" in raw else []
        found = Document(self.file, None, {})
        while composer.check_node():
            start: Any = composer.peek_event()
            if start.version not in (None, (1, 1)):
                raise self.refuse(_line(start), "Pulumi refuses this %YAML directive", "remove the line")
            node, self.marks, self.values, self.text = composer.get_node(), {}, 0, 0
            documents.append(value := self.value(node, (), 1))
            if len(documents) == 1:
                found = Document(self.file, value, self.marks)
            elif value is not None:
                raise self.refuse(_line(start), "Pulumi reads only the first YAML document", "remove the '---'")
        return found

    def count(self, line: int) -> None:
        """Refuses a file that holds too much, once as it is parsed and once as its aliases are expanded."""
        self.values += 1
        if self.values > MAX_VALUES or self.text > MAX_BYTES:
            raise self.refuse(line, "with its aliases expanded, the file is too large", "use fewer aliases")

    def value(self, node: Node | None, path: KeyPath, line: int, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise self.refuse(_line(node), _TOO_DEEP, "flatten it, and use no alias inside its own anchor")
        if isinstance(node, ScalarNode):
            value, self.marks[path] = self.scalar(node, line)
            return value
        self.count(_line(node))
        self.marks[path] = Mark(line)
        if isinstance(node, yaml.CollectionNode) and node.flow_style:
            self.refuse_question_marks(node)
        if isinstance(node, MappingNode):
            return self.mapping(node, path, depth + 1)
        items = enumerate(node.value if node else ())
        return [self.value(item, (*path, index), _line(item), depth + 1) for index, item in items]

    def mapping(self, node: MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        sources: list[Node] = []
        lines: dict[str, int] = {}
        for key, item in node.value:
            name = self.key(key)
            if name in lines:
                fix = "write them as one: <<: [*first, *second]" if name == "<<" else "keep one"
                raise self.refuse(_line(key), f"{name!r} is already a key here, on line {lines[name]}", fix)
            lines[name] = _line(key)
            if name == "<<":
                sources += item.value if isinstance(item, SequenceNode) else [item]
                if not all(isinstance(source, MappingNode) for source in sources):
                    raise self.refuse(_line(key), "'<<' merges only mappings", "point it at an anchored mapping")
            else:
                own[name] = self.value(item, (*path, name), _line(key), depth)
        for source in sources:
            own = self.merged(source, path, depth, own)
        return own

    def merged(self, source: Node, path: KeyPath, depth: int, own: dict[str, Any]) -> dict[str, Any]:
        """Returns `own` with the keys that it lacks added from the mapping `source`."""
        outer, self.marks = self.marks, {}
        added: dict[str, Any] = self.value(source, (), 1, depth)
        inner, self.marks = self.marks, outer
        outer.update({(*path, *at): mark for at, mark in inner.items() if at and at[0] not in own})
        return added | own

    def key(self, node: Node) -> str:
        if not isinstance(node, ScalarNode):
            raise self.refuse(_line(node), "a key must be plain text", "quote text that starts with { or [")
        value, _ = self.scalar(node, _line(node))
        if not isinstance(value, str) and as_yaml(value) != node.value:
            raise self.refuse(_line(node), f"Pulumi reads the key {node.value} as {as_yaml(value)}", "quote it")
        return str(node.value)

    def scalar(self, node: ScalarNode, line: int) -> tuple[Any, Mark]:
        text: str = node.value
        self.text += len(text)
        self.count(line)
        if node.style == '"' and re.search(r"(?<!\\)(\\\\)*\\/", self.source(node)):
            raise self.refuse(_line(node), "Pulumi does not know the escape \\/", "write the slash alone")
        tag = node.tag.removeprefix(_STANDARD_TAG)
        if tag not in (*_TYPES, "binary", "timestamp") and (node.style or tag not in (_UNTAGGED, "!")):
            return text, Mark(line)
        value, altered = read_unquoted(text)
        if tag not in (_UNTAGGED, "!") and not isinstance(value, _TYPES.get(tag, ())):
            raise self.refuse(_line(node), f"with the tag !!{tag}, Pulumi refuses or rewrites this", "remove the tag")
        return value, Mark(line, text if altered or not isinstance(value, str) else None, altered)

    def source(self, node: Node) -> str:
        start, end = node.start_mark, node.end_mark
        lines = self.lines[start.line : end.line + 1]
        return "\n".join([*lines[:-1], lines[-1][: end.column]])[start.column :] if lines else ""

    def refuse_question_marks(self, flow: Node) -> None:
        """Refuses unquoted text with a `?` between brackets, where Go's parser takes it for the start of a key."""
        for item in (each for pair in flow.value for each in pair) if isinstance(flow, MappingNode) else flow.value:
            if isinstance(item, ScalarNode) and not item.style and "?" in item.value:
                raise self.refuse(
                    _line(item), "inside {...} or [...], Pulumi refuses an unquoted '?'", "quote the text"
                )


def _line(item: Any) -> int:
    return int(item.start_mark.line) + 1
