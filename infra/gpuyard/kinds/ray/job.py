"""A RayJob, on a cluster that goes when it ends or on a standing one."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from gpuyard.base.findings import Finding
from gpuyard.base.keys import KeyPath
from gpuyard.kinds.descriptor import Kind
from gpuyard.kinds.ray.installing import SETUP_VARIABLE, get_ray
from gpuyard.kinds.ray.keys import Ray
from gpuyard.kinds.ray.manifests import auth_off, cluster_spec
from gpuyard.kinds.ray.pods import cluster_pods, dashboard, ray_version
from gpuyard.kinds.ray.rules import KEYS
from gpuyard.kinds.ray.versions import ray_alone, with_folder
from gpuyard.stack.manifests import Manifest, manifest, ordering
from gpuyard.stack.manifests.agent import with_program
from gpuyard.stack.manifests.batch import limits
from gpuyard.stack.manifests.command import named_step, python, shell, user_argv
from gpuyard.stack.manifests.merge import merge
from gpuyard.stack.manifests.objects import Objects
from gpuyard.stack.manifests.pod import pod_template
from gpuyard.stack.manifests.supervision import supervised
from gpuyard.stack.manifests.tracking import run_tags
from gpuyard.stack.model.kind import Ending, Page
from gpuyard.stack.model.names import RUN_ID_VARIABLE, RUN_VARIABLE
from gpuyard.stack.model.plan import Draft, PodPlan, WorkloadPlan
from gpuyard.stack.resolve.images import with_references
from gpuyard.stack.resolve.pods import SIZE_KEYS, PodResolver, inherit
from gpuyard.stack.spec.base import Number, Word
from gpuyard.stack.spec.workloads import Run, Workload

_OWN_CLUSTER_KEYS = (
    "pool gpus cpu memory shm disk volumes capabilities schedulerName podPatch nodes minNodes startParams head "
    "workerGroups faultTolerance retries queue priority expose passwordSecret domain certificate"
)


class RayJob(Run, Ray):
    """Starts a Ray cluster, runs one command on it, and then removes the cluster."""

    entrypoint_gpus: Number = 0
    """GPUs to reserve for the command itself (Ray's entrypoint)."""
    ray_cluster: Word | None = None
    """Run on this `ray-cluster` of the stack instead of starting a new cluster."""


def _attached_to(spec: RayJob, plan: Draft) -> str | None:
    return spec.ray_cluster


def _pods(spec: RayJob, resolver: PodResolver, path: KeyPath) -> list[PodPlan]:
    """Resolves the job's own Ray cluster, if it has one, and its submitter.

    The submitter hands the command to Ray and follows its log. It needs Ray, so it can get it as the head does.
    """
    home: Workload = spec
    if standing := resolver.plan.spec.enabled.get(key := spec.ray_cluster or ""):
        home = with_references(standing, ("workloads", key), resolver.plan.builds)
    head, _ = inherit(home, getattr(home, "head", None), SIZE_KEYS)
    own = spec if spec.ray_cluster else head
    submitter = resolver.helper(
        "submitter",
        head,
        path,
        image=own.image or head.image,
        env=own.env,
        secret_env=own.secret_env,
        setup=head.setup,
        volumes=head.volumes if head.setup else [],
    )
    submitter = replace(submitter, pip=ray_alone(submitter.spec.reference, head.setup, home.pip, ray_version(home)))
    return [submitter] if spec.ray_cluster else [*cluster_pods(spec, resolver, path), submitter]


def _check(spec: RayJob, plan: Draft, workload: WorkloadPlan) -> Iterator[Finding]:
    if spec.ray_cluster:
        message = f"this key cannot be set on a job that runs on the Ray cluster {spec.ray_cluster}"
        keys = [
            key for key in spec.written() if key in _OWN_CLUSTER_KEYS.split() and (key != "retries" or spec.retries)
        ]
        for at in ((*workload.path, key) for key in keys):
            yield KEYS.error(at, message, edit={at: None})
    elif spec.fault_tolerance:
        at, message = (
            (*workload.path, "faultTolerance"),
            "fault tolerance cannot save a job, because its driver dies with the head",
        )
        yield KEYS.error(at, message, "and use retries", {at: None})
    pods = plan.workloads.get(spec.ray_cluster or "", workload).pods
    if spec.entrypoint_gpus > (most := max(_ray_gpus(pod) for pod in pods)) and all(pod.pool.valid for pod in pods):
        at = (*workload.path, "entrypointGpus")
        yield KEYS.error(at, f"no Ray pod has {spec.entrypoint_gpus} GPUs", edit={at: most})


def _ray_gpus(pod: PodPlan) -> int:
    """Returns the GPUs that Ray can ever count on one of these pods."""
    written = pod.spec.start_params.get("num-gpus", "")
    return 0 if not pod.replicas else int(written) if re.fullmatch(r"[0-9]{1,9}", written) else pod.gpus


def _page(spec: RayJob, workload: WorkloadPlan) -> Page:
    return dashboard(workload)


def _build(spec: RayJob, objects: Objects) -> None:
    if spec.ray_cluster:
        _on_standing_cluster(spec, objects, spec.ray_cluster)
    else:
        _on_own_cluster(spec, objects)


def _on_own_cluster(spec: RayJob, objects: Objects) -> None:
    """Adds a RayJob that brings its own cluster.

    `setup` runs in the shell that starts Ray, and the driver inherits from that.
    """
    workload = objects.workload
    metadata, suspension = ordering.start_conditions(objects.cluster, workload, spec)
    body = _submission(spec, objects, before=[], runtime={}, forward=[], waiters=[]) | {
        "rayClusterSpec": cluster_spec(objects, spec),
        # The RayJob itself stays, so that a refresh does not run it again.
        "shutdownAfterJobFinishes": True,
        "backoffLimit": spec.retries,
    }
    objects.add(manifest("ray.io/v1", "RayJob", workload.name, metadata, spec=body | suspension))
    ordering.add_gate(objects)


def _on_standing_cluster(spec: RayJob, objects: Objects, key: str) -> None:
    """Adds a RayJob that runs on a standing cluster.

    KubeRay cannot suspend such a job, so for `after` and `needs` its submitter waits instead.
    """
    workload, submitter = objects.workload, objects.workload.pods[-1]
    moves = [shlex.join(["cd", workload.working_dir])] if workload.working_dir and not workload.code else []
    forwarded = {RUN_VARIABLE: "", RUN_ID_VARIABLE: "", **submitter.env, **dict.fromkeys(submitter.spec.secret_env)}
    body = _submission(
        spec,
        objects,
        before=[*moves, *named_step("setup", spec.setup)],
        runtime={
            "working_dir": workload.working_dir if workload.code else None,
            # Ray runs pip in an empty folder, and names the one with the code in this variable.
            "pip": [with_folder(entry, "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}") for entry in spec.pip],
            # Ray's own limit is ten minutes, which PyTorch alone can take.
            "config": spec.pip and {"setup_timeout_seconds": spec.start_timeout},
        },
        forward=sorted({*forwarded, *run_tags(forwarded)}),
        waiters=ordering.waiters(objects.cluster, workload),
    )
    if workload.waits:
        ordering.allow_waiting(objects, workload.account, may_start=False)
    body["clusterSelector"] = {"ray.io/cluster": objects.cluster.object_name(key)}
    objects.add(manifest("ray.io/v1", "RayJob", workload.name, spec=body))


def _submission(
    spec: RayJob, objects: Objects, *, before: list[str], runtime: Manifest, forward: list[str], waiters: list[Manifest]
) -> Manifest:
    """Returns the RayJob's entry point and its submitter's pod.

    `forward` names the submitter's variables that the job gets.
    """
    workload, submitter = objects.workload, objects.workload.pods[-1]
    entrypoint = f"exec {shlex.join(supervised(spec, workload, before, guest=True))}"
    request = {
        "entrypoint": entrypoint,
        "entrypoint_num_gpus": spec.entrypoint_gpus or None,
        "runtime_env": {key: value for key, value in runtime.items() if value},
        "forward": forward,
    }
    version = (workload.ray_version or "") if submitter.pip else ""
    getting = get_ray(f'"${SETUP_VARIABLE}"', submitter.pip, version, version)
    interpreter = '"$(command -v python || command -v python3)"'
    argv = shell(*getting, python("submit", json.dumps(request), interpreter=interpreter))
    own = {"metadata": {"annotations": limits(spec)}, "spec": {"restartPolicy": "Never", "initContainers": waiters}}
    patch = merge(with_program("submit"), own)
    # The code has been sifted already, and Ray would drop what `exclude` brought back.
    env = auth_off(workload) | {
        "RAY_RUNTIME_ENV_IGNORE_GITIGNORE": "1",
        SETUP_VARIABLE: "\n".join(submitter.spec.setup),
    }
    template = pod_template(objects.cluster, workload, submitter, argv, env=env, patch=patch)
    # KubeRay only shows its `entrypoint`, since the submitter has a command of its own.
    return {"entrypoint": f"exec {shlex.join(user_argv(spec, before))}", "submitterPodTemplate": template}


RAY_JOB = Kind(
    name="ray-job",
    token="gpuyard:index:RayJob",
    model=RayJob,
    name_limit=47,
    ending=Ending("rayjobs.ray.io", "jsonpath={.status.jobStatus}=SUCCEEDED"),
    attached_to=_attached_to,
    pods=_pods,
    check=_check,
    page=_page,
    build=_build,
)
