"""The programs that watch a workspace and save MLflow's database, on real sockets and real SQLite."""

import contextlib
import random
import socket
import sqlite3
import subprocess
import sys

from gpuyard.agent import idle, tracking

SIDECAR = """
import socket, sys
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
client = socket.create_connection(server.getsockname())
visitor = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
accepted = server.accept()
print(flush=True)
input()
"""


def test_only_connections_to_the_workspace_s_own_servers_are_use(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as own:
        port = own.getsockname()[1]
        argv = [sys.executable, "-c", SIDECAR, str(port)]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
            theirs, _ = int(other.stdout.readline()), other.stdout.readline()
            monkeypatch.setattr(idle.glob, "glob", lambda pattern: ["/proc/self"])  # a container sees only its own
            used = {int(near, 16) for near, _ in idle.connections()}
            other.communicate("\n")
    assert used & {port, theirs} == {port}


def log(path, rows, rng):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("create table if not exists metrics (step integer primary key, value blob)")
        database.executemany("insert into metrics (value) values (?)", [(rng.randbytes(100),) for _ in range(rows)])


def restored(folder, path):
    assert tracking.Copy(str(path), str(folder)).restore()
    with contextlib.closing(sqlite3.connect(path)) as database:
        assert database.execute("pragma integrity_check").fetchone() == ("ok",)
        return database.execute("select count(*) from metrics").fetchone()[0]


def test_mlflow_saves_only_what_changed_and_a_kill_loses_only_the_last_save(tmp_path):
    rng, live, volume = random.Random(1), tmp_path / "live", tmp_path / "volume"
    volume.mkdir()
    copy = tracking.Copy(str(live), str(volume))
    log(live, 10_000, rng)
    copy.save()
    whole = (volume / "mlflow.db").read_bytes()
    for _ in range(20):
        log(live, 10, rng)
        copy.save()
    changes = volume / "mlflow.db.changes"
    assert (volume / "mlflow.db").read_bytes() == whole
    assert sum(each.stat().st_size for each in changes.iterdir()) < len(whole) / 5
    assert restored(volume, tmp_path / "a") == 10_200
    (last,) = changes.glob("*.19")
    last.write_bytes(last.read_bytes()[:-5])
    assert restored(volume, tmp_path / "b") == 10_190

    copy = tracking.Copy(str(live), str(volume))
    copy.restore()
    log(live, 1, rng)
    copy.save()
    assert restored(volume, tmp_path / "c") == 10_191
    stale = {each: each.read_bytes() for each in changes.iterdir()}
    log(live, 1, rng)
    copy.save()
    copy.close()
    assert [each.name for each in volume.iterdir()] == ["mlflow.db"]
    changes.mkdir()
    for path, content in stale.items():  # as after a kill before they were deleted
        path.write_bytes(content)
    assert restored(volume, tmp_path / "d") == 10_192
