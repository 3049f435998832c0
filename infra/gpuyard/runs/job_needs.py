"""What a job needs of its stack, read from the job itself. A record's word for that is anyone's to write."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from kubernetes.utils import parse_quantity

from gpuyard.base.keys import walk
from gpuyard.clients.kube import Object, label
from gpuyard.plan.guards.cuts import Demand
from gpuyard.stack.manifests.queues import KUEUE, QUEUE_LABEL, priority_class
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.resolve.provisions import used_by


def demand_of(job: Object) -> Demand:
    """Returns what must be free at once for a Job or a RayJob to start."""
    amounts = Counter[str]()
    for count, pod in _pod_sets(job):
        amounts["pods"] += count * 1000
        for container in pod["containers"]:
            resources = container.get("resources") or {}
            for name, amount in ((resources.get("limits") or {}) | (resources.get("requests") or {})).items():
                amounts[name] += int(count * 1000 * parse_quantity(amount))
    selectors = [dict(pod.get("nodeSelector") or {}) for _, pod in _pod_sets(job)]
    return Demand(label(job, QUEUE_LABEL), {name: each / 1000 for name, each in amounts.items()}, selectors)


def borne_out(plan: Draft, template: str | None, jobs: Iterable[Object], things: Iterable[str]) -> list[str]:
    """Returns those of the things that these jobs, or their template, really use. `plan` is their namespace's."""
    workload = plan.workloads.get(template or "")
    by_template = set(used_by(plan, workload)) if workload else set()
    shown = {thing for job in jobs for thing in _shown_by(plan, job, is_run=bool(workload))}

    def holds(thing: str) -> bool:
        sort, name, *_ = *thing.split(" "), ""
        if sort in ("read", "write", "code"):  # these name their template, whose account has them
            return name == template
        return thing in by_template or f"{sort} {name}" in shown

    return list(filter(holds, things))


def _shown_by(plan: Draft, job: Object, is_run: bool) -> Iterator[str]:
    """Yields the sort and the name of each thing that a run can be given with `--set`, and that this job has."""
    demand, priority = demand_of(job), label(job, f"{KUEUE}/priority-class") or ""
    named = [(path[-2:], value) for path, value in walk(job["spec"]) if isinstance(value, str)]
    claims = [value for path, value in named if path == ("persistentVolumeClaim", "claimName")]
    yield from (f"secret {value}" for path, value in named if path == ("secretKeyRef", "key"))
    # A claim that stands in for another has that one's name, and more.
    yield from (
        f"volume {key}" for key, each in plan.volumes.items() if any(it.startswith(each.claim) for it in claims)
    )
    yield from (f"queue {key}" for key, each in plan.queues.items() if each.name == demand.queue)
    yield from (
        f"pool {key}" for key, each in plan.pools.items() if demand.is_on(each) and (each.node_selector or is_run)
    )
    if priority.startswith(opening := priority_class(plan.cluster, 0).removesuffix("0")):
        yield f"priority {priority.removeprefix(opening).replace('minus', '')}"


def _pod_sets(job: Object) -> list[tuple[int, Any]]:
    spec = job["spec"]
    if "template" in spec:
        at_once = spec.get("parallelism", 1)
        return [(min(at_once, spec.get("completions") or at_once), spec["template"]["spec"])]
    if not (cluster := spec.get("rayClusterSpec")):
        return []
    groups = [cluster["headGroupSpec"], *(cluster.get("workerGroupSpecs") or ())]
    return [(each.get("replicas", 1) * each.get("numOfHosts", 1), each["template"]["spec"]) for each in groups]
