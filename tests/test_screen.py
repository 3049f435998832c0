"""What reaches a terminal of text that someone else wrote."""

import io
import sys
import unicodedata

import pytest

from gpuyard.access.fanout.member import LogLine
from gpuyard.cli.printing import paint, print_table
from gpuyard.cli.ranks import print_lines
from gpuyard.cli.screen import guarded
from tests.support import at_a_terminal, gpuyard

DIRECTIONS = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")
CODES = [
    each
    for each in map(chr, range(0x3000))
    if each not in "\t\n" and (unicodedata.category(each) == "Cc" or unicodedata.bidirectional(each) in DIRECTIONS)
]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def shown(monkeypatch):
    """Returns what a terminal gets from a function that prints."""
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")

    def show(function, *args):
        monkeypatch.setattr(sys, "stdout", terminal := Terminal())
        with guarded():
            function(*args)
        return terminal.getvalue()

    return show


def test_every_control_code_is_spelt_out_and_other_text_is_left(shown):
    assert len(CODES) == 72
    assert shown(print, *CODES).rstrip("\n").isprintable()
    assert shown(print, "größe 学习 שלום\t▁█\n2") == "größe 学习 שלום\t▁█\n2\n"


def test_our_colours_get_through_and_nothing_inside_them(shown):
    assert shown(lambda: print(paint("a\x1b[2J", "red"), "\x1b[31m")) == "\x1b[31m\x1b[1ma\\x1b[2J\x1b[0m \\x1b[31m\n"


def test_a_cell_cannot_add_a_row(shown):
    assert shown(print_table, [("run", "user"), ("a", "ann\nb    bob")]).splitlines() == [
        "run  user",
        "a    ann\\nb    bob",
    ]


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("\x1b[32mok\x1b[0m", "\x1b[32mok\x1b[0m"),
        (" 10%|█ |\r 20%|██|", " 10%|█ |\r 20%|██|"),
        ("\x1b[8mhidden", "\x1b[8mhidden\x1b[0m"),
        ("a\x1b]0;title\x07b\x1b]52;c;aGk=\x1b\\c", "abc"),
        ("a\x1b[2J\x1b[1;1H\x1b[?1049h\x1b[6n\x9b3Ab", "ab"),
        ("a\x1bP$qm\x1b\\\x1bc\x1b(0\x08\x07\u202eb", "ab"),
        ("a\x1b]0;never ended", "a0;never ended"),
        ("a\x1b\x1b[2J[2Jb\x1b[>4;2m", "a[2Jb"),
    ],
)
def test_a_log_keeps_its_colours_and_progress_bars_and_a_saved_one_everything(shown, tmp_path, written, kept):
    lines = [LogLine("", "0", written)]
    assert shown(print_lines, lines, None, False).partition(" ")[2] == f"{kept}\n"
    shown(print_lines, lines, tmp_path, False)
    assert (tmp_path / "0.log").read_bytes() == f"{written}\n".encode()


def test_a_command_s_output_and_its_error_are_guarded_and_its_help_is_not(tmp_path):
    said = gpuyard("doctor", "--log", "-", input="ModuleNotFoundError: No module named 'a\u202eb'", cwd=tmp_path).stdout
    assert "a\\u202eb" in said
    assert "\u202e" not in said
    assert "\\x1b[2J" in gpuyard("runs", "-s", "\x1b[2J", cwd=tmp_path).stderr
    helped = at_a_terminal("runs", "--help", env={"TERM": "xterm"}).read()
    assert ("\x1b[1m" in helped, "\\x1b" in helped) == (True, False)
