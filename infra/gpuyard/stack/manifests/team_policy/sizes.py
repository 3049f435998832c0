"""How large a team's pods may be. Kueue counts a GPU job by its GPUs, so the rest must be in proportion to those."""

from gpuyard.agent.quantities import quantity
from gpuyard.base.units import GIB, MIB, Resources, cores, round_down, size
from gpuyard.stack.manifests.reviewed import RESOURCES, reviewed_pods
from gpuyard.stack.manifests.team_policy.cel import Checks, all_of
from gpuyard.stack.manifests.team_queues import CPU_QUEUE, HELPER_QUEUE, KEEPER_QUEUE
from gpuyard.stack.manifests.team_share import PODS_PER_CORE, cpu_share, gpu_share
from gpuyard.stack.model.plan import Draft, TeamPlan

_FIELDS = ("cpu", "memory", "disk")
_SMALL, _SMALL_WHEN_RAISED = Resources(100, 256 * MIB, GIB), Resources(500, 2 * GIB, GIB)
"""The keeper and the helpers. A cluster that sizes nodes by pods raises small requests."""
_FUSE = "gke-gcsfuse/"
_FUSE_SIDECAR = (1.0, 4.0 * GIB, 10.0 * GIB)
"""The most that a pod's annotations may ask for the sidecar that mounts buckets, which Kueue does not see."""


def checks(plan: Draft, team: TeamPlan) -> Checks:
    share, small = cpu_share(plan, team), _SMALL_WHEN_RAISED if plan.cluster.sizes_nodes else _SMALL
    found = {
        "A team's pod has resources only in its containers.": "variables.pods.all(pod, !has(pod.spec.resources))",
        f"This job would never start: the team's jobs without GPUs share {_words(share.size)}, and {share.pods} pods. "
        f"Ask for less, or ask the administrator to raise teams.{team.key}.cpus.": (
            f"variables.queue != '{CPU_QUEUE}' || ({_total('1.0')} <= {float(share.pods)}"
            f" && {_total('pod.cpu')} <= {share.size.cpu / 1000 + 1e-6} && {_within(_totals(), share.size, '1.0')})"
        ),
        f"The queues {KEEPER_QUEUE} and {HELPER_QUEUE} take only a Job of one pod, with at most {_words(small)}.": (
            f"!(variables.queue in ['{KEEPER_QUEUE}', '{HELPER_QUEUE}']) || (request.kind.kind == 'Job'"
            f" && {_total('1.0')} <= 1.0 && {_within(_totals(), small, '1.0')})"
        ),
        "The sidecar that mounts buckets has at most 1 CPU, 4Gi of memory and 10Gi of disk, or what a template has.": (
            f"variables.pods.all(pod, {_fuse(plan, team)})"
        ),
    }
    for queue in (each for each in plan.queues.values() if each.team is team):
        gpus, pool, other = gpu_share(plan, team, queue.pool), queue.pool, f"variables.queue != '{queue.name}'"
        if any(gpus.per_gpu.amounts):
            said = (
                f"A pod on {pool.key} may have {_words(gpus.per_gpu)} for each of its GPUs, or it leaves no room to "
                "use the node's other GPUs. Ask for less, or for more GPUs."
            )
            fits = _within([f"pod.{field}" for field in _FIELDS], gpus.per_gpu, "pod.gpus")
            found[said] = f"{other} || variables.gpuPods.all(pod, pod.gpus >= {float(pool.slots)} || {fits})"
        said = (
            f"For each GPU that a job has on {pool.key}, its pods without GPUs may have {_words(gpus.beside)} "
            "together. Ask for less, or run that work as a job without GPUs."
        )
        count = "([0.0] + variables.gpuPods.map(pod, pod.gpus * pod.count)).sum()"
        many = f"{_total('1.0')} <= {float(gpus.beside.cpu * PODS_PER_CORE // 1000)} * {count}"
        found[said] = f"{other} || ({many} && {_within(_totals(), gpus.beside, count)})"
    return found


def _total(each: str) -> str:
    """Returns a sum over all of the job's pods that have no GPU."""
    return f"([0.0] + variables.cpuPods.map(pod, {each} * pod.count)).sum()"


def _totals() -> list[str]:
    return [_total(f"pod.{field}") for field in _FIELDS]


def _within(amounts: list[str], most: Resources, times: str) -> str:
    limits = zip(amounts, (most.cpu / 1000, most.memory, most.disk), strict=True)
    return all_of(*(f"{asked} <= {limit * 1.000001:.6f} * {times}" for asked, limit in limits if limit))


def _fuse(plan: Draft, team: TeamPlan) -> str:
    written = [pair for pod in reviewed_pods(plan, team) for pair in pod.annotations.items()]
    terms = []
    for name, usual in zip(RESOURCES, _FUSE_SIDECAR, strict=True):
        most = max([usual, *(quantity(text) for key, text in written if key.startswith(_FUSE) and name in key)])
        asked = "quantity(pod.metadata.annotations[key]).asApproximateFloat()"
        terms.append(f"(!key.contains('{name}') || {asked} <= {most * 1.000001:.6f})")
    return f"pod.metadata.?annotations.orValue({{}}).all(key, !key.startsWith('{_FUSE}') || {all_of(*terms)})"


def _words(most: Resources) -> str:
    parts = [f"{cores(most.cpu - most.cpu % (1000 if most.cpu >= 4000 else 10))} CPUs"] * bool(most.cpu)
    parts += [
        f"{size(round_down(amount))} of {name}"
        for name, amount in (("memory", most.memory), ("disk", most.disk))
        if amount
    ]
    return ", ".join(parts) or "no CPUs"
