"""A command must be able to start, and its `args` must reach the program."""

import shlex
from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath, walk
from gpuyard.base.shell import commands
from gpuyard.base.units import amount
from gpuyard.stack.model.plan import Draft, WorkloadPlan
from gpuyard.stack.resolve.arguments import place, swallowed_by_shell
from gpuyard.stack.spec.workloads import Program

ARGS = Rule("args", '`args` need a place in `command`: the end of its last command, or a `"$@"`.')
COMMAND = Rule("command", "The command must be one that Linux can start.")

_LONGEST_STRING = 128 * 1024 - 1
"""The bytes that Linux allows in one argument or variable."""
_MOST_RANKS = 100_000
_PREPARING = {"", ":", "true", "cd", "export", "set", "source", ".", "echo", "printf", "sleep", "test", "[", "date"}
_PREPARING |= {"cat", "cp", "ls", "mkdir", "mv", "rm", "touch"}
"""Commands that `args` are never meant for, if another follows them."""


def check(plan: Draft) -> Iterator[Finding]:
    for workload in plan.workloads.values():
        yield from _strings(workload)
        if isinstance(spec := workload.spec, Program):
            if isinstance(spec.command, str):
                yield from _script(workload.path, spec.command, spec.args)
            elif spec.command:
                yield from _argv(workload.path, spec.command, spec.args)
        if spec.kind == "torch-job" and workload.pods[0].replicas > _MOST_RANKS:
            at = (*workload.path, "nodes")
            yield COMMAND.error(at, f"Kubernetes runs at most {_MOST_RANKS:,} ranks", edit={at: _MOST_RANKS})


def _script(path: KeyPath, command: str, args: list[str]) -> Iterator[Finding]:
    if not (placed := place(command, args)).problem:
        return
    at, message = (*path, "args"), f"args are added to the end of the command, but {placed.problem}"
    if placed.certain:
        yield ARGS.error(at, message, 'write "$@" in the command where they belong')
    elif programs := [each for each in commands(command)[:-1] if each.program not in _PREPARING]:
        edit = {(*path, "command"): f'{command[: programs[-1].end]} "$@"{command[programs[-1].end :]}'}
        yield ARGS.error(at, message, 'or write "$@" wherever else they belong', edit)


def _argv(path: KeyPath, command: list[str], args: list[str]) -> Iterator[Finding]:
    at, program = (*path, "command"), command[0]
    if not program.strip():
        yield COMMAND.error(at, "the first item names the program, and it is empty", "write the program's name")
    elif len(words := program.split()) > 1:
        message = f"a list is the exact argv, so this looks for a program called {program!r}"
        report = COMMAND.warning if "/" in words[0] else COMMAND.error  # a path can hold a space
        yield report(at, message, edit={at: " ".join([program, *map(shlex.quote, command[1:])])})
    elif args and swallowed_by_shell(command):
        message = f"{program} -c does not pass the args on to its script"
        yield ARGS.error((*path, "args"), message, edit={at: command[-1]})


def _strings(workload: WorkloadPlan) -> Iterator[Finding]:
    """Checks each text that becomes an argument or a variable. Lines that share a shell are one argument."""
    spec = workload.spec
    texts = [((*workload.path, "setup"), "\n".join(spec.setup))] if spec.setup else []
    if isinstance(spec, Program):
        if isinstance(spec.command, str):
            texts.append(((*workload.path, "command"), "\n".join([*spec.setup, spec.command, *spec.args])))
        else:
            given = walk({"command": spec.command, "args": spec.args}, workload.path)
            texts += [(at, text) for at, text in given if isinstance(text, str)]
    for pod in workload.pods:
        for name, value in pod.spec.env.items():
            holder = workload.path if spec.env.get(name) == value else pod.path
            texts.append(((*holder, "env", name), f"{name}={value}"))
    for at, text in texts:
        if "\0" in text:
            yield COMMAND.error(at, "no argument or variable can hold a NUL character", "remove it")
        elif (length := len(text.encode(errors="replace"))) > _LONGEST_STRING:
            message = f"this takes {amount(length)}, and Linux allows an argument or variable 128Ki"
            yield COMMAND.error(at, message, "put the text in a file under `code`")
