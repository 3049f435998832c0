"""A path that is meant for a volume must be on one. What is written anywhere else goes with the pod."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.base.shell import here_documents
from gpuyard.stack.model.plan import Draft, MountPlan, PodPlan, WorkloadPlan
from gpuyard.stack.resolve.arguments import place
from gpuyard.stack.resolve.pod_patch import containers, entries, part, typed_patch
from gpuyard.stack.rules.named_paths import NamedPath, in_argv, in_script, in_setting
from gpuyard.stack.rules.variables import holders
from gpuyard.stack.spec.workloads import Pod, Program

NOT_MOUNTED = Rule("not-mounted", "A workload that names a path on a volume must mount that volume.")
READ_ONLY = Rule("read-only-output", "A workload's output cannot go to a volume that it mounts read-only.")

_SCRATCH = ("/tmp", "/var/tmp", "/dev")
_IN_IMAGES = re.compile(r"/(app|bin|code|etc|home|lib|lib64|opt|root|run|sbin|src|srv|usr|var|workspace)(/|$)")
"""Images have files of their own there, so a path that is only read need not mean a volume."""

_Use = tuple[KeyPath, NamedPath]


def check(plan: Draft) -> Iterator[Finding]:
    places = _places(plan)
    for workload in plan.workloads.values():
        # A job on a standing Ray cluster runs in that cluster's pods.
        host = plan.workloads.get(workload.ray_cluster) if workload.ray_cluster and workload.ends else workload
        if workload.path[0] != "workloads" or not host or not places:
            continue
        for path, keys in holders(workload):
            pods = [pod for pod in host.working_pods if path in (workload.path, pod.path)]
            # A volume that could not be resolved has an error of its own.
            if pods and all(len(pod.mounts) == len(pod.spec.volumes) for pod in pods):
                uses = list(_uses(path, keys, workload))
                holder = host.path if path == workload.path else path
                yield from _not_mounted(uses, places, workload, pods, holder)
                yield from _read_only(uses, pods)


def _places(plan: Draft) -> dict[str, tuple[str, dict[str, Any] | str]]:
    """Returns each path at which the stack has a volume, with its key and the entry that mounts it there."""
    places: dict[str, tuple[str, dict[str, Any] | str]] = {
        each.spec.mount_path or f"/{key}": (key, key) for key, each in plan.volumes.items()
    }
    for workload, pod in plan.pods():
        for mount in pod.spec.volumes if workload.path[0] == "workloads" else ():
            if mount.mount_path and mount.name in plan.volumes:
                places.setdefault(mount.mount_path, (mount.name, mount.written("name", "mount_path", "sub_path")))
    return {path: each for path, each in places.items() if not _is_below(path, _SCRATCH)}


def _uses(path: KeyPath, keys: Pod, workload: WorkloadPlan) -> Iterator[_Use]:
    def in_key(key: str, paths: Iterable[NamedPath]) -> Iterator[_Use]:
        return (((*path, key), each) for each in paths)

    def in_shell(script: str) -> list[NamedPath]:
        return [*in_script(script), *(each for body in here_documents(script) for each in in_setting("", body))]

    yield from in_key("setup", in_shell("\n".join(keys.setup)))
    for name, value in keys.env.items():
        yield from (((*path, "env", name), each) for each in in_setting(name, value))
    if keys is not workload.spec:
        return
    yield from in_key("pip", in_argv([word for entry in workload.spec.pip for word in entry.split()]))
    if folder := workload.spec.working_dir:
        yield (*path, "workingDir"), NamedPath(folder, "named")
    if isinstance(spec := workload.spec, Program):
        if isinstance(spec.command, str):
            alone, whole = in_shell(spec.command), in_shell(place(spec.command, spec.args).script)
        else:
            alone, whole = list(in_argv(spec.command or [])), list(in_argv([*(spec.command or []), *spec.args]))
        own = {each.path for each in alone}
        yield from (((*path, "command" if each.path in own else "args"), each) for each in whole)


def _not_mounted(
    uses: list[_Use],
    places: dict[str, tuple[str, dict[str, Any] | str]],
    workload: WorkloadPlan,
    pods: list[PodPlan],
    holder: KeyPath,
) -> Iterator[Finding]:
    mounted = [path for pod in pods for path in _mount_paths(pod)]
    mounted += [each.path for _, each in uses if each.use == "mounted"]
    code = [workload.working_dir] if workload.code and workload.working_dir else []
    missing: list[tuple[KeyPath, str, str]] = []
    for at, each in uses:
        top = max((path for path in places if _is_below(each.path, [path])), key=len, default=None)
        if not top or _is_below(each.path, mounted):
            continue
        has_files = _IN_IMAGES.match(top) or _is_below(top, code) or any(_is_below(m, [each.path]) for m in mounted)
        if each.use == "written" or not has_files:
            missing.append((at, each.path, top))
    volumes_at = pods[0].at("volumes") if pods[0].spec.volumes else (*holder, "volumes")
    # Each finding adds them all, since two edits of `volumes` would undo each other.
    added = [places[top][1] for top in dict.fromkeys(top for *_, top in missing) if top not in code]
    for at, (path, top) in {at: (path, top) for at, path, top in reversed(missing)}.items():
        key = places[top][0]
        message = f"{path} is not on the volume {key}, which is not mounted at {top} here; files there go with the pod"
        if top in code:
            yield NOT_MOUNTED.error(at, message, f"mount {key}, and give the code another workingDir")
        else:
            other = next((each.path for each in pods[0].mounts if each.volume.key == key), None)
            fix = f"or write {other} in place of {top}" if other else "or use a folder under /tmp for scratch files"
            yield NOT_MOUNTED.error(at, message, fix, {volumes_at: [*_entries(pods[0]), *added]})


def _read_only(uses: list[_Use], pods: list[PodPlan]) -> Iterator[Finding]:
    for at, each in uses:
        found = [(pod, mount) for pod in pods if each.use == "written" and (mount := _mount_of(pod, each.path))]
        if not found or not all(mount.read_only for _, mount in found):
            continue
        pod, mount = found[0]
        key = mount.volume.key
        message = f"this writes to {each.path}, and the volume {key} is mounted read-only at {mount.path}"
        if mount.volume.spec.read_only:
            yield READ_ONLY.error(at, message, f"write to another volume, or remove volumes.{key}.readOnly")
        else:
            edit = {pod.at("volumes"): _entries(pod, writable=mount)}
            yield READ_ONLY.error(at, message, "or write to another volume", edit)


def _entries(pod: PodPlan, writable: MountPlan | None = None) -> list[dict[str, Any] | str]:
    """Returns a pod's `volumes` as they would be written."""
    written = [
        each.written("name", "mount_path", "sub_path") if mount is writable else each.written()
        for each, mount in zip(pod.spec.volumes, pod.mounts, strict=True)
    ]
    return [each if len(each) > 1 else each["name"] for each in written]


def _mount_paths(pod: PodPlan) -> list[str]:
    patched = (each for one in containers(part(typed_patch(pod.spec), "spec")) for each in entries(one, "volumeMounts"))
    return [*(each.path for each in pod.mounts), *(str(each.get("mountPath")).rstrip("/") for each in patched)]


def _mount_of(pod: PodPlan, path: str) -> MountPlan | None:
    top = max((each for each in _mount_paths(pod) if _is_below(path, [each])), key=len, default=None)
    return next((each for each in pod.mounts if each.path == top), None)


def _is_below(path: str, folders: Sequence[str]) -> bool:
    return any(path == each or path.startswith(f"{each}/") for each in folders)
