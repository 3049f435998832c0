"""The shell lines with which a workspace gets code-server, run by real bash, curl and Python."""

import functools
import http.server
import io
import shutil
import subprocess
import sys
import tarfile
import threading

import pytest

from gpuyard.access.doctor.diagnosis import diagnose_output
from gpuyard.stack.manifests.command import shell
from gpuyard.stack.manifests.workspace import START


@pytest.fixture
def start(tmp_path):
    """Starts the IDE in an image with only a few programs and the named ones. A loopback server has a release."""
    text, entry = b'#!/bin/sh\necho "started with $PASSWORD"\n', tarfile.TarInfo("release/bin/code-server")
    entry.size, entry.mode = len(text), 0o755
    with tarfile.open(tmp_path / "release.tar.gz", "w:gz") as archive:
        archive.addfile(entry, io.BytesIO(text))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def run(source, *programs):
            (folder := tmp_path / "bin").mkdir()
            for name in ("bash", "cat", "gzip", "mktemp", "tar", "uname", *programs):
                (folder / name).symlink_to(sys.executable if name == "python3" else shutil.which(name))
            source = source.format(url=f"http://127.0.0.1:{server.server_port}", folder=tmp_path)
            env = {
                "PATH": str(folder),
                "TMPDIR": str(tmp_path),
                "GPUYARD_PASSWORD": "pw",
                "GPUYARD_CODE_SERVER": source,
            }
            return subprocess.run(shell(*START["vscode"]), env=env, capture_output=True, text=True, timeout=60)

        yield run
        server.shutdown()


@pytest.mark.parametrize(
    "how", [("{url}/release.tar.gz", "curl"), ("{url}/release.tar.gz", "python3"), ("{folder}/release.tar.gz",)]
)
def test_it_is_downloaded_and_started(start, how):
    assert start(*how).stdout.endswith("started with pw\n")


@pytest.mark.parametrize("how", [("{url}/nothing", "curl"), ("{url}/release.tar.gz",)])
def test_doctor_explains_a_failed_download(start, how):
    done = start(*how)
    assert done.returncode and "code-server-download" in [each.name for each in diagnose_output("dev", done.stderr)]
