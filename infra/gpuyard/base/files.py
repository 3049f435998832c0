"""Reads a text file that the user named."""

from pathlib import Path

from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import decode


def read_text(file: Path, what: str, fix: str, most: int | None = None) -> str:
    """Returns a file's text, of at most `most` bytes.

    `what` names the file in an error, and `fix` says what to do if it cannot be opened or is too large.
    """
    try:
        with file.open("rb") as opened:
            data = opened.read(most + 1 if most else -1)
    except OSError as error:
        raise GpuyardError(f"Cannot read {what} {file}: {error.strerror}. {fix}") from None
    if most and len(data) > most:
        raise GpuyardError(f"Cannot read {what} {file}: it has more than {most:,} bytes. {fix}")
    text = decode(data)
    if "\0" in text or "\ufffd" in text:
        raise GpuyardError(f"Cannot read {what} {file}: it is not UTF-8 text. Save it as UTF-8, not UTF-16 or Latin-1.")
    return text
