"""A Kubernetes Job of one pod."""

from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.kinds.descriptor import Kind
from gpuyard.stack.manifests.batch import add_job, run_once
from gpuyard.stack.manifests.command import preamble, time_limited, user_argv, with_entry_point
from gpuyard.stack.manifests.objects import Objects
from gpuyard.stack.manifests.pod import pod_template
from gpuyard.stack.model.plan import Draft, WorkloadPlan
from gpuyard.stack.spec.base import Count
from gpuyard.stack.spec.workloads import Run

ONE_POD = Rule("job-nodes", "A `job` is one pod.", fatal=True)


class Job(Run):
    """Runs one pod until its command ends."""

    nodes: Count = 1
    """Always 1. For several nodes, use a `torch-job`."""


def _check(spec: Job, plan: Draft, workload: WorkloadPlan) -> Iterator[Finding]:
    path = workload.path
    if spec.nodes > 1:
        edit = {(*path, "kind"): "torch-job"}
        yield ONE_POD.error((*path, "nodes"), f"a job is one pod, not {spec.nodes}", edit=edit)


def _build(spec: Job, objects: Objects) -> None:
    cluster, workload, pod = objects.cluster, objects.workload, objects.workload.pods[0]
    argv = user_argv(spec, preamble(cluster, pod)) if spec.command else []
    # Without a shell there may be no `timeout` either, and the pod's own deadline is the limit.
    shelled = isinstance(spec.command, str) or bool(spec.setup or spec.pip)
    template = pod_template(
        cluster,
        workload,
        pod,
        time_limited(argv, spec.time_limit) if shelled else argv,
        main=with_entry_point(spec),
        patch={"spec": run_once(spec, grace=spec.start_timeout if shelled else 0)},
    )
    add_job(objects, spec, template)


JOB = Kind(name="job", token="gpuyard:index:Job", model=Job, needs_command=False, check=_check, build=_build)
