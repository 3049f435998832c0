"""Waits until the real scheduler has placed every pod of a plan, or says why it will not."""

import sys
import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

from gpuyard.base.errors import GpuyardError
from gpuyard.clients.kube import Kube, Object, condition, label, name_of
from gpuyard.sandbox.session import Sandbox
from gpuyard.sandbox.stockout import Stockout
from gpuyard.stack.model.names import FRONT_ROLE, ROLE_LABEL, WORKLOAD_LABEL
from gpuyard.stack.model.plan import Plan, WorkloadPlan
from gpuyard.stack.resolve.provisions import templates_of
from gpuyard.stack.resolve.teams import team_view

_REFUSED_SECONDS = 10
_SILENT_SECONDS = 60
_STARTING_SECONDS = 300
"""How long nodes that are still coming may take. Hundreds of them on a busy machine take minutes."""


@dataclass(frozen=True)
class Placement:
    workload: str
    role: str
    pod: str
    node: str
    machine: str | None


def place_all(
    plan: Plan, sandbox: Sandbox, placed: list[Placement], stockout: Stockout, template: str | None = None
) -> None:
    """Fills `placed`. A job that is whole is made to succeed if another waits, for its result or for its GPUs.

    A workspace that can give its GPUs back is put to sleep. `template` is what the plan's one run was submitted from.
    """
    cluster, namespace = sandbox.cluster, plan.cluster.namespace
    signs, since = None, time.monotonic()
    while True:
        if cluster.failure:
            raise cluster.failure
        pods = [pod for pod in cluster.kube.list("pods", namespace) if label(pod, WORKLOAD_LABEL)]
        entries = stockout.step(plan, cluster.kube, partial(_gpuyard, plan, sandbox, "stop"), template)
        wanted = Counter({(each.key, pod.role): pod.min_replicas for each in entries for pod in each.pods})
        pods = [pod for pod in pods if not stockout.is_leaving(plan, pod)]
        _record(cluster.kube, pods, placed)
        missing = wanted - Counter((each.workload, each.role) for each in placed)
        if not missing:
            return stockout.note_placed(plan, entries, template)
        unplaced = {key for key, _ in missing}
        for workload in entries:
            if workload.ends and workload.key not in unplaced and workload.key not in cluster.kubelet.endings:
                sandbox.finish(plan, workload.key)
            elif not workload.ends and not workload.always_runs and workload.key not in unplaced:
                deployment = {"metadata": {"name": workload.name, "namespace": namespace}}
                cluster.kube.patch("deployments", deployment, {"spec": {"replicas": 0}}, "scale")
        on = [each.entry for each in entries]
        now = (len(placed), len(sandbox.events), on, [(name_of(pod), pod["status"]["phase"]) for pod in pods])
        if now != signs:
            signs, since = now, time.monotonic()
        refused = [pod for pod in pods if condition(pod, "PodScheduled").get("reason") == "Unschedulable"]
        waited = time.monotonic() - since
        coming = cluster.autoscaler.is_starting_nodes and waited < _STARTING_SECONDS
        if waited > (_REFUSED_SECONDS if refused else _SILENT_SECONDS) and not coming:
            raise GpuyardError(_refusals(refused) if refused else _silence(cluster.kube, namespace, missing))
        time.sleep(0.25)


def place_templates(plan: Plan, sandbox: Sandbox, placed: list[Placement], stockout: Stockout) -> None:
    """Submits each template once, as a user would, and stops the run when all of its pods are placed."""
    views = (team_view(plan, team) for team in (None, *plan.teams))
    templates = [(view, each) for view in views for each in templates_of(view).values() if each.spec.is_manual]
    for job in (each for each in plan.workloads.values() if templates and each.ends and not each.spec.is_manual):
        if not stockout.waits(job.key):
            sandbox.finish(plan, job.key)
    for view, template in templates:
        if stockout.holds_back(view, template):
            continue
        options = ["--team", view.cluster.team] if view.cluster.team else []
        options += ["--set", "code=null"] if template.code and template.code.problem else []
        options += ["--set", "after=null"] if template.after.keys() - template.endings.keys() else []
        name = _gpuyard(plan, sandbox, "submit", template.key, *options)
        run = template.with_entries(partial(_as_run, name))
        place_all(replace(view, workloads={name: run}), sandbox, placed, stockout, template.key)
        if not stockout.waits(name):
            _gpuyard(plan, sandbox, "stop", name)


def _as_run(name: str, template: WorkloadPlan) -> WorkloadPlan:
    return replace(template, key=name, name=name, spec=template.spec.model_copy(update={"start": "auto"}))


def _gpuyard(plan: Plan, sandbox: Sandbox, command: str, *args: str) -> str:
    argv = [sys.executable, "-m", "gpuyard", command, "-s", plan.config.stack, "--yes", *args]
    if (done := sandbox.run(argv, capture_output=True)).returncode:
        raise GpuyardError(f"gpuyard {command} {args[0]} failed:\n{done.stderr}")
    return done.stdout.strip()


def _record(kube: Kube, pods: list[Object], placed: list[Placement]) -> None:
    known = {each.pod for each in placed}
    new = [pod for pod in pods if pod["spec"].get("nodeName") and name_of(pod) not in known]
    nodes = kube.list("nodes") if new else []
    machines = {name_of(node): label(node, "node.kubernetes.io/instance-type") for node in nodes}
    for pod in new:
        workload, role, node = label(pod, WORKLOAD_LABEL) or "", label(pod, ROLE_LABEL) or "", pod["spec"]["nodeName"]
        if role not in ("after", FRONT_ROLE):
            placed.append(Placement(workload, role, name_of(pod), node, machines.get(node)))


def _refusals(pods: list[Object]) -> str:
    by_group = {(label(pod, WORKLOAD_LABEL), label(pod, ROLE_LABEL)): pod for pod in pods}
    return "\n".join(
        f"{workload} ({role}) cannot be placed. The scheduler says: {condition(pod, 'PodScheduled')['message']}"
        for (workload, role), pod in by_group.items()
    )


def _silence(kube: Kube, namespace: str, missing: Counter[tuple[str, str]]) -> str:
    warnings = {each["message"] for each in kube.list("events", namespace) if each["type"] == "Warning"}
    warnings |= {condition(each, "QuotaReserved").get("message", "") for each in kube.list("workloads", namespace)}
    lacking = ", ".join(f"{count} {role} of {workload}" for (workload, role), count in missing.items())
    return "\n".join([f"These pods never appeared: {lacking}.", *sorted(filter(None, warnings))])
