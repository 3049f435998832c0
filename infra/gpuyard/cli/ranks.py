"""Printing for the commands that work on a whole group, of pods or of machines."""

import dataclasses
import sys
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from gpuyard.access.fanout import logs, probe
from gpuyard.access.fanout.member import LogLine, Member, Result, fold, ranges
from gpuyard.base.errors import GpuyardError
from gpuyard.base.files import read_text
from gpuyard.cli.printing import paint, print_json, print_table
from gpuyard.cli.screen import as_log, meant

Command = Annotated[
    list[str] | None,
    typer.Argument(
        help="The command, after --. A single quoted string runs in a shell; several arguments run as they are."
    ),
]
Script = Annotated[
    Path | None, typer.Option(help="Run this local bash script. Whatever follows -- is passed to it as arguments.")
]
Ranks = Annotated[
    list[str] | None, typer.Option("--rank", help="Only this rank (such as 0) or role (such as head). Can be repeated.")
]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new lines until the job ends.")]
Tail = Annotated[int | None, typer.Option(min=0, help="Show only this many lines from the end of each rank's log.")]
Save = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Save the logs in this folder, one file per rank, instead of printing them."),
]
Odd = Annotated[
    bool, typer.Option("--odd", help="Show which rank failed first, and the lines that only a few ranks print.")
]
Timeout = Annotated[float | None, typer.Option(min=0, help="Give up on a rank after this many seconds.")]
Python = Annotated[str, typer.Option(help="The Python interpreter to run on each rank. It needs PyTorch.")]

_MOST_RARE = 40
_LONGEST_SCRIPT = 100_000


def argv_of(command: list[str] | None, script: Path | None) -> list[str]:
    if script:
        text = read_text(script, "the script", "Check its path.", most=1 << 20)
        if len(text.encode()) > _LONGEST_SCRIPT:
            raise GpuyardError(f"{script} is larger than 100 kB. Put it on the machines, and run it there.")
        return ["bash", "-c", text, script.name, *(command or [])]
    if not command:
        raise typer.BadParameter("give a command after --, or --script")
    return ["bash", "-c", *command] if len(command) == 1 else command


def print_results(members: Sequence[Member], results: Sequence[Result], as_json: bool) -> None:
    """Prints each rank's output, with identical ones shown once. Exits with 1 if any rank failed."""
    ok = not any(result.code for result in results)
    if as_json:
        ranks = [
            {"rank": member.name, "address": member.address, "exitCode": result.code, "output": result.output}
            for member, result in zip(members, results, strict=True)
        ]
        print_json({"ok": ok, "ranks": ranks})
    else:
        for names, result in fold(members, results):
            print(paint(f"== rank {ranges(names)}: exit {result.code}", "red" if result.code else "green"))
            output = as_log(result.output) if sys.stdout.isatty() else meant(result.output)
            print(output, end="\n" if result.output and not result.output.endswith("\n") else "")
    raise typer.Exit(0 if ok else 1)


def print_lines(lines: Iterable[LogLine], save: Path | None, odd: bool) -> None:
    lines = logs.saved(lines, save) if save else lines
    if odd:
        _print_outliers(logs.outliers(lines))
    elif save:
        deque(lines, maxlen=0)
    else:
        for line in lines:
            print_line(line)
    if save:
        print(f"Saved one file per rank in {save}")


def print_line(line: LogLine) -> None:
    print(paint(f"[{line.member}]", "cyan"), as_log(line.text), flush=True)


def _print_outliers(found: logs.Outliers) -> None:
    if first := found.first_failure:
        print(f"Rank {first.member} failed first, at {first.time}: {as_log(first.text.strip())}")
    else:
        print("No rank logged a failure.")
    print("Lines that only a few ranks print:" if found.rare else "No line stands out.")
    for names, text in found.rare[:_MOST_RARE]:
        print(f"  [{ranges(names)}] {as_log(text)}")
    if len(found.rare) > _MOST_RARE:
        print(f"  and {len(found.rare) - _MOST_RARE} more")


def print_probe(report: probe.Probe, as_json: bool) -> None:
    if as_json:
        print_json({"ok": not report.problems, **dataclasses.asdict(report)})
    else:
        rate = "not measured: it needs two or more connected ranks whose PyTorch sees the same kind of device"
        if measured := report.all_reduce:
            rate = f"{measured['bytes_per_second'] / 1e9:.2f} GB/s bus bandwidth, over {measured['backend']}"
        print_table([*report.facts.items(), ("all-reduce", rate)])
        problems = [paint(problem, "red") for problem in report.problems]
        print("\n".join(problems) or "All ranks match and reach each other.")
    raise typer.Exit(1 if report.problems else 0)
