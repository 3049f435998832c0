"""Traces a workload's pods: what gpuyard gives each, and then its `env`, `setup` and command."""

import re
import shlex
from collections.abc import Iterator, Mapping

from gpuyard.base.findings import Edit
from gpuyard.base.shell import script_in
from gpuyard.stack.model.plan import PodPlan, WorkloadPlan
from gpuyard.stack.model.ranks import rank_variables
from gpuyard.stack.resolve.arguments import place
from gpuyard.stack.resolve.pod_patch import containers, entries, part, typed_patch
from gpuyard.stack.rules.scripts.reading import Reader, Shell
from gpuyard.stack.rules.scripts.trace import Assignment, Source, Trace
from gpuyard.stack.rules.scripts.values import BY_NODE, UNKNOWN, never_set
from gpuyard.stack.spec.workloads import Program

SYSTEMS = {"SKYPILOT": "SkyPilot", "SLURM": "Slurm", "SLURMD": "Slurm", "DSTACK": "dstack"}
"""Other schedulers, by the start of their variables' names."""
_BY_NODE = ("GPUYARD_RANK", "JOB_COMPLETION_INDEX", "HOSTNAME")
_ALWAYS_SET = re.compile(r"(GPUYARD|KUBERNETES|BASH)\w*|HOME|PATH|PWD|RANDOM|UID|\W")


def traces(workload: WorkloadPlan, preset: Mapping[str, str] | None = None) -> Iterator[Trace]:
    """Yields a trace for each sort of pod. `preset` has the variables that are set after `env` and before `setup`."""
    for pod in workload.working_pods or workload.pods[:1]:
        yield _trace(Trace(workload, pod), preset or {})


def _trace(trace: Trace, preset: Mapping[str, str]) -> Trace:
    workload, pod, spec = trace.workload, trace.pod, trace.workload.spec
    patched = containers(part(typed_patch(pod.spec), "spec"))
    hidden = [*pod.spec.secret_env, *(str(each.get("name")) for one in patched for each in entries(one, "env"))]
    given = {"GPUYARD_GPUS": str(pod.gpus), **dict.fromkeys(_BY_NODE, BY_NODE)}
    given |= {} if workload.entry is None else {"GPUYARD_POOL": str(spec.pool)}
    if spec.kind == "torch-job":
        given |= rank_variables(trace.nodes, BY_NODE if trace.nodes > 1 else "0", UNKNOWN, pod.gpus)
    given |= {**pod.env, **dict.fromkeys(hidden, UNKNOWN), **preset}

    def lookup(name: str) -> str | None:
        if name not in given and "_" in name and name.partition("_")[0] in SYSTEMS:
            return never_set(name)
        return given.get(name, UNKNOWN if _ALWAYS_SET.fullmatch(name) else None)

    shell = Shell(workload.working_dir, has_hook="BASH_ENV" in given)
    shell.is_informed = not shell.has_hook and not any(one.get("envFrom") for one in patched)
    for name, value in pod.spec.env.items():
        holder = workload.path if spec.env.get(name) == value else pod.path
        source = Source((*holder, "env", name), value, is_variable=True)
        trace.assignments.append(assignment := Assignment(name, value, source))
        if name not in hidden and name not in preset:
            shell.variables[name] = assignment
    reader = Reader(trace, lookup)
    reader.read(_setup(pod), shell)
    trace.setup_steps, trace.folder_after_setup = len(trace.steps), shell.folder
    if isinstance(spec, Program) and spec.command:
        reader.read(_command(workload, spec, shell), shell)
    return trace


def _setup(pod: PodPlan) -> Source:
    at, lines = pod.at("setup"), pod.spec.setup
    is_one_text = any("\n" in each for each in lines)
    return Source(at, "\n".join(lines), lambda text: {at: text if is_one_text else text.split("\n")})


def _command(workload: WorkloadPlan, spec: Program, shell: Shell) -> Source:
    at, command, args = (*workload.path, "command"), spec.command or "", spec.args
    if isinstance(command, str):
        script = place(command, args).script
    elif not args and script_in(command) == len(command) - 1 == 2 and command[1] in ("-c", "-ec"):
        shell.has_hook = "BASH_ENV" in shell.variables  # it is a new shell
        return Source(at, command[-1], lambda text: {at: [*command[:-1], text]})
    else:
        script = shlex.join([*command, *args])

    def write(text: str) -> Edit:
        """Leaves `args` where they are, if the change is not in them."""
        alone = text.removeprefix(f"set -- {shlex.join(args)}\n").removesuffix(f" {shlex.join(args)}")
        if not args or place(alone, args).script == text:
            return {at: alone if args else text}
        return {at: text, (*workload.path, "args"): None}

    return Source(at, script, write)
