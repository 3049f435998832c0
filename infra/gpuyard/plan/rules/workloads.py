"""What any workload needs in order to start. A kind's own rules are with it, in `gpuyard.kinds`."""

from collections.abc import Iterator

from gpuyard.findings import Finding, Rule, listing
from gpuyard.plan.code import MAX_ARCHIVE_BYTES, Code
from gpuyard.plan.model import Plan
from gpuyard.spec.entries import BAD_VALUE, MISSING_KEY
from gpuyard.spec.workloads import Run

CODE = Rule("code", "`code` is a folder whose files, packed, fit in a ConfigMap.", fatal=True)

_PATCH_KEYS = ("metadata", "spec")


def check(plan: Plan) -> Iterator[Finding]:
    problems: dict[object, tuple[str, str] | None] = {}
    for workload in plan.workloads.values():
        if code := workload.code:
            if code.folder not in problems:
                problems[code.folder] = _code_problem(code)
            if problem := problems[code.folder]:
                yield CODE.error((*workload.path, "code"), f"{workload.spec.code} {problem[0]}", problem[1])
        if isinstance(workload.spec, Run) and workload.spec.needs_command and not workload.spec.has_command:
            yield MISSING_KEY.error((*workload.path, "command"), f"a {workload.spec.kind} needs a command", "add one")
        for pod in workload.pods:
            patch = pod.spec.pod_patch
            if stray := [key for key in patch if key not in _PATCH_KEYS or not isinstance(patch[key], dict)]:
                message = f"a pod template has the mappings metadata and spec, not {listing(stray)}"
                yield BAD_VALUE.error(pod.at("podPatch"), message, "put pod settings under spec:")
            for name in pod.spec.env.keys() & pod.spec.secret_env.keys():
                yield BAD_VALUE.error((*pod.at("env"), name), "this variable is in secretEnv too", "keep one")


def _code_problem(code: Code) -> tuple[str, str] | None:
    if code.problem:
        return code.problem, "name a folder of source files, relative to Pulumi.yaml"
    if packed := code.excess():
        largest = sorted(code.sizes, key=code.sizes.__getitem__, reverse=True)[:3]
        named = listing((f"{name} ({code.sizes[name] / 1e6:.1f} MB)" for name in largest), "and")
        fix = f"its largest files are {named}: .gitignore what is not code, and keep it on a volume or in the image"
        return f"takes {packed / 1e6:.1f} MB, and a ConfigMap holds {MAX_ARCHIVE_BYTES / 1e6:.1f} MB", fix
    return None
