"""`env`, `args` and a list command are literal, so a `$NAME` in them that was meant to expand is a mistake."""

import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from gpuyard.base.findings import Edit, Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.base.shell import UnreadableScript, commands, script_in, tokens
from gpuyard.stack.model.plan import Draft, WorkloadPlan
from gpuyard.stack.model.ranks import rank_variables
from gpuyard.stack.resolve.arguments import place
from gpuyard.stack.spec.workloads import Pod, Program

LITERAL = Rule("not-expanded", "`env`, `args` and a list command are literal: `$NAME` in them is not expanded.")
EMPTY = Rule("empty-variable", "A script must not use a variable in a way that makes it empty, such as `$(NAME)`.")

_REFERENCE = re.compile(
    r"(?<![$\\])\$(?:(?P<bare>[A-Za-z_]\w*)|\{(?P<braced>[A-Za-z_]\w*)(?::?[-+][^{}\"`$\\]*)?\}"
    r"|\((?P<round>[A-Z_][A-Z\d_]*)\)|\((?P<program>date|hostname|nproc|pwd|uuidgen|whoami)\b[^()]*\))"
)
_OF_A_RUN = ("GPUYARD_RUN", "GPUYARD_RUN_ID")
_OURS = {
    *_OF_A_RUN,
    "GPUYARD_GPUS",
    "GPUYARD_POOL",
    "GPUYARD_PORT",
    "GPUYARD_RANK",
    "GPUYARD_HOSTS",
    "GPUYARD_HOSTFILE",
}
_USUAL = {"HOME", "HOSTNAME", "LD_LIBRARY_PATH", "PATH", "PWD", "PYTHONPATH", "TMPDIR", "USER"}
_USUAL |= {*_OURS, *rank_variables(1, "0", "", 1)}
_EXPANDED_BY_BASH = ("PS1", "PS2", "PS4", "PROMPT_COMMAND", "BASH_ENV")
_EXPANDED_BY_LINKER = ("ORIGIN", "LIB", "PLATFORM")
_INTERPRETERS = r"(ba|da|z)?sh|python[\d.]*"
_IF_MEANT = f"or, if the program expands it itself, add {LITERAL.name} to checks.ignore"


@dataclass(frozen=True)
class _Reference:
    found: re.Match[str]
    certain: bool
    """False where it may be part of a sentence or a password, which is right as it stands."""


def check(plan: Draft) -> Iterator[Finding]:
    for workload in plan.workloads.values():
        spec = workload.spec
        known = {*_USUAL, *(name for pod in workload.pods for name in (*pod.env, *pod.spec.secret_env))}
        for path, keys in holders(workload):
            yield from _env(path, keys, known, workload)
            yield from _scripts((*path, "setup"), keys.setup, known, workload)
        if isinstance(spec, Program):
            yield from _arguments(workload.path, spec, known)
            if isinstance(spec.command, str):
                yield from _scripts((*workload.path, "command"), [spec.command], known, workload)


def holders(workload: WorkloadPlan) -> Iterator[tuple[KeyPath, Pod]]:
    """Yields each place of a workload that has an `env` and a `setup`."""
    spec, path = workload.spec, workload.path
    yield path, spec
    yield from (((*path, *below), part) for below, part in spec.parts().items())


def _env(path: KeyPath, keys: Pod, known: Collection[str], workload: WorkloadPlan) -> Iterator[Finding]:
    values = {name: value for name, value in keys.env.items() if name not in _EXPANDED_BY_BASH}
    found = {name: meant for name, value in values.items() if (meant := _meant(value, known, name))}
    has_shell = not isinstance(workload.spec, Program) or workload.spec.has_command
    # `A: $A` asks for a variable of the user's own machine, which no edit can supply.
    passed_on = {name for name in found if values[name] in (f"${name}", f"${{{name}}}")}
    wrong = [name for name in found if any(each.certain for each in found[name])]
    movable = [name for name in wrong if has_shell and name.isidentifier() and name not in passed_on]
    used = {_name(each.found) for name in movable for each in found[name] if _name(each.found) != name}
    exports = [f"export {name}={_expanding(values[name], found[name])}" for name in movable if name in used]
    exports += [f"export {name}={_expanding(values[name], found[name])}" for name in movable if name not in used]
    # Each finding moves them all, since two edits of `setup` would undo each other.
    edit = {(*path, "env", name): None for name in movable} | {(*path, "setup"): [*exports, *keys.setup]}
    for name, meant in found.items():
        first = max(meant, key=lambda each: each.certain).found[0]
        at, message = (*path, "env", name), f"env is literal, so {first} is not expanded"
        if name in movable:
            yield LITERAL.error(at, message, _IF_MEANT, edit)
        elif name in wrong:
            yield LITERAL.error(at, message, f"write the whole value, or use secretEnv for a secret; {_IF_MEANT}")
        elif workload.ray_cluster and workload.ends and any(each.found["braced"] for each in meant):
            message = "Ray removes a ${NAME} from the variables of a job on a ray-cluster"
            exported = [f"export {name}={shlex.quote(values[name])}", *keys.setup]
            yield LITERAL.error(at, message, edit={at: None, (*path, "setup"): exported})
        else:
            yield LITERAL.warning(at, message, "if it is meant to be, export the variable in setup")


def _arguments(path: KeyPath, spec: Program, known: Collection[str]) -> Iterator[Finding]:
    listed = spec.command if isinstance(spec.command, list) else []
    words, last = [*listed, *spec.args], commands(spec.command)[-1:] if isinstance(spec.command, str) else []
    before = last[0].words if last else [] if listed else ["sh"]  # an image's entry point may be a shell
    if before[:1] == ["eval"]:
        return
    script = (script_in([*before, *words], _INTERPRETERS) or -1) - len(before)  # it expands its own
    meant = [
        [each for each in _meant(word, known) if each.certain or _name(each.found) in known] if index != script else []
        for index, word in enumerate(words)
    ]
    certain = [[each for each in found if each.certain] for found in meant]
    for key, span in (("command", slice(len(listed))), ("args", slice(len(listed), None))):
        if not (first := next((each for found in (*certain[span], *meant[span]) for each in found), None)):
            continue
        at, message = (*path, key), f"each item is passed as it is, so {first.found[0]} is not expanded"
        if not first.certain:
            yield LITERAL.warning(at, message, "if it is meant to be, write it in a command that is one string")
        elif spec.has_command:
            quoted = [_expanding(word, found) for word, found in zip(words, certain, strict=True)]
            yield LITERAL.error(at, message, _IF_MEANT, _as_one_string(path, spec, quoted))
        else:
            yield LITERAL.error(at, message, "write the image's program and these args as one string, under command")


def _as_one_string(path: KeyPath, spec: Program, quoted: list[str]) -> Edit:
    script = place(spec.command, spec.args, quoted).script if isinstance(spec.command, str) else " ".join(quoted)
    return {(*path, "command"): script, **({(*path, "args"): None} if spec.args else {})}


def _scripts(at: KeyPath, scripts: list[str], known: Collection[str], workload: WorkloadPlan) -> Iterator[Finding]:
    """Refuses what bash expands to nothing without failing, so that all runs would share one folder."""
    everything = "\n".join([*workload.spec.setup, *scripts])
    mended, problems = [], []
    for script in scripts:
        for start, found in reversed(list(_expanded_in(script))):
            name, ours = _name(found), max((each for each in _OF_A_RUN if found[0][1:].startswith(each)), default="")
            if found["round"] and name in known:
                problems.append(f"to bash, {found[0]} runs a program called {name}, and is empty when that fails")
                right = f"${{{name}}}"
            elif ours and name not in known and f"{name}=" not in everything:
                problems.append(f"bash reads {found[0]} as one name, and no variable has it")
                right = "$GPUYARD_RUN_ID" if name == "GPUYARD_RUNID" else f"${{{ours}}}{name.removeprefix(ours)}"
            else:
                continue
            script = script[:start] + right + script[start + len(found[0]) :]
        mended.append(script)
    if problems:
        yield EMPTY.error(at, problems[-1], edit={at: mended if at[-1] == "setup" else mended[0]})


def _expanded_in(script: str) -> Iterator[tuple[int, re.Match[str]]]:
    """Yields the references that are outside single quotes and comments, each with its offset."""
    try:
        words = [each for each in tokens(script) if "$" in each.text]
    except UnreadableScript:
        return
    for word in words:
        text = re.sub(r""""[^"]*"|('[^']*')""", lambda found: " " * len(found[0]) if found[1] else found[0], word.text)
        yield from ((word.end - len(text) + found.start(), found) for found in _REFERENCE.finditer(text))


def _meant(text: str, known: Collection[str], own_name: str = "") -> list[_Reference]:
    """Returns what looks like a reference, unlike most `$` in a password, a pattern or a price."""
    is_one_word, result = len(_REFERENCE.sub("$", text).split()) == 1, []
    for found in _REFERENCE.finditer(text):
        name, before = _name(found), text[max(found.start() - 40, 0) : found.start()]
        in_path = before.endswith("/") or text.startswith("/", found.end()) or (is_one_word and text[0] == "/")
        is_value = bool(re.search(r"(=|(^|\s)--?[A-Za-z][-\w]* )$", before))
        if name in _EXPANDED_BY_LINKER and own_name.startswith("LD_"):
            continue
        if name in known or found["program"]:
            result.append(_Reference(found, is_one_word or in_path or is_value or name in (*_OURS, own_name)))
        elif re.fullmatch(r"[A-Z][A-Z\d_]+", name) and (not found["bare"] or not before[-1:].isalnum()):
            result.append(_Reference(found, in_path or (is_one_word and (is_value or found[0] == text))))
    return result


def _expanding(text: str, meant: list[_Reference]) -> str:
    """Returns a text as one shell word, in which only these references expand."""
    parts, at = [], 0
    for found in (each.found for each in meant):
        parts += [_escaped(text[at : found.start()]), f"${{{found['round']}}}" if found["round"] else found[0]]
        at = found.end()
    return "".join(['"', *parts, _escaped(text[at:]), '"']) if meant else shlex.quote(text)


def _escaped(text: str) -> str:
    return re.sub(r'["$`\\]', r"\\\g<0>", text)


def _name(reference: re.Match[str]) -> str:
    return reference["bare"] or reference["braced"] or reference["round"] or reference["program"]
