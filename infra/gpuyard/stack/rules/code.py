"""A workload's `code` can be read, has a way to the cluster, and takes no credential along."""

from collections.abc import Callable, Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import listing
from gpuyard.base.units import amount
from gpuyard.stack.model.plan import Draft, WorkloadPlan
from gpuyard.stack.resolve.code_store import candidates
from gpuyard.stack.rules.storage import SHARED
from gpuyard.stack.source.code import MAX_ARCHIVE_BYTES, Code
from gpuyard.stack.source.folder import largest_parts
from gpuyard.stack.source.git import escaped
from gpuyard.stack.source.private_files import WITH_A_TOKEN
from gpuyard.stack.spec.entries import BAD_VALUE
from gpuyard.stack.spec.workloads import CodeFolder

CODE = Rule(
    "code",
    "`code` must be a folder of up to 4 GB. Above 1 MB, an existing cluster needs a volume or registry for it.",
    fatal=True,
)
SECRET_FILE = Rule("secret-file", "A file that holds a credential is sent only if the stack asks for it by name.")
RAY_UPLOAD = Rule(
    "ray-upload", "A job that runs on a `ray-cluster` can have at most 100 MiB of code, which is Ray's limit."
)

_RAY_UPLOAD_BYTES = 100 << 20
_MOST_NAMED = 5


def check(plan: Draft) -> Iterator[Finding]:
    cluster = plan.cluster.spec
    if cluster.code_volume and cluster.code_registry:
        at: KeyPath = ("cluster", "codeRegistry")
        yield BAD_VALUE.error(at, "code is kept on a volume or in a registry, not both", edit={at: None})
    if (volume := plan.volumes.get(cluster.code_volume or "")) and volume.spec.read_only:
        yield BAD_VALUE.error(("cluster", "codeVolume"), f"{volume.key} is declared readOnly", "name another volume")
    for workload in plan.workloads.values():
        if code := workload.code:
            at, written = (*workload.path, "code"), workload.spec.code
            folder = written if isinstance(written, CodeFolder) else CodeFolder(path=written or "")
            if "://" in folder.path or folder.path.startswith("git@"):
                fix = "remove code, and fetch it in setup: with git clone, or with curl -fLO and then unzip or tar"
                yield CODE.error(at, f"{folder.path} is an address, and code takes a folder on this machine", fix)
            elif code.largest:
                fix = f"most of it is in {code.largest}: put what is not code in code.exclude, and use gpuyard cp"
                yield CODE.error(at, f"{folder.path} {code.problem}", fix)
            elif workload.spec.is_manual and not code.folder.exists():
                message = f"{folder.path} is not here, so each submit must name its folder with --set code=FOLDER"
                yield CODE.warning(at, message, "correct the path, unless this code has a repository of its own")
            elif code.problem:
                fix = code.fix or "name a folder of source files, relative to Pulumi.yaml"
                yield CODE.error(at, f"{folder.path} {code.problem}", fix)
            elif code.large:
                yield from _large(plan, workload, code, at)
            yield from _credentials(code, folder, at)


def held_back(code: Code) -> Iterator[tuple[Callable[..., Finding], str, list[str]]]:
    """Yields how to report the credentials that stay behind, the message, and their paths.

    A file that is only a credential is left out. One that also holds code or settings is an error, since a job would
    do something else without it.
    """
    if mixed := [name for name, what in code.credentials.items() if what == WITH_A_TOKEN]:
        yield SECRET_FILE.error, f"there is a token in {_few(mixed)}", mixed
    if whole := {name: f"{name} ({what})" for name, what in code.credentials.items() if what != WITH_A_TOKEN}:
        yield SECRET_FILE.warning, f"gpuyard leaves out {_few(list(whole.values()))}", list(whole)


def _few(files: list[str]) -> str:
    named = files[:_MOST_NAMED]
    rest = len(files) - len(named)
    return listing([*named, *([f"{rest} more"] if rest else [])], "and")


def _credentials(code: Code, folder: CodeFolder, at: KeyPath) -> Iterator[Finding]:
    for report, message, names in held_back(code):
        lines = [f"/{escaped(name)}" for name in names]
        fix = f"and pass secrets through secretEnv; to send a file on purpose, put '!{lines[0]}' in code.exclude"
        if code.credentials[names[0]] == WITH_A_TOKEN:
            yield report(at, message, f"take the token out, {fix}")
        elif len(lines) > _MOST_NAMED:
            yield report(at, message, f"list them in .gitignore or code.exclude, {fix}")
        else:
            yield report(at, message, fix, {at: {"path": folder.path, "exclude": [*folder.exclude, *lines]}})


def _large(plan: Draft, workload: WorkloadPlan, code: Code, at: KeyPath) -> Iterator[Finding]:
    cluster, store, total = plan.cluster.spec, workload.code_store, code.total
    if not store and workload.is_only_in_teams:
        message = f"code of {amount(total)} does not fit in a ConfigMap, and the team has no claim to keep it on"
        yield CODE.error(at, message, f"give the team a claim, {_smaller(code)}")
    elif not store and not cluster.code_volume and not cluster.code_registry:
        message = (
            f"code of {amount(total)} does not fit in a ConfigMap ({amount(MAX_ARCHIVE_BYTES)}, packed), "
            "so an existing cluster needs a volume or a registry to keep it"
        )
        if possible := candidates(plan):
            yield CODE.error(at, message, _smaller(code), {("cluster", possible[0][0]): possible[0][1]})
        else:
            fix = f"declare a volume that every node can mount or a registry, {_smaller(code)}"
            yield CODE.error(at, message, fix)
    several = sum(pod.replicas for pod in workload.working_pods) > 1
    if store and store.volume and store.volume.one_node and several and not store.volume.spec.access_mode:
        message = f"the code is kept on {store.volume.key}, which one node mounts at a time: other pods would not start"
        yield SHARED.warning(at, message, "set cluster.codeVolume to a volume that many nodes can mount")
    if workload.ray_cluster and workload.ends and total > _RAY_UPLOAD_BYTES:
        message = f"a job on a ray-cluster can have at most 100 MiB of code, and this is {amount(total)}"
        yield RAY_UPLOAD.error(at, message, f"put this code on {workload.ray_cluster} itself, {_smaller(code)}")


def _smaller(code: Code) -> str:
    return f"or make it smaller with code.exclude: most of it is in {largest_parts(code.sizes)}"
