"""`cp` against rclone, and `check` of large code against hashing it with the system's tools."""

import contextlib
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Row, side_by_side
from tests import services
from tests.support import BASE, ROOT, edited, make_project, write_files

GPUYARD = str(Path(sys.executable).with_name("gpuyard"))


def cp() -> Iterator[Row]:
    """Both check what they copy, with their default settings. Each copy starts with an empty target."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_project(folder, dev=edited(BASE, {"volumes.data.name": "my-data"}))
        write_files(folder / "one", {"large.bin": os.urandom(10**9)})
        write_files(folder / "many", {f"{n % 50}/{n}.bin": os.urandom(4000) for n in range(5000)})
        for tree, what in (("one", "one file of 1 GB"), ("many", "5,000 files of 4 kB")):
            yield from _both_ways(folder, tree, what)


def _both_ways(folder: Path, tree: str, what: str) -> Iterator[Row]:
    url = f"http://127.0.0.1:{(port := services.free_port())}"
    rclone = [services.program("rclone"), "copy", "--config=", "--gcs-anonymous", f"--gcs-endpoint={url}/storage/v1/"]
    options = {"cwd": folder, "env": {"STORAGE_EMULATOR_HOST": url, "HOME": str(folder)}}
    with contextlib.ExitStack() as server:

        def empty_bucket() -> None:
            server.close()
            objects = server.enter_context(tempfile.TemporaryDirectory())
            services.make_bucket(server.enter_context(services.emulator(port, objects)), "my-data")

        commands = [[*rclone, tree, ":gcs:my-data/set"], [GPUYARD, "cp", tree, "data:set"]]
        # The emulator hashes a large object anew after each part, so such an upload takes minutes.
        theirs, ours = side_by_side(commands, 1 if tree == "one" else 3, before=empty_bucket, **options)
        yield Row.ratio(f"`cp` of {what} to a bucket against rclone", 1.25, ours.seconds, theirs.seconds)
        commands = [[*rclone, ":gcs:my-data/set", "out"], [GPUYARD, "cp", "data:set", "out"]]
        theirs, ours = side_by_side(commands, 5, before=lambda: shutil.rmtree(folder / "out", True), **options)
        yield Row.ratio("from the bucket", 1.25, ours.seconds, theirs.seconds)


def code() -> Iterator[Row]:
    """The files are source text, under a .gitignore that has patterns for their kind of name."""
    text = b"".join(file.read_bytes() for file in sorted((ROOT / "infra").rglob("*.py")))
    starts = random.Random(0).choices(range(len(text) - 10_000), k=20_000)
    ignore = ["*.py[cod]", "*.so", "/build/", "**/logs/*.txt", *(f"output-{n}/" for n in range(100))]
    with tempfile.TemporaryDirectory() as name:
        make_project(Path(name), dev=edited(BASE, {"workloads.train.code": "src"}))
        files = {f"{n % 20}/{n % 400}/{n}.py": text[start : start + 10_000] for n, start in enumerate(starts)}
        write_files(Path(name, "src"), files | {".gitignore": "\n".join(ignore)})
        ours, theirs = side_by_side([[GPUYARD, "check"], ["sh", "-c", "tar -c src | sha256sum"]], 9, cwd=name)
    what = "`check` with 20,000 files of code, 200 MB in all, against `tar \\| sha256sum`"
    yield Row.ratio(what, 2, ours.seconds, theirs.seconds)
    yield Row("its memory", 150, ours.megabytes, "MB")
