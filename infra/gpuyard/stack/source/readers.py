"""How a stack's folders are read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuyard.stack.source.code import Code, read_code, read_context


@dataclass(frozen=True)
class Readers:
    """A migration puts in others, to plan a stack as an earlier release did."""

    code: Callable[[Path, Path, Sequence[str] | None], Code] = read_code
    context: Callable[[Path, Path | None], Code] = read_context
