"""Finds a wording in text, however a terminal, a logger or a person has wrapped, quoted and coloured it."""

import bisect
import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

MOST_QUOTED = 600
_CONTEXT = 400
_ESCAPE = re.compile(r"\\{1,8}(?:([nrt])|u(00[0-9a-fA-F]{2}))")
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]|<\{%[\w ]{1,20}%\}>")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f]")
_MARGIN = re.compile(r"(?:[\s>|]|\[?\d{4}-\d\d-\d\dT[\d:.+-]{8,30}Z?\]?(?: std(?:out|err) [FP])?)*+")
_PUNCTUATION = re.compile("[\"'`\\\\\u2018\u2019\u201c\u201d\u2500-\u257f]")
_WORD = re.compile("[a-z]{3,}")
_TERMINAL_WIDTHS = range(60, 300)


@dataclass(frozen=True)
class Match:
    values: Mapping[str, str]
    quote: str
    """The lines that matched."""
    context: str
    """Those and the text around them, which may name the resource."""


class Passage:
    """Lines of text, read as one run of words."""

    def __init__(self, lines: Sequence[str]) -> None:
        pairs = [(line, bare) for line in lines if (bare := _bare(line))]
        self._lines = [line for line, _ in pairs]
        self._starts = [0, *itertools.accumulate(len(bare) + 1 for _, bare in pairs)]
        self._text = " ".join(bare for _, bare in pairs)
        self._lower = self._text.replace("\u0130", "I").lower()  # the one letter that would change the length
        self._words = " ".join(set(_WORD.findall(" ".join(set(self._lower.split())))))

    def find(self, wording: str) -> Match | None:
        if not all(word in self._words for word in _needed_words(wording)):
            return None
        if not (match := compiled(wording).search(self._lower)):
            return None
        spans = {name: match.span(name) for name, value in match.groupdict().items() if value is not None}
        first, last = (bisect.bisect_right(self._starts, at) - 1 for at in (match.start(), match.end() - 1))
        quote = " ".join(" ".join(self._lines[first : last + 1]).split())
        if len(quote) > MOST_QUOTED:
            quote = self._text[max(match.start() - 100, self._starts[first]) : self._starts[last + 1]][:MOST_QUOTED]
        context = self._text[max(match.start() - _CONTEXT, 0) : match.end() + _CONTEXT]
        return Match({name: self._text[start:end] for name, (start, end) in spans.items()}, quote.strip(), context)


def lines_of(text: str) -> list[str]:
    """Splits text into lines without colours. A line break that JSON or a logger has escaped counts too."""

    def unescaped(match: re.Match[str]) -> str:
        return chr(int(match[2], 16)) if match[2] else " " if match[1] == "t" else "\n"

    return [_CONTROL.sub("", line) for line in _COLOUR.sub("", _ESCAPE.sub(unescaped, text)).splitlines()]


def readings(lines: Sequence[str]) -> list[Passage]:
    """Returns the lines as they are, and joined as well if a terminal seems to have broken them within words."""
    width = max(map(len, lines), default=0)
    full = sum(len(line) == width for line in lines[:-1])
    if width not in _TERMINAL_WIDTHS or not full or full < len(lines) / 20:
        return [Passage(lines)]
    joined = "".join(line if len(line) == width else f"{line}\n" for line in lines)
    return [Passage(joined.splitlines()), Passage(lines)]


@functools.cache
def compiled(wording: str) -> re.Pattern[str]:
    """Compiles a wording. Every repeat gets a limit, so that a search takes time in proportion to the text."""
    bounded = re.sub(r"(?<!\\)\+", "{1,250}", wording.replace("'", ""))
    return re.compile(bounded.replace(" ... ", ".{0,300}?"))


@functools.cache
def _needed_words(wording: str) -> list[str]:
    """Returns the words without which a wording cannot match. Looking for them first spares most searches."""
    rest, groups = re.sub(r"\\.|\[(?:\\.|[^]])*]|\w[?*{]", " ", wording.replace("'", "")), 1
    while groups:
        rest, groups = re.subn(r"\([^()]*\)", " ", rest)
    return [] if "|" in rest else _WORD.findall(rest)


def _bare(line: str) -> str:
    """Returns a line without quotes, box drawing, a leading time stamp and runs of blanks."""
    return " ".join(_MARGIN.sub("", _PUNCTUATION.sub("", line), count=1).split())
