"""The terminal as the console of the commands that run and destroy a stack."""

import os
import sys
from collections.abc import Callable

import typer

from gpuyard.access.doctor.diagnosis import Problem
from gpuyard.access.fanout.member import LogLine
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import one_line
from gpuyard.cli.printing import progress
from gpuyard.cli.ranks import print_line
from gpuyard.lifecycle.destroy_plan import DestroyPlan

_PASSPHRASE = "PULUMI_CONFIG_PASSPHRASE"


class Terminal:
    def progress(self, text: str) -> None:
        progress(text)

    def result(self, text: str) -> None:
        print(text, flush=True)

    def problem(self, problem: Problem) -> None:
        print_problem(problem, progress)

    def log_line(self, line: LogLine) -> None:
        print_line(line)

    def confirm(self, question: str) -> bool | None:
        try:
            return typer.confirm(question, err=True) if sys.stdin.isatty() else None
        except typer.Abort:  # so that Ctrl-C at a question is handled as it is anywhere else
            raise KeyboardInterrupt from None

    def need_passphrase(self, stack: str) -> None:
        """Asks for the passphrase if it is not set. Pulumi cannot ask while gpuyard reads its output."""
        if {_PASSPHRASE, f"{_PASSPHRASE}_FILE"} & os.environ.keys():
            return
        if not sys.stdin.isatty():
            raise GpuyardError(f"{stack} has a passphrase. Set {_PASSPHRASE}, or {_PASSPHRASE}_FILE.")
        question = f"The passphrase of {stack}"
        os.environ[_PASSPHRASE] = typer.prompt(question, default="", show_default=False, hide_input=True, err=True)


def print_problem(problem: Problem, write: Callable[[str], None] = print) -> None:
    write(one_line(f"{problem.workload or 'stack'}: {problem.state}: {problem.cause} [{problem.name}]"))
    for title, text in (("evidence", problem.evidence), ("key", problem.key), ("fix", problem.fix)):
        if text:
            write(f"  {title}: {text}".replace("\n", "\n    "))


def print_destroyed(stack: str, done: DestroyPlan, write: Callable[[str], None] = print) -> None:
    write(f"{stack} is down." + (" Kept:" if done.kept else ""))
    for each in done.kept:
        price, unknown = each.per_month, "; ".join(sorted(each.per_month.unknown))
        depends = f" It depends on {unknown}." if unknown and unknown != str(each.storage) else ""
        write(f"  {each.storage}. Its cost per month is {price}.{depends}")
    write(f"To list or delete all that it has left behind: gpuyard kept -s {stack}")
