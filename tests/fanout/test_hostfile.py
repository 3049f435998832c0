"""What a hostfile's lines mean, and which are refused."""

import pytest

from gpuyard.access.fanout.hostfile import Host, read_hostfile
from gpuyard.base.errors import GpuyardError


def read(tmp_path, text):
    (file := tmp_path / "hostfile").write_text(text)
    return read_hostfile(file)


@pytest.mark.parametrize(
    ("line", "host"),
    [
        ("node1:22", Host("node1", port=22)),
        ("node1:2222", Host("node1", port=2222)),
        ("me@[node1]:4", Host("node1", "me", 4)),
        ("node1:222 slots=4", Host("node1", port=222, slots=4)),
        ("node1 max_slots=4", Host("node1", slots=4)),
        ("node1 max-slots=4 slots=2", Host("node1", slots=2)),
        ("node1" + " " * 300_000 + "slots=2", Host("node1", slots=2)),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_line(tmp_path, line, host):
    assert read(tmp_path, line) == [host]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node1:4", r"(?s)MPICH.*`node1 slots=4`.*`\[node1\]:4`"),
        ("me@10.0.0.1:128", "MPICH"),
        ("a\na:22", "listed twice"),
        ("me@a.example.com.\nA.example.com", "listed twice"),
        ("::1\n[0:0:0:0:0:0:0:1]:22", "listed twice"),
        ("10.0.0.010", "leading zeros"),
        ("a:22:4", "in full"),
        ("a slots=2 slots=4", "contradicts"),
        ("a" * 300_000, "more than 1,000 characters"),
        (" " * 300_000, "lists no host"),
    ],
    ids=lambda each: each[:30],
)
def test_refused(tmp_path, text, message):
    with pytest.raises(GpuyardError, match=message):
        read(tmp_path, text)


def test_a_huge_file_is_not_read(tmp_path):
    with (file := tmp_path / "hostfile").open("wb") as opened:
        opened.truncate(3 << 30)
    with pytest.raises(GpuyardError, match="more than 1,048,576 bytes"):
        read_hostfile(file)
