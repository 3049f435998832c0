"""`gpuyard ls` with a bucket."""

import datetime
import json

from tests.support import gpuyard, write_files
from tests.transfer.test_cp import laptop  # noqa: F401

ODD = "a \x1b[31m\tb $(id)"


def test_ls_lists_names_sizes_and_times(laptop):  # noqa: F811
    def ls(*args):
        return gpuyard("ls", *args, cwd=laptop.folder, env=laptop.env())

    def files(*args):
        return {each.pop("name"): each for each in json.loads(ls("--json", *args).stdout)["files"]}

    write_files(laptop.folder / "out", {"model.pt": b"x" * 2048, "logs/0.txt": "abc", ODD: ""})
    (laptop.folder / "out/latest").symlink_to("model.pt")
    laptop.counts("out", "data:team/a/run")
    found = files("data:team/a/run")
    assert {name: (each["kind"], each["bytes"], each["target"]) for name, each in found.items()} == {
        ODD: ("file", 0, None),
        "latest": ("link", None, "model.pt"),
        "logs": ("folder", None, None),
        "model.pt": ("file", 2048, None),
    }
    age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(found["model.pt"]["modified"])
    assert 0 <= age.total_seconds() < 600
    assert [*files("part:")] == ["run"]
    assert files("-R", "part:run")["logs/0.txt"]["bytes"] == 3
    assert files("gs://my-data/team/a/run/model.pt") == {"model.pt": found["model.pt"]}
    table = ls("part:run").stdout.splitlines()
    assert all(line.isprintable() for line in table)
    assert [line.split("  ")[-1].strip() for line in table[2:]] == ["latest -> model.pt", "logs/", "model.pt"]
    for place, words in (("data:nope", "nothing at data:nope"), ("part:../b", "outside"), ("data", "VOLUME:PATH")):
        assert (done := ls(place)).returncode == 1
        assert words in done.stderr
