"""What a copy does to what is already there, between every two sorts of store."""

import contextlib
import os
import stat
import subprocess
import urllib.parse
from base64 import b64encode
from functools import partial

import pytest
from google_crc32c import Checksum

from gpuyard.access.transfer import places, pod
from gpuyard.access.transfer.bucket import BucketStore
from gpuyard.access.transfer.copy import CopyProgress, copy
from gpuyard.access.transfer.copy_plan import Place
from gpuyard.access.transfer.local import LocalStore
from gpuyard.base.errors import GpuyardError
from gpuyard.clients.pod_streams import Channel
from gpuyard.sandbox.gateway import Handler, Server
from gpuyard.sandbox.storage import StorageServer
from tests.support import write_files


class LocalCommand:
    """Runs a pod's command on this machine's own shell tools."""

    kube = pod = None

    def __init__(self, kube, pod, argv, stdin):
        self._process = subprocess.Popen(argv, stdin=-1, stdout=-1, stderr=-1, bufsize=0)
        self.send, self.ended, self.failure = self._process.stdin.write, False, ""

    def receive(self):
        if data := self._process.stdout.read(65536):
            return Channel.STDOUT, data
        self.ended, self.exit_code = True, self._process.wait()
        return Channel.STDERR, self._process.stderr.read()

    def close(self):
        self._process.communicate()

    abort = close


@pytest.fixture
def stores(tmp_path, monkeypatch):
    """Gives the place that a path names in each sort of store. A pod's files are in the same folder as local ones."""
    monkeypatch.setattr(pod, "PodCommand", LocalCommand)
    (tmp_path / "buckets/b").mkdir(parents=True)
    umask = os.umask(0o022)
    with contextlib.closing(StorageServer(tmp_path / "buckets", tmp_path)) as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server.port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        made = {"local": LocalStore(), "pod": pod.PodStore(LocalCommand), "volume": pod.PodStore(LocalCommand, True)}
        found = {name: partial(place, store, tmp_path) for name, store in made.items()}
        yield found | {"bucket": partial(place, BucketStore("b"), "")}
    os.umask(umask)


def place(store, top, path):
    return Place(store, f"{top}/{path}".rstrip("/") or "/", path)


def copied(source, target):
    copy(source, target, counts := CopyProgress())
    return counts


def mode(file):
    return stat.S_IMODE(file.stat().st_mode)


@pytest.mark.parametrize("target", ["local", "pod", "volume"])
def test_a_pipe_is_never_replaced(stores, tmp_path, target):
    write_files(tmp_path, {"in/a": "a", "in/b": "b", "out/other": ""})
    (tmp_path / "in/link").symlink_to("a")
    for name in ("a", "link"):
        os.mkfifo(tmp_path / "out" / name)
    (tmp_path / "to-pipe").symlink_to("out/a")
    for name in ("out/a", "to-pipe"):
        with pytest.raises(GpuyardError, match="a pipe or a device"):
            copied(stores["local"]("in/a"), stores[target](name))
    assert sorted(copied(stores["local"]("in"), stores[target]("out")).problems) == ["a", "link"]
    assert all((tmp_path / name).is_fifo() for name in ("out/a", "out/link", "to-pipe"))
    assert (tmp_path / "out/b").read_text() == "b"


@pytest.mark.parametrize("target", ["local", "pod", "volume"])
@pytest.mark.parametrize(
    ("ours", "before", "after"),
    [(0o644, 0o600, 0o600), (0o755, 0o640, 0o750), (0o644, 0o700, 0o600), (0o644, 0o664, 0o664)],
)
@pytest.mark.parametrize("text", ["new", "old"])
def test_a_file_that_is_replaced_keeps_who_may_read_it(stores, tmp_path, target, ours, before, after, text):
    write_files(tmp_path, {"a": text, "b": "old"})
    (tmp_path / "a").chmod(ours)
    (there := tmp_path / "b").chmod(before)
    os.chown(there, *(owner := (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())))
    assert copied(stores["local"]("a"), stores[target]("b")).problems == {}
    assert (there.read_text(), mode(there), (there.stat().st_uid, there.stat().st_gid)) == (text, after, owner)


@pytest.mark.parametrize("through", ["pod", "bucket"])
def test_a_private_file_stays_private_and_the_executable_bit_follows(stores, tmp_path, through):
    write_files(tmp_path, {"in/key": "k", "in/run": "r"})
    (tmp_path / "in/key").chmod(0o600)
    for wanted, changed in ((0o644, 2), (0o755, 1), (0o755, 0), (0o644, 1)):
        (tmp_path / "in/run").chmod(wanted)
        assert copied(stores["local"]("in"), stores[through]("far")).copied == changed
        assert copied(stores[through]("far"), stores["local"]("out")).copied == changed
        assert (mode(tmp_path / "out/key"), mode(tmp_path / "out/run")) == (0o600, wanted)


def test_no_object_is_put_below_another(stores, tmp_path):
    write_files(tmp_path, {"in/a": "a"})
    copied(stores["local"]("in/a"), stores["bucket"]("q"))
    for source, target in (("in/a", "q/x"), ("in/a", "q/x/y"), ("in", "q/x")):
        with pytest.raises(GpuyardError, match="part of its path is a file"):
            copied(stores["local"](source), stores["bucket"](target))


class BothNames(Handler):
    """A bucket with the objects q and q/x, each holding its name. The sandbox's is a folder, which cannot have both."""

    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        query, name = dict(urllib.parse.parse_qsl(url.query)), urllib.parse.unquote(url.path.partition("/o/")[2])
        items = {
            each: {"name": each, "size": len(each), "crc32c": b64encode(Checksum(each.encode()).digest()).decode()}
            for each in ("q", "q/x")
        }
        if not name:
            self.answer(200, {"items": [items[each] for each in items if each.startswith(query.get("prefix", ""))]})
        elif query.get("alt") == "media":
            self.send_response(200)
            self.send_header("Content-Length", len(name))
            self.end_headers()
            self.wfile.write(name.encode())
        else:
            self.answer(200, items[name])


def test_an_object_and_a_folder_of_one_name_are_both_told(tmp_path, monkeypatch):
    with contextlib.closing(Server(BothNames)) as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server.port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        far, near = partial(place, BucketStore("both"), ""), partial(place, LocalStore(), tmp_path)
        assert list(copied(far("q"), near("file")).problems) == ["q/"]
        assert copied(far("q/"), near("folder")).problems == {}
        assert list(copied(far(""), near("all")).problems) == ["q/x"]
    assert [(tmp_path / name).read_text() for name in ("file", "folder/x", "all/q")] == ["q", "q/x", "q"]


@pytest.mark.parametrize("writing", [False, True])
@pytest.mark.parametrize(
    "text", ["-", "/dev/stdout", "/dev/fd/1", "me@host:a", "10.0.0.1:a", "host.example.com:a/b", "volumes/data:a"]
)
def test_a_stream_or_another_machine_is_not_taken_for_a_local_file(text, writing):
    with pytest.raises(GpuyardError, match=r"stream|scp"), places.opened(text, None, None, writing):
        pass


def test_local_names_that_only_look_odd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    write_files(tmp_path, {"10:30.log": ""})
    for text, name, writing in (("./me@h:a", "me@h:a", True), ("./-", "-", True), ("~/a", "a", True)):
        with places.opened(text, None, None, writing) as found:
            assert found.path == str(tmp_path / name)
    with places.opened("10:30.log", None, None, writing=False) as found:
        assert found.store.stat(found.path).kind == "file"
