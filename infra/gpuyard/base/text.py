"""Turns bytes into text, and words lists and suggestions for messages."""

import re
from collections.abc import Iterable

CONTROL_CODE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""What a terminal acts on, other than a tab or a new line: C0, C1, and what changes the direction of text."""


def decode(data: bytes) -> str:
    """Reads a file's or a program's bytes as UTF-8. A byte-order mark is dropped, and a bad byte becomes U+FFFD."""
    return data.decode("utf-8-sig", "replace")


def harmless(text: str) -> str:
    """Returns text with each control code spelt out, as in `\\x1b`. It keeps its lines."""
    return CONTROL_CODE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """Returns harmless text that cannot pass for a further line of ours."""
    return harmless(text).replace("\n", "\\n").replace("\t", " ")


def printable(text: str, most: int = 200) -> str:
    """Returns someone else's text on one line, with nothing in it that a terminal would act on."""
    shown = text if text.isprintable() else repr(text)[1:-1]
    return shown if len(shown) <= most else f"{shown[: most - 3]}..."


def fold(word: str) -> str:
    """Returns a word without its case and separators."""
    return word.lower().replace("_", "").replace("-", "")


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """Returns the choice that `word` is a slip for, or None if there is no likely one or there are several.

    A slip is one wrong, missing, extra or swapped letter in four, and three at most. Case and separators do not count.
    """
    from rapidfuzz import distance, process  # slow to load, and only a mistake needs it

    slips = min(max(len(fold(word)) // 4, 1), 3)
    by_fold = {fold(choice): choice for choice in choices}
    close = process.extract(fold(word), list(by_fold), scorer=distance.OSA.distance, score_cutoff=slips, limit=2)
    return by_fold[close[0][0]] if len(close) == 1 or (close and close[0][1] < close[1][1]) else None


def listing(items: Iterable[object], last: str = "or") -> str:
    """Joins items as a sentence would: `1, 2 or 4`."""
    *most, final = [str(item) for item in items] or ["none"]
    return f"{', '.join(most)} {last} {final}" if most else final
