"""What each kind of workload and registry needs in order to start."""

from collections.abc import Iterator

from gpuyard.findings import Finding, Rule, listing
from gpuyard.plan.code import MAX_ARCHIVE_BYTES, Code
from gpuyard.plan.model import Plan, WorkloadPlan
from gpuyard.spec.stack import BAD_VALUE, MISSING_KEY
from gpuyard.spec.workloads import Job, Mlflow, Run, Service, Workspace

CODE = Rule("code", "`code` is a folder whose files, packed, fit in a ConfigMap.", fatal=True)
EXPOSED = Rule("exposed", "Nothing without a password is put on the internet.")
MLFLOW = Rule("mlflow-data", "MLflow needs a volume that it can write and that outlives the stack.")

_PATCH_KEYS = ("metadata", "spec")


def check(plan: Plan) -> Iterator[Finding]:
    problems: dict[object, tuple[str, str] | None] = {}
    for workload in plan.workloads.values():
        if code := workload.code:
            if code.folder not in problems:
                problems[code.folder] = _code_problem(code)
            if problem := problems[code.folder]:
                yield CODE.error((*workload.path, "code"), f"{workload.spec.code} {problem[0]}", problem[1])
        if isinstance(workload.spec, Run):
            yield from _command(workload, workload.spec)
        if isinstance(workload.spec, Service):
            yield from _service(workload, workload.spec)
        for pod in workload.pods:
            patch = pod.spec.pod_patch
            if stray := [key for key in patch if key not in _PATCH_KEYS or not isinstance(patch[key], dict)]:
                message = f"a pod template has the mappings metadata and spec, not {listing(stray)}"
                yield BAD_VALUE.error(pod.at("podPatch"), message, "put pod settings under spec:")
            for name in pod.spec.env.keys() & pod.spec.secret_env.keys():
                yield BAD_VALUE.error((*pod.at("env"), name), "this variable is in secretEnv too", "keep one")
    for key, registry in plan.spec.registries.items():
        written = registry.written()
        for name in ("server", "username", "passwordSecret"):
            at = ("registries", key, name)
            if registry.kind == "private" and name not in written:
                yield MISSING_KEY.error(at, "a private registry needs this key", "add it")
            elif registry.kind != "private" and name in written:
                yield BAD_VALUE.error(at, "nodes pull from Artifact Registry as themselves", edit={at: None})


def _code_problem(code: Code) -> tuple[str, str] | None:
    if code.problem:
        return code.problem, "name a folder of source files, relative to Pulumi.yaml"
    if packed := code.excess():
        largest = sorted(code.sizes, key=code.sizes.__getitem__, reverse=True)[:3]
        named = listing((f"{name} ({code.sizes[name] / 1e6:.1f} MB)" for name in largest), "and")
        fix = f"its largest files are {named}: .gitignore what is not code, and keep it on a volume or in the image"
        return f"takes {packed / 1e6:.1f} MB, and a ConfigMap holds {MAX_ARCHIVE_BYTES / 1e6:.1f} MB", fix
    return None


def _command(workload: WorkloadPlan, spec: Run) -> Iterator[Finding]:
    at = (*workload.path, "command")
    if not (spec.command.strip() if isinstance(spec.command, str) else spec.command):
        if not isinstance(spec, Job):
            yield MISSING_KEY.error(at, f"a {spec.kind} needs a command", "add one")
        elif spec.setup:
            yield MISSING_KEY.error(at, "setup cannot run before the image's own entry point", "add the command")


def _service(workload: WorkloadPlan, spec: Service) -> Iterator[Finding]:
    at = (*workload.path, "expose")
    if isinstance(spec, Workspace) and spec.ide == "shell" and spec.expose != "none":
        yield BAD_VALUE.error(at, "a bare shell has no port; reach it with gpuyard exec", edit={at: None})
    if not isinstance(spec, Mlflow):
        return
    if spec.expose == "public":
        yield EXPOSED.error(at, "MLflow has no login, so anyone could read and delete its runs", edit={at: "internal"})
    at, mounts = (*workload.path, "volumes"), workload.pods[0].mounts
    if not spec.volumes:
        yield MISSING_KEY.error(at, "MLflow keeps its runs on its first volume", "mount a bucket or another volume")
    elif mounts and mounts[0].read_only:
        yield MLFLOW.error(
            at, f"MLflow writes to its first volume, and {mounts[0].volume.key} is read-only", "mount another first"
        )
    elif mounts and not mounts[0].volume.keep:
        yield MLFLOW.warning(
            at, f"destroy deletes {mounts[0].volume.key}, and the runs with it", "use a volume that is kept"
        )
