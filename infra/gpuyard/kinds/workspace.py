"""A Deployment of JupyterLab, code-server or a bare shell."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Annotated, Literal

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.units import duration
from gpuyard.kinds.descriptor import Kind
from gpuyard.kinds.ray.hooks import with_versions
from gpuyard.kinds.ray.manifests import TOKEN_KEY
from gpuyard.kinds.ray.pods import CLIENT_PORT, DASHBOARD_PORT, is_standing_cluster
from gpuyard.stack.manifests import Manifest
from gpuyard.stack.manifests.agent import with_program
from gpuyard.stack.manifests.command import preamble, shell
from gpuyard.stack.manifests.front import add_front
from gpuyard.stack.manifests.ides import PORT, START, files_for
from gpuyard.stack.manifests.merge import merge
from gpuyard.stack.manifests.objects import Objects
from gpuyard.stack.manifests.pod import from_secret, pod_template
from gpuyard.stack.manifests.service import add_server, add_service
from gpuyard.stack.manifests.submitted_server import add_server_job
from gpuyard.stack.manifests.workspace import (
    IDLE_VARIABLE,
    MAKE_HOME,
    SAVE_SETUP,
    as_first_process,
    end_when_idle,
    home_of,
    watch_for_idleness,
)
from gpuyard.stack.model.kind import Page
from gpuyard.stack.model.plan import ClusterPlan, Draft, PodPlan, WorkloadPlan
from gpuyard.stack.rules.services import ONLY_TEMPLATES
from gpuyard.stack.spec.base import AnyCase, Duration, Word
from gpuyard.stack.spec.entries import BAD_VALUE
from gpuyard.stack.spec.templates import Submittable
from gpuyard.stack.spec.workloads import Queued, Service

_LEAST_IDLE_SECONDS = 30
LOST_WORK = Rule(
    "idle-loses-work", "Only volumes outlive a workspace's pod, so one that stops when idle must have its files on one."
)


class Workspace(Submittable, Service, Queued):
    """A place to work, on the same volumes as the jobs."""

    ide: Annotated[Literal["jupyter", "vscode", "shell"], AnyCase] = "jupyter"
    """JupyterLab, VS Code in the browser (code-server), or neither. If the image lacks it, it is downloaded."""
    password_secret: Word | None = None
    """The secret that holds the password of JupyterLab or code-server. Default: a generated one."""
    idle_stop: Duration | None = None
    """Stops it, and frees its node, once nobody has used it for this long. `gpuyard ssh` or `open` starts it again.
    A run of a template ends instead."""
    ray_cluster: Word | None = None
    """What `RAY_ADDRESS` points at. Default: the stack's only `ray-cluster`."""

    @property
    def has_own_login(self) -> bool:
        return True

    @property
    def stops_when_idle(self) -> bool:
        return bool(self.idle_stop)


def _attached_to(spec: Workspace, plan: Draft) -> str | None:
    if spec.is_manual:
        return None
    clusters = [key for key, spec in plan.spec.enabled.items() if is_standing_cluster(spec)]
    return spec.ray_cluster or (clusters[0] if len(clusters) == 1 else None)


def _variables(spec: Workspace, cluster: ClusterPlan, attached_to: str | None) -> dict[str, str]:
    if not attached_to:
        return {}
    head = f"{cluster.object_name(attached_to)}-head-svc"
    return {
        "RAY_ADDRESS": f"ray://{head}:{CLIENT_PORT}",
        "RAY_API_SERVER_ADDRESS": f"http://{head}:{DASHBOARD_PORT}",
    }


def _check(spec: Workspace, plan: Draft, workload: WorkloadPlan) -> Iterator[Finding]:
    if spec.ide == "shell" and spec.expose != "none":
        at = (*workload.path, "expose")
        yield BAD_VALUE.error(at, "a bare shell has no port; reach it with gpuyard ssh", edit={at: None})
    if spec.is_manual and spec.ray_cluster:
        at = (*workload.path, "rayCluster")
        yield ONLY_TEMPLATES.error(at, "a template is attached to no Ray cluster", "and set RAY_ADDRESS", {at: None})
    if spec.is_manual and spec.password_secret:
        at = (*workload.path, "passwordSecret")
        yield ONLY_TEMPLATES.error(at, "each run of a template gets a password of its own", edit={at: None})
    if spec.idle_stop:
        yield from _check_idle_stop(spec.idle_stop, workload)


def _check_idle_stop(seconds: int, workload: WorkloadPlan) -> Iterator[Finding]:
    at = (*workload.path, "idleStop")
    if seconds < _LEAST_IDLE_SECONDS:
        message = f"it would stop before anyone can connect; the least is {_LEAST_IDLE_SECONDS}s"
        yield BAD_VALUE.error(at, message, edit={at: "30m"})
    pod, keep_awake = workload.pods[0], {at: None}
    if not (home := home_of(workload)):
        message = "it mounts no volume that it can write, so every file that you make would be lost when it stops"
        yield LOST_WORK.error(at, message, "or mount a volume", keep_awake)
    elif not _lasts(home, pod):
        message = f"{home} is not on a volume that it can write, so your files there would be lost when it stops"
        yield LOST_WORK.error(key := (*workload.path, "env", "HOME"), message, edit={key: None})
    elif workload.code:
        message = f"{workload.working_dir} is unpacked anew at each start, so edits there would be lost when it stops"
        fix = "and put the code in the workspace's home with git or rsync; or remove idleStop"
        yield LOST_WORK.error(key := (*workload.path, "code"), message, fix, {key: None})
    elif workload.working_dir and not _lasts(workload.working_dir, pod):
        message = f"{workload.working_dir} is on no writable volume, so work there would be lost when it stops"
        yield LOST_WORK.error(key := (*workload.path, "workingDir"), message, "to work in its home", {key: None})


def _lasts(path: str, pod: PodPlan) -> bool:
    """Tells whether what is written to a path goes to a volume."""
    folder = PurePosixPath(posixpath.normpath(path))
    above = [mount for mount in pod.mounts if folder.is_relative_to(mount.path)]
    return bool(above) and not max(above, key=lambda mount: len(mount.path)).read_only


def _page(spec: Workspace, workload: WorkloadPlan) -> Page | None:
    return Page(workload.key, PORT, "password", "GPUYARD_PASSWORD") if spec.ide != "shell" else None


def _build(spec: Workspace, objects: Objects) -> None:
    cluster, workload, pod = objects.cluster, objects.workload, objects.workload.pods[0]
    port = PORT if _page(spec, workload) else None
    env: dict[str, str | Manifest] = {}
    if spec.password_secret:
        env["GPUYARD_PASSWORD"] = from_secret(cluster.secrets_name, spec.password_secret)
    elif port:
        env["GPUYARD_PASSWORD"] = objects.generated_secret("password", "password")
    if workload.ray_cluster and workload.token_auth:
        token = from_secret(f"{cluster.object_name(workload.ray_cluster)}-token", TOKEN_KEY)
        env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
    ready = {"readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 2}} if port else {}
    run, jupyter = spec.as_run, spec.ide == "jupyter"
    watcher = [] if not spec.idle_stop else end_when_idle(jupyter) if run else watch_for_idleness(objects, jupyter)
    env |= {IDLE_VARIABLE: str(spec.idle_stop)} if spec.idle_stop else {}
    home = home_of(workload) if "HOME" not in ({} if run else pod.env) | pod.spec.secret_env else None
    env |= {"HOME": home} if home else {}
    go_home = ['mkdir -p "$HOME" && cd "$HOME"'] if home_of(workload) and not workload.working_dir else []
    argv = shell(
        *([MAKE_HOME] if home else []), *preamble(cluster, pod), *go_home, SAVE_SETUP, *watcher, *START[spec.ide]
    )
    patch = merge(files_for(spec.ide), with_program("idle") if spec.idle_stop else {})
    if run:
        # A pod's own variables go before `env`, and a template's HOME is only the folder of homes.
        objects.workload = replace(workload, pods=(replace(pod, env=pod.env | ({"HOME": home} if home else {})),))
        done = f"nobody used it for {duration(spec.idle_stop)}" if spec.idle_stop else ""
        add_server_job(
            objects, run, as_first_process(argv), done, is_supervised=False, env=env, main=ready, patch=patch
        )
        if port:
            add_service(objects, "", "main", port)
        return
    add_server(objects, pod_template(cluster, workload, pod, argv, env=env, main=ready, patch=patch), port)
    if port:
        add_front(objects, spec, port)


WORKSPACE = Kind(
    name="workspace",
    token="gpuyard:index:Workspace",
    model=Workspace,
    attached_to=_attached_to,
    variables=_variables,
    complete=with_versions,
    check=_check,
    page=_page,
    build=_build,
)
