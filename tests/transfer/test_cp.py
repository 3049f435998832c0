"""`gpuyard cp` with a bucket: on the sandbox's storage, and on fake-gcs-server, which is someone else's reading."""

import contextlib
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import threading
import urllib.parse

import pytest
import trustme
from googleapiclient.discovery_cache import get_static_doc

from gpuyard.sandbox.gateway import Gateway, Handler, Server
from gpuyard.sandbox.storage import StorageServer
from tests import services
from tests.support import BASE, GPUYARD, edited, gpuyard, make_project, write_files
from tests.trees import assert_no_half_file, awkward, contents

VOLUMES = {
    "volumes.data.name": "my-data",
    "volumes.part": {"kind": "bucket", "name": "my-data", "existing": True, "subPath": "team/a"},
    "volumes.fixed": {"kind": "bucket", "name": "my-data", "existing": True, "readOnly": True},
    "volumes.missing": {"kind": "bucket"},
}


class Laptop:
    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        make_project(folder, dev=edited(BASE, VOLUMES))

    def env(self, url=None):
        return os.environ | {"STORAGE_EMULATOR_HOST": url or self.url, "no_proxy": "127.0.0.1"}

    def cp(self, *args, url=None):
        return gpuyard("cp", *args, cwd=self.folder, env=self.env(url))

    def counts(self, *args):
        done = self.cp("--json", *args)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)["copied"], json.loads(done.stdout)["skipped"]


@pytest.fixture(params=["sandbox", pytest.param("emulator", marks=pytest.mark.long)])
def laptop(request, tmp_path):
    if request.param == "emulator":
        with services.emulator() as url:
            services.make_bucket(url, "my-data")
            yield Laptop(tmp_path / "project", url)
    else:
        (tmp_path / "buckets/my-data").mkdir(parents=True)
        with contextlib.closing(StorageServer(tmp_path / "buckets", tmp_path)) as storage:
            yield Laptop(tmp_path / "project", f"http://127.0.0.1:{storage.port}")


@contextlib.contextmanager
def faulty_line(url, fault):
    """A way to the server on which `fault(total, piece)` may alter a piece, or return None to hold all traffic."""
    listener, passed, held = socket.create_server(("127.0.0.1", 0)), [0], threading.Event()

    def pump(source, target):
        with contextlib.suppress(OSError), source:
            while (piece := source.recv(65536)) and not held.is_set():
                passed[0] += len(piece)
                if (piece := fault(passed[0], piece)) is None:
                    held.set()
                    break
                target.sendall(piece.replace(url.encode(), own.encode()))
            finished.wait()

    def accept():
        with contextlib.suppress(OSError):
            while client := listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", urllib.parse.urlsplit(url).port))
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    own, finished = f"http://127.0.0.1:{listener.getsockname()[1]}", threading.Event()
    threading.Thread(target=accept, daemon=True).start()
    with listener:
        yield own, held
    finished.set()


def killed_midway(laptop, *args):
    with faulty_line(laptop.url, lambda total, piece: piece if total < 30_000_000 else None) as (url, held):
        process = subprocess.Popen([*GPUYARD, "cp", *args], cwd=laptop.folder, env=laptop.env(url))
        assert held.wait(60)
        process.send_signal(signal.SIGKILL)
        process.wait()


def test_a_killed_copy_of_awkward_names_completes_on_the_next_try(laptop):
    whole = contents(awkward(laptop.folder / "in", large=17_000_000))
    killed_midway(laptop, "in", "data:runs/1")
    assert laptop.cp("data:runs/1", "so-far").returncode == 0
    assert_no_half_file(laptop.folder / "so-far", whole)
    assert all(laptop.counts("in", "data:runs/1"))
    killed_midway(laptop, "data:runs/1", "out")
    assert any(name.endswith(".partial") for name in contents(laptop.folder / "out"))
    assert_no_half_file(laptop.folder / "out", whole)
    assert all(laptop.counts("data:runs/1", "out"))
    assert contents(laptop.folder / "out") == whole
    assert laptop.counts("in", "data:runs/1")[0] == laptop.counts("data:runs/1", "out")[0] == 0


def test_a_file_of_the_same_size_is_copied_if_it_differs(laptop):
    write_files(laptop.folder, {"in/a": "one", "in/b": "one"})
    laptop.counts("in", "data:")
    write_files(laptop.folder, {"in/a": "two", "out/a": "one", "out/b": "one", "out/mine": "stays"})
    assert laptop.counts("in", "data:") == laptop.counts("data:", "out") == (1, 1)
    assert {name: data for name, (data, _) in contents(laptop.folder / "out").items()} == {
        "a": b"two",
        "b": b"one",
        "mine": b"stays",
    }


def test_a_single_file_goes_into_a_folder_or_under_a_name(laptop):
    write_files(laptop.folder, {"a.txt": "a"})
    for target in ("data:", "data:new/", "data:new", "data:other/b.txt", "part:x/", "gs://my-data/c.txt"):
        laptop.counts("a.txt", target)
    laptop.counts("data:", "all")
    files = {name for name, value in contents(laptop.folder / "all").items() if value}
    assert files == {"a.txt", "new/a.txt", "other/b.txt", "team/a/x/a.txt", "c.txt"}
    laptop.counts("part:x/a.txt", "made/here.txt")
    laptop.counts("data:other", "part:moved")
    assert laptop.counts("data:team/a/moved/b.txt", "made") == (1, 0)
    assert sorted(contents(laptop.folder / "made")) == ["b.txt", "here.txt"]


@pytest.mark.parametrize("download", [False, True])
def test_damage_on_the_way_is_noticed(laptop, download):
    write_files(laptop.folder, {"in/a": "precious data"})
    if download:
        laptop.counts("in", "data:")
    with faulty_line(laptop.url, lambda _, piece: piece.replace(b"precious", b"spoilt!!")) as (url, _):
        done = laptop.cp(*(("data:", "out") if download else ("in", "data:")), url=url)
    assert done.returncode == 1
    assert re.search("checksum|CRC32C", done.stderr), done.stderr
    if not download:
        laptop.counts("data:", "out")
    assert contents(laptop.folder / "out") == {}


def test_nothing_is_written_through_a_link_in_the_target(laptop):
    write_files(laptop.folder, {"in/sub/a": "new", "in/b": "new", "in/c": "new", "elsewhere/b": "old", "out/c/d": ""})
    (laptop.folder / "out/sub").symlink_to("../elsewhere")
    (laptop.folder / "out/b").symlink_to("../elsewhere/b")
    laptop.counts("in", "data:")
    done = laptop.cp("--json", "data:", "out")
    assert (done.returncode, sorted(json.loads(done.stdout)["problems"])) == (1, ["c", "sub"])
    assert contents(laptop.folder / "elsewhere") == {"b": (b"old", False)}
    assert (laptop.folder / "out/b").read_text() == "new"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("a", "b"), "Both paths are on this machine"),
        (("", "data:"), "A path is empty"),
        (("nothing", "data:"), "nothing does not exist"),
        (("data:nothing", "."), "data:nothing does not exist"),
        (("a", "dta:"), "no volume or workload dta"),
        (("a", "part:../b/"), "leads outside its volume"),
        (("a", "fixed:"), "is declared readOnly"),
        (("a", "missing:"), "There is no bucket"),
        (("data:", "a"), "is a file"),
        (("line\nbreak", "data:"), "no line break"),
    ],
)
def test_a_mistake_is_named(laptop, args, message):
    write_files(laptop.folder, {"a": "", "line\nbreak": ""})
    done = laptop.cp(*args)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr


def test_names_from_a_bucket_cannot_lead_outside_the_target(tmp_path):
    """No folder can hold these names, so this server only lists them."""
    names = ["../up", "a/../../up", "/root", "link/through", "good"]
    items = [{"name": name, "size": "0", "crc32c": "AAAAAA=="} for name in names]
    items.append({"name": "link", "metadata": {"gcsfuse_symlink_target": str(tmp_path)}})

    class Listing(Handler):
        def do_GET(self):
            self.answer(200, {"items": items})

    with contextlib.closing(Server(Listing)) as server:
        done = Laptop(tmp_path / "project", f"http://127.0.0.1:{server.port}").cp("--json", "data:", "out")
    assert json.loads(done.stdout)["problems"].keys() == set(names) - {"good"}
    assert sorted(contents(tmp_path / "project/out")) == ["good", "link"]
    assert os.listdir(tmp_path) == ["project"]


def test_google_itself_is_reached_with_a_token_over_tls_and_its_folders_are_used(tmp_path):
    """A proxy leads Google's name to loopback. What a hierarchical bucket adds is held to the discovery document."""
    api = json.loads(get_static_doc("storage", "v1"))["resources"]
    layout, listing, insert = (
        (
            api[resource]["methods"][name]["httpMethod"],
            "/storage/v1/" + api[resource]["methods"][name]["path"].format(bucket="my-data"),
        )
        for resource, name in (("buckets", "getStorageLayout"), ("folders", "list"), ("folders", "insert"))
    )
    folders, busy, tls, authority = [], [True], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), trustme.CA()
    authority.issue_cert("storage.googleapis.com").configure_cert(tls)
    (tmp_path / "buckets/my-data").mkdir(parents=True)
    server = StorageServer(tmp_path / "buckets", tmp_path)

    class Google(server.RequestHandlerClass):
        def setup(self):
            self.request = tls.wrap_socket(self.request, server_side=True)
            super().setup()

        def do_GET(self):
            asked = (self.command, self.path.partition("?")[0])
            if self.headers["Authorization"] != "Bearer right":
                self.answer(401, {"error": {"message": "Invalid Credentials"}})
            elif busy and busy.pop():
                self.answer(503, {})
            elif asked == layout:
                self.answer(200, {"hierarchicalNamespace": {"enabled": True}})
            elif asked == insert:
                folders.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.answer(200, {})
            elif asked == listing:
                self.answer(200, {"items": folders})
            else:
                super().do_GET()

        do_POST = do_GET

    server.RequestHandlerClass = Google
    write_files(tmp_path, {"in/a": "a", "authority.pem": authority.cert_pem.bytes()})
    (tmp_path / "in/empty").mkdir()
    with contextlib.closing(server), contextlib.closing(Gateway()) as proxy:
        proxy.routes["storage.googleapis.com"] = server.port

        def cp(token, *args, trusted=tmp_path / "authority.pem"):
            env = proxy.env | {"SSL_CERT_FILE": str(trusted), "GOOGLE_OAUTH_ACCESS_TOKEN": token}
            return gpuyard("cp", *args, cwd=tmp_path, env=env)

        assert "gcloud auth login --update-adc" in cp("wrong", "in", "gs://my-data/set").stderr
        assert "certificate" in cp("right", "in", "gs://my-data/set", trusted="").stderr
        assert (
            cp("right", "in", "gs://my-data/set").returncode == cp("right", "gs://my-data/set", "out").returncode == 0
        )
    assert folders == [{"name": "set/empty/"}]
    assert contents(tmp_path / "out") == contents(tmp_path / "in")
