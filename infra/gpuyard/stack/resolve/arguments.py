"""Decides where a job's `args` go in a command that is a shell script."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from gpuyard.base.shell import Token, UnreadableScript, tokens

_ENDS = ("\n", ";", "&")
_CLOSING = ("fi", "done", "esac", "}", ")")
_TAKES_NONE = ("true", "false", ":", "wait", "exit", "sync")
_FILTERS = ("tee", "cat", "grep", "egrep", "sed", "awk", "head", "tail", "sort", "tr", "ts", "gzip", "stdbuf")
_CHORES = ("echo", "printf", "sleep", "touch", "cp", "mv", "rm", "ls")
_ALL_PARAMETERS = re.compile(r"\$\{?[@*]")


@dataclass(frozen=True)
class Placed:
    script: str
    problem: str = ""
    """Why the arguments miss the program that they are meant for, if they do."""
    certain: bool = True


def place(command: str, args: Sequence[str], quoted: Sequence[str] = ()) -> Placed:
    """Returns the script with the arguments in it: as its `"$@"` if it has one, else after its last command's words.

    `quoted` has them as shell words, if they are not to be literal.
    """
    if not args:
        return Placed(command)
    text, words = command.rstrip(), " ".join(quoted) or shlex.join(args)
    as_parameters, appended = f"set -- {words}\n{command}", f"{text} {words}"
    try:
        found = list(tokens(text))
    except UnreadableScript:  # bash will say what is wrong with it
        return Placed(appended)
    unquoted = (re.sub(r"^'[^']*'$|\\.", "", each.text) for each in found)
    takes_parameters = any(map(_ALL_PARAMETERS.search, unquoted))
    if takes_parameters and not _has_own_parameters(found):
        return Placed(as_parameters)
    ends = []
    while found and found[-1].text in _ENDS:
        ends.append(found.pop().text)
    if not found:
        return Placed(appended, "it has only comments")
    if (end := next((each for each in ends if each != "\n"), None)) and not args[0].startswith("-"):
        return Placed(appended, f"it ends with {end}, so {args[0]} would run as a command of its own")
    problem, certain = _problem(found)
    if problem and takes_parameters:
        return Placed(as_parameters)
    at = found[-1].end
    rest = "" if text[at:].strip() == "\\" else text[at:]
    return Placed(f"{text[:at]} {words}{rest}", problem, certain)


def swallowed_by_shell(argv: Sequence[str]) -> bool:
    """Tells whether a command ends with `sh -c SCRIPT`, where the script never reads what follows it."""
    if len(argv) < 3 or posixpath.basename(argv[0]) not in ("sh", "bash", "dash", "zsh"):
        return False
    *_, flag, script = argv
    return bool(re.fullmatch(r"-[a-z]*c[a-z]*", flag)) and not re.search(r"\$\{?[@*\d]", script)


def _has_own_parameters(found: list[Token]) -> bool:
    """Tells whether `"$@"` may belong to a function or a `set --`, and so not to the script."""
    pairs = [(one.text, other.text) for one, other in pairwise(found)]
    return any(pair in (("(", ")"), ("set", "--")) or pair[0] == "function" for pair in pairs)


def _problem(found: list[Token]) -> tuple[str, bool]:
    """Returns what is wrong with adding words after these tokens, and whether that is certain."""
    start = len(found)
    while start and (found[start - 1].is_word or found[start - 1].redirects):
        start -= 1
    before = next((each.text for each in reversed(found[:start]) if each.text != "\n"), "")
    last = found[start:]
    targets = {target for each, target in pairwise(last) if each.redirects}
    words = [each.text for each in last if each.is_word and each not in targets]
    if not words:
        return ("it ends with ), which takes no arguments" if before == ")" else ""), True
    program = posixpath.basename(words[0])
    if words[0] in _CLOSING or words[-1] == "]]" or words[0].startswith("(("):
        return f"it ends with {words[-1]}, which takes no arguments", True
    if before in ("|", "|&") and program in _FILTERS:
        return f"they would go to {program}, at the end of the pipe", True
    if before and program in _TAKES_NONE:
        return f"they would go to {program}, its last command", True
    if before == "||":
        return f"they go to {program}, which runs only after a failure", False
    if before and program in _CHORES and len(words) > 1:
        return f"they go to {program}, its last command", False
    if swallowed_by_shell(words):
        return f"{program} -c keeps them from its script", True
    return "", True
