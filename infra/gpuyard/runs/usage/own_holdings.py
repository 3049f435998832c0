"""When servers, and jobs that have no record, held GPUs, as far as their pods and jobs still show it."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from gpuyard.access.connection import LiveStack
from gpuyard.access.snapshot import Snapshot
from gpuyard.agent.api import ended_earlier, ending_of, epoch, span_of
from gpuyard.agent.record import SUBMISSION
from gpuyard.clients.kube import Kube, Object, condition, label
from gpuyard.plan.cost import share_per_hour, workload_per_hour
from gpuyard.runs.describing import whole_gpus
from gpuyard.runs.usage.holding import Holding
from gpuyard.stack.model.money import Money, total
from gpuyard.stack.model.names import FRONT_ROLE, ROLE_LABEL, WORKLOAD_LABEL
from gpuyard.stack.model.plan import Draft, PodPlan, WorkloadPlan
from gpuyard.stack.resolve.unpriced import patch_effects

_FROM_THE_JOB = "its pods have gone, so its time is the job's own, which includes any wait for nodes"


def own_holdings(plan: Draft, kube: Kube, now: int, recorded: Collection[str | None]) -> Iterator[Holding]:
    """`recorded` has the uids of the jobs whose record has their time."""
    snapshot, started = Snapshot(LiveStack(plan, kube)), defaultdict(list)
    for pod in snapshot.ours("pods"):
        if (
            pod["status"].get("startTime")
            and not label(pod, SUBMISSION)
            and label(pod, ROLE_LABEL) not in ("after", FRONT_ROLE)
        ):
            started[label(pod, WORKLOAD_LABEL)].append(pod)
    for key, current in snapshot.workloads.items():
        if not (owner := current.owner) or label(owner, SUBMISSION) or current.uid in recorded or ended_earlier(owner):
            continue
        with_gpus = [pod for pod in started[key] if _gpus(plan, pod)]
        workload = plan.workloads.get(key)
        planned = sum(pod.replicas for pod in workload.pods if pod.gpus) if workload else 0
        if workload and ending_of(owner) and len(with_gpus) < planned:
            yield from _from_job(plan, workload, owner, with_gpus)
        elif with_gpus:
            yield from _from_pods(plan, key, started[key], now)


def _from_pods(plan: Draft, key: str, pods: list[Object], now: int) -> Iterator[Holding]:
    """Yields a holding for each stretch in which the same pods were on nodes, since an autoscaler changes those."""
    roles = {each.role: each for each in plan.workloads[key].pods} if key in plan.workloads else {}
    spans = [
        (start, now if end is None else end, (label(pod, ROLE_LABEL) or "", _gpus(plan, pod)))
        for pod in pods
        for start, end in [span_of(pod)]
    ]
    for start, end in itertools.pairwise(sorted({moment for span in spans for moment in span[:2]})):
        present = Counter(shape for first, last, shape in spans if first <= start and end <= last)
        by_pool: dict[str, list[tuple[PodPlan, int]]] = defaultdict(list)
        gpus, rates = 0.0, []
        for (role, held), count in present.items():
            if (planned := roles.get(role)) and planned.gpus == held:
                by_pool[planned.pool.key].append((planned, count))
                gpus += whole_gpus(planned) * count
            else:
                rates.append(Money.of(None, f"the pods of {key}, which differ from the stack file"))
                gpus += held * count
        rates += [share_per_hour(plan.cluster, copies[0][0].pool, copies) for copies in by_pool.values()]
        if present:
            rate = total(rates).without(*patch_effects(("cluster",), plan.cluster.spec.patch))
            yield Holding(None, None, key, key, start, end, gpus, rate)


def _from_job(plan: Draft, workload: WorkloadPlan, job: Object, pods: list[Object]) -> Iterator[Holding]:
    """Yields the time of a job that has ended and lost pods with their nodes. Its start is when it left its queue."""
    status = job["status"]
    end = status.get("completionTime") or status.get("endTime") or condition(job, "Failed").get("lastTransitionTime")
    start = min((pod["status"]["startTime"] for pod in pods), default=status.get("startTime"))
    if start and end:
        gpus, rate = (
            sum(whole_gpus(pod) * pod.replicas for pod in workload.pods),
            workload_per_hour(plan, workload, shared=True),
        )
        doubt = "some of its pods have gone, and are taken to have run as long as the rest" if pods else _FROM_THE_JOB
        yield Holding(None, None, workload.key, workload.key, epoch(start), epoch(end), gpus, rate, doubt=doubt)


def _gpus(plan: Draft, pod: Object) -> int:
    """Returns the GPUs that a pod asked for, also once it has ended."""
    names = {"nvidia.com/gpu", *(pool.spec.gpu_resource for pool in plan.pools.values())}
    limits = [each.get("resources", {}).get("limits", {}) for each in pod["spec"]["containers"]]
    return sum(int(each[name]) for each in limits for name in names & each.keys())
