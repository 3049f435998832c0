"""Versions of programs, operators and tools, in a form that can be compared."""

import re

from packaging.version import Version


def release_of(text: str) -> Version:
    """Returns the release that a version names, or 0 if it names none. Suffixes such as `-gke.1` are dropped."""
    numbers = re.search(r"\d+(\.\d+)*", text)
    return Version(numbers[0] if numbers else "0")
