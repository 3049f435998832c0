"""Runs MLflow on a database on the pod's own disk, and keeps a copy of it on the volume.

SQLite needs locks and small writes in place, which a bucket does not have and a network file system does badly.
"""

import contextlib
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile

SECONDS_BETWEEN_COPIES = 10


def save(live: str, kept: str) -> None:
    with (
        contextlib.closing(sqlite3.connect(live)) as source,
        contextlib.closing(sqlite3.connect(live + ".copy")) as copy,
    ):
        source.backup(copy)
    shutil.copyfile(live + ".copy", kept + ".new")
    os.replace(kept + ".new", kept)


def main(folder: str, port: str) -> int:
    os.makedirs(folder, exist_ok=True)
    kept, live = os.path.join(folder, "mlflow.db"), os.path.join(tempfile.mkdtemp(), "mlflow.db")
    if os.path.exists(kept):
        shutil.copyfile(kept, live)
        subprocess.run(["mlflow", "db", "upgrade", f"sqlite:///{live}"], check=True)  # the image may be newer
    stores = ["--backend-store-uri", f"sqlite:///{live}", "--artifacts-destination", os.path.join(folder, "artifacts")]
    server = subprocess.Popen(["mlflow", "server", "--host", "0.0.0.0", "--port", port, "--workers", "1", *stores])
    signal.signal(signal.SIGTERM, lambda *_: server.terminate())
    saved, whole = 0, False
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(SECONDS_BETWEEN_COPIES if whole else 0.5)
        ended = server.returncode is not None
        # Until the server answers, the database may be half migrated.
        whole = whole or serving(int(port))
        if whole and (changed := os.stat(live).st_mtime_ns) != saved:
            save(live, kept)
            saved = changed
        if ended:
            return server.returncode


def serving(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 2):
        return True
    return False


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
