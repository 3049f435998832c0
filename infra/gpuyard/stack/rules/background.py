"""A pod ends when its command does, and takes along whatever the command left running in the background."""

import re
from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.shell import Command, commands, script_in
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.spec.workloads import Program

BACKGROUND = Rule("background", "A command must wait for the program that it starts, or the pod ends at once.")

_INSTANT = {"", "echo", "printf", "disown", "true", ":", "exit", "date", "jobs", "ps", "export"}
_DETACHING = {"tmux": r"new(-session)? (\S+ )*?-[A-Za-z]*d", "screen": r"-d ?-?m", "setsid": r"(-f|--fork) "}
_FIX = "run the program in the foreground, or end with wait $!"


def check(plan: Draft) -> Iterator[Finding]:
    for workload in plan.workloads.values():
        if not isinstance(spec := workload.spec, Program) or not spec.command:
            continue
        argv = ["bash", "-c", spec.command] if isinstance(spec.command, str) else [*spec.command, *spec.args]
        if (index := script_in(argv)) is None or not (left := _left_running(commands(argv[index]))):
            continue
        at, mended = (*workload.path, "command"), _waiting(argv[index], left)
        message = "nothing waits for the program in the background, so the pod ends at once as if it had succeeded"
        if mended and isinstance(spec.command, str):
            yield BACKGROUND.error(at, message, edit={at: mended})
        elif mended and index < len(spec.command):
            yield BACKGROUND.error(at, message, edit={at: [*argv[:index], mended, *spec.command[index + 1 :]]})
        else:
            yield BACKGROUND.error(at, message, _FIX)


def _left_running(found: list[Command]) -> list[Command]:
    """Returns the commands in the background after which the script does nothing that takes time."""
    if any(each.program == "trap" and "wait" in " ".join(each.words) for each in found):
        return []
    left: list[Command] = []
    for each in reversed(found):
        pattern = _DETACHING.get(each.program)
        if each.in_background or (pattern and re.match(pattern, " ".join(each.arguments))):
            left.insert(0, each)
        elif each.program not in _INSTANT:
            break
    return left


def _waiting(script: str, left: list[Command]) -> str | None:
    """Returns a script that waits for these commands, and fails if one of them does."""
    ends = [each.ending.end for each in left if each.ending and each.in_background]
    if len(ends) < len(left) or ")" in (rest := script[ends[0] :]):  # no script can wait for a subshell's child
        return None
    if len(ends) == 1 and not re.search(r"\b(done|fi|esac)\b|(?<!\S)}", rest):
        return script[: ends[0] - 1].rstrip()
    if re.search(r"\b(disown|exit)\b", rest):
        return None
    for end in reversed(ends):
        script = f'{script[:end]} started="$started $!";{script[end:]}'
    return f"{script.rstrip()}\nfor pid in $started; do wait $pid; done"
