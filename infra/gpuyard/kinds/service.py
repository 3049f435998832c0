"""The user's own command behind a Service: a Deployment of copies, or a StatefulSet of ranks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import Field

from gpuyard.agent.api import POD_INDEX, RANK
from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.kinds.descriptor import Kind
from gpuyard.stack.manifests import Manifest, serving, supervision
from gpuyard.stack.manifests.agent import with_program
from gpuyard.stack.manifests.code import named_code_map
from gpuyard.stack.manifests.command import preamble, user_argv, with_entry_point
from gpuyard.stack.manifests.front import add_front
from gpuyard.stack.manifests.guard import add_guard
from gpuyard.stack.manifests.merge import merge
from gpuyard.stack.manifests.objects import Objects
from gpuyard.stack.manifests.pod import pod_template
from gpuyard.stack.manifests.ranks import add_ranks
from gpuyard.stack.manifests.service import add_copies, add_group, add_service
from gpuyard.stack.manifests.submitted_server import add_server_job, restarting
from gpuyard.stack.model.kind import Page
from gpuyard.stack.model.names import RANKS_ROLE
from gpuyard.stack.model.plan import Draft, PodPlan, WorkloadPlan
from gpuyard.stack.resolve.pods import PodResolver, inherit, kept_free
from gpuyard.stack.rules.services import ONLY_TEMPLATES, loopback_only
from gpuyard.stack.spec.base import Count, Duration, matching
from gpuyard.stack.spec.templates import Submittable
from gpuyard.stack.spec.workloads import Program, Run, Service

SPANNING = Rule("service-nodes", "A service with `nodes` is one server: it needs a `command`, and takes no `replicas`.")


class Server(Submittable, Program, Service):
    """A command that serves a port until the stack is destroyed, such as vLLM or TensorBoard."""

    port: Annotated[Count, Field(le=65535)]
    """The port that the command listens on. It must listen on every address (0.0.0.0), not only on localhost."""
    ready: Annotated[str, matching(r"/[!-~]*", "an HTTP path, such as /health")] | None = None
    """An HTTP path that answers with success once it can serve. Default: it is ready once the port is open."""
    replicas: Count = 1
    """The number of independent copies, which share one address."""
    nodes: Count = 1
    """The number of pods that make up one server, for a model that does not fit a node. The command runs in each, with
    the rank variables of a `torch-job`. Only rank 0 takes requests."""
    start_timeout: Duration = Field(default=1800, json_schema_extra={"default": "30m"})
    """If its command has run this long and is not ready, `doctor` calls it broken and `gpuyard run` gives up. One with
    GPUs that has kept crashing for this long is stopped."""
    grace_period: Duration = Field(default=120, json_schema_extra={"default": "2m"})
    """How long the requests in flight have to finish when a pod is replaced."""

    @property
    def has_ranks(self) -> bool:
        return self.nodes > 1


def _pods(spec: Server, resolver: PodResolver, path: KeyPath) -> list[PodPlan]:
    count, sidecars = spec.nodes if spec.has_ranks else spec.replicas, kept_free(spec)
    return [resolver.resolve("main", inherit(spec), path, fills_node=False, replicas=count, sidecars=sidecars)]


def _with_code_map(workload: WorkloadPlan, *_: object) -> WorkloadPlan:
    """Gives each version of small code a ConfigMap of its own, since an edit runs two versions at once."""
    code = None if workload.spec.is_manual else workload.code
    return (
        replace(workload, code_map=named_code_map(workload.name, code.digest)) if code and not code.large else workload
    )


def _check(spec: Server, plan: Draft, workload: WorkloadPlan) -> Iterator[Finding]:
    yield from loopback_only(workload.path, spec)
    if spec.is_manual and spec.replicas > 1:
        at = (*workload.path, "replicas")
        yield ONLY_TEMPLATES.error(at, "a run of a template is one server", "and submit it again for more", {at: None})
    elif spec.has_ranks and spec.replicas > 1:
        at = (*workload.path, "replicas")
        message = f"nodes makes one server of {spec.nodes} pods, and that cannot have copies"
        yield SPANNING.error(at, message, "and add a second service with extends, or else remove nodes", {at: None})
    if spec.has_ranks and not spec.has_command:
        message = "the ranks are started and restarted together, which the image's own entry point does not allow"
        yield SPANNING.error((*workload.path, "command"), message, "add the command")


def _build(spec: Server, objects: Objects) -> None:
    if run := spec.as_run:
        _build_run(spec, run, objects)
        return
    serving.add_code(objects)
    if spec.has_ranks:
        _build_ranks(spec, objects)
    else:
        _build_copies(spec, objects)
    if objects.workload.pods[0].gpus:
        add_guard(objects, spec.start_timeout)
    add_front(objects, spec, spec.port)


def _build_copies(spec: Server, objects: Objects) -> None:
    cluster, workload, pod = objects.cluster, objects.workload, objects.workload.pods[0]
    before = preamble(cluster, pod)
    main: Manifest = {"readinessProbe": serving.probe(spec.port, spec.ready), **with_entry_point(spec)}
    argv = user_argv(spec, before) if spec.command else []
    has_shell = supervision.can_supervise(cluster, spec, pod, before)
    patch = serving.leaves_gently(workload, spec.port, spec.grace_period, has_shell)
    env = {serving.PORT_VARIABLE: str(spec.port)}
    add_copies(objects, pod_template(cluster, workload, pod, argv, env=env, main=main, patch=patch), spec.port)


def _build_ranks(spec: Server, objects: Objects) -> None:
    cluster, workload, pod = objects.cluster, objects.workload, objects.workload.pods[0]
    ranks = add_ranks(objects, f"metadata.labels['{POD_INDEX}']", RANKS_ROLE)
    group = {"nodes": spec.nodes, "hosts": ranks.hosts, "serves": True, "grace": spec.grace_period, "gpus": pod.gpus}
    argv = supervision.supervised(spec, workload, preamble(cluster, pod), **group)
    main = {"readinessProbe": serving.probe_of_ranks(ranks.hosts.format(0), spec.port, spec.ready)}
    env = {**ranks.env, serving.PORT_VARIABLE: str(spec.port), **serving.OWN_ADDRESS}
    patch = merge(with_program(supervision.PROGRAM), ranks.patch)
    patch = merge(patch, {"spec": {"terminationGracePeriodSeconds": spec.grace_period}})
    template = pod_template(cluster, workload, pod, argv, env=env, main=main, patch=patch)
    add_group(objects, template, spec.port, ranks.service)


def _build_run(spec: Server, run: Run, objects: Objects) -> None:
    cluster, workload, pod = objects.cluster, objects.workload, objects.workload.pods[0]
    before, env = preamble(cluster, pod), {serving.PORT_VARIABLE: str(spec.port)}
    main: Manifest = {"readinessProbe": serving.probe(spec.port, spec.ready), **with_entry_point(spec)}
    supervised = partial(supervision.supervised, restarting(run), workload, before, serves=True, gpus=pod.gpus)
    if spec.has_ranks:
        ranks = add_ranks(objects, f"metadata.annotations['{RANK}']", RANKS_ROLE)
        add_server_job(
            objects,
            run,
            supervised(nodes=spec.nodes, hosts=ranks.hosts, patience=spec.start_timeout + 120),
            env={**ranks.env, **env, **serving.OWN_ADDRESS},
            main={"readinessProbe": serving.probe_of_ranks(ranks.hosts.format(0), spec.port, spec.ready)},
            patch=ranks.patch,
            completionMode="Indexed",
            completions=spec.nodes,
            parallelism=spec.nodes,
        )
    elif supervision.can_supervise(cluster, spec, pod, before):
        add_server_job(objects, run, supervised(), env=env, main=main)
    else:
        argv = user_argv(spec, before) if spec.command else []
        add_server_job(objects, run, argv, is_supervised=False, env=env, main=main)
    add_service(objects, "", "main", spec.port, {RANK: "0"} if spec.has_ranks else None)


SERVICE = Kind(
    name="service",
    token="gpuyard:index:Service",
    model=Server,
    pods=_pods,
    port=lambda spec: None if spec.is_manual else spec.port,
    complete=_with_code_map,
    check=_check,
    page=lambda spec, workload: Page(workload.key, spec.port),
    build=_build,
)
