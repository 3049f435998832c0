"""A folder of awkward names, and a way to compare folders byte for byte."""

import os
import random

from tests.support import write_files


def awkward(folder, large=0):
    """`large` is the size of three files that take a while to copy."""
    names = [
        "a b/c  d.txt",
        "näïve/日本語 🙂.bin",
        "-rf",
        "q'uo\"te $(id) `id` *?[x] #%2F+&=.txt",
        "back\\slash",
        "x" * 200,
    ]
    files = {name: name.encode() * 50 for name in names} | {"empty": b"", "run.sh": b"#!/bin/sh\n", ".hidden/.x": b"x"}
    files |= {f"many/{n}.txt": str(n).encode() for n in range(230)}
    files |= {f"large/{n}.bin": random.Random(n).randbytes(large) for n in range(3)}
    write_files(folder, files)
    (folder / "run.sh").chmod(0o755)
    (folder / "empty folder/deeper").mkdir(parents=True)
    for name, target in {"link": "a b/c  d.txt", "folder link": "näïve", "dangling": "/no/such", "loop": "."}.items():
        (folder / name).symlink_to(target)
    return folder


def contents(folder):
    found = {}
    for above, folders, files in os.walk(folder):
        for path in (folder / above / name for name in (*folders, *files)):
            if path.is_symlink():
                value = f"-> {os.readlink(path)}"
            else:
                value = None if path.is_dir() else (path.read_bytes(), os.access(path, os.X_OK))
            found[str(path.relative_to(folder))] = value
    return found


def assert_no_half_file(folder, whole):
    for name, value in contents(folder).items():
        assert name.endswith(".partial") or value == whole[name], name
