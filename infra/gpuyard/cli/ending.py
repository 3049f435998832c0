"""Ends a command with its own exit code, even while a thread in the background still talks to the cluster."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def safe_exit() -> Iterator[None]:
    """Ends the process right after its exit handlers, if a thread is left.

    Python's own shutdown would stop that thread inside compiled code, such as pydantic's in the Kubernetes client,
    which crashes the process. Enter this before other imports: an exit handler that is registered earlier is skipped.
    """
    code: object = None

    @atexit.register
    def leave() -> None:
        if isinstance(code, int) and threading.active_count() > 1:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(OSError, ValueError):
                    stream.flush()
            os._exit(code)

    try:
        yield
        code = 0
    except SystemExit as ending:
        code = ending.code or 0
        raise
