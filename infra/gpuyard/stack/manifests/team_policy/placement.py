"""Where a team's pods may go: on a GPU pool only with its GPUs, and on no more nodes than they fill."""

from gpuyard.base.keys import walk
from gpuyard.stack.manifests.reviewed import ReviewedPod, reviewed_pods
from gpuyard.stack.manifests.team_policy.cel import Checks, all_of, any_of, literal, selects
from gpuyard.stack.manifests.team_queues import HELPER_QUEUE, KEEPER_QUEUE
from gpuyard.stack.model.names import KEEPER, SYSTEM_POOL
from gpuyard.stack.model.plan import Draft, PoolPlan, TeamPlan
from gpuyard.stack.resolve.shared_nodes import system_placement
from gpuyard.stack.resolve.team_pods import ANY_NODE_KEYS, HOSTNAME

_ANY_NODE_TAINTS = ("kubernetes.io/arch", "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_HARDWARE = "^$|accelerator|gpu|tpu|compute-class|machine-family|instance-type|nodepool|hostname|reservation"
"""On a cluster that makes a node for each pod, the keys that choose its hardware. The cluster adds others itself."""
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_TERMS = (
    f"(pod.spec.?affinity.?nodeAffinity.?{_REQUIRED}.?nodeSelectorTerms.orValue([])"
    f" + pod.spec.?affinity.?nodeAffinity.?{_PREFERRED}.orValue([]).map(each, each.preference))"
)


def checks(plan: Draft, team: TeamPlan) -> Checks:
    queues = [each for each in plan.queues.values() if each.team is team]
    keeper = f"system:serviceaccount:{team.namespace}:{plan.cluster.object_name(KEEPER)}"
    whole = any_of(*(f"variables.queue == '{each.name}' && pod.gpus >= {float(each.pool.slots)}" for each in queues))
    beside = f"(pod.spec.?affinity.?podAffinity.?{_REQUIRED}.orValue([])"
    beside += f" + pod.spec.?affinity.?podAffinity.?{_PREFERRED}.orValue([]).map(each, each.podAffinityTerm))"
    on_gpus = [
        f"variables.queue == '{each.name}' && {_keys(f'!(key in {literal(_barred(plan, each.pool))})')}"
        for each in queues
    ]
    return {
        "A team's pod does not choose a node by its name, or by another team's pods.": (
            "variables.pods.all(pod, pod.spec.?nodeName.orValue('') == ''"
            # The keeper keeps a job off a node whose GPU has failed.
            f" && {_TERMS}.all(term, term.?matchFields.orValue([]).all(each, each.operator == 'NotIn'"
            f" && (request.userInfo.username == '{keeper}' || {whole})))"
            f" && {beside}.all(term, !has(term.namespaces) && !has(term.namespaceSelector)))"
        ),
        "A team's pod keeps no other pod off its node: it has no hostPort, and unless it takes all of the node's GPUs, "
        "no required podAntiAffinity or topologySpreadConstraints.": (
            "variables.pods.all(pod, (pod.spec.containers + pod.spec.?initContainers.orValue([])).all(each,"
            " each.?ports.orValue([]).all(port, port.?hostPort.orValue(0) == 0))"
            f" && pod.spec.?affinity.?podAntiAffinity.?{_REQUIRED}.orValue([]).all(term,"
            f" {whole} && term.topologyKey == '{HOSTNAME}')"
            " && pod.spec.?topologySpreadConstraints.orValue([]).all(each,"
            f" {whole} || each.whenUnsatisfiable == 'ScheduleAnyway'))"
        ),
        "A team's pod with GPUs chooses neither a single node nor another pool.": (
            f"variables.gpuPods.all(pod, {any_of(*on_gpus)})"
        ),
        "A team's pod without GPUs stays off the GPU pools. Ask for a GPU, or leave out its nodeSelector, "
        "nodeAffinity and tolerations, or use those of a CPU pool.": (
            f"variables.cpuPods.all(pod, {any_of(*_cpu_homes(plan, team), *_small_homes(plan, team))})"
        ),
    }


def _barred(plan: Draft, own: PoolPlan) -> list[str]:
    """Returns the labels by which a pod could narrow its pool to one node, or to a pool that it overlaps."""
    others = () if plan.cluster.makes_nodes else (pool for pool in plan.pools.values() if pool.slots)
    keys = {key for pool in others for key in pool.node_selector}
    return sorted({HOSTNAME, *keys} - {*own.node_selector, *ANY_NODE_KEYS})


def _cpu_homes(plan: Draft, team: TeamPlan) -> list[str]:
    """Returns a condition for each way in which a pod without GPUs may be placed."""
    pools = [pool for pool in plan.pools.values() if not pool.slots and pool.key != SYSTEM_POOL]
    homes = [_home(plan, {}, []), *(_home(plan, pool.node_selector, _tolerated(pool)) for pool in pools)]
    return homes + [_as_reviewed(plan, pod) for pod in reviewed_pods(plan, team) if not pod.plan.gpus]


def _as_reviewed(plan: Draft, pod: ReviewedPod) -> str:
    tolerated = [each.get("key", "") for each in pod.spec.get("tolerations", ())]
    near = [
        value for path, value in walk(pod.spec.get("affinity", {}).get("nodeAffinity", {})) if path[-1:] == ("key",)
    ]
    return _home(plan, pod.spec.get("nodeSelector", {}), tolerated, near)


def _small_homes(plan: Draft, team: TeamPlan) -> list[str]:
    """Returns the further places of the keeper and the helpers, whose size and number are limited.

    Every node of an existing cluster may have a taint, and a disk may be in reach of GPU nodes only.
    """
    small, system = f"variables.queue in {literal([KEEPER_QUEUE, HELPER_QUEUE])}", system_placement(plan.cluster)
    own = [each.pool for each in plan.queues.values() if each.team is team]
    tolerated = [each["key"] for each in system.get("tolerations", ())]
    pools = [*own, *(pool for pool in plan.pools.values() if not pool.slots)]
    taints = [key for pool in pools for key in _tolerated(pool)]
    homes = [f"{small} && {_home(plan, system.get('nodeSelector', {}), tolerated)}"]
    if not plan.cluster.makes_nodes:
        homes.append(f"{small} && {_home(plan, {}, taints)}")
    if claims := [each.claim for each in plan.volumes.values() if each.team_namespace == team.namespace]:
        mounted = "pod.spec.?volumes.orValue([]).map(each, each.?persistentVolumeClaim.?claimName.orValue(''))"
        mounts = f"{mounted}.exists(name, name in {literal(claims)})"
        places = any_of(*(_home(plan, selector, taints) for selector in ({}, *(pool.node_selector for pool in own))))
        homes.append(f"variables.queue == '{HELPER_QUEUE}' && {mounts} && {places}")
    return homes


def _tolerated(pool: PoolPlan) -> list[str]:
    return [each.get("key", "") for each in pool.tolerations]


def _home(plan: Draft, selector: dict[str, str], tolerated: list[str], near: list[str] | None = None) -> str:
    """Returns the condition that `pod` has this nodeSelector, and chooses or tolerates nothing else of weight."""
    free = f" || !key.matches({literal(_HARDWARE)})" if plan.cluster.sizes_nodes else ""
    labels, taints = sorted({*ANY_NODE_KEYS, *selector, *(near or ())}), sorted({*_ANY_NODE_TAINTS, *tolerated})
    tolerations = "pod.spec.?tolerations.orValue([]).map(each, each.?key.orValue(''))"
    return all_of(
        selects(selector),
        _keys(f"key in {literal(labels)}{free}"),
        "true" if "" in taints else f"{tolerations}.all(key, key in {literal(taints)}{free})",
    )


def _keys(condition: str) -> str:
    """Returns the condition that holds for each `key` by which `pod` chooses its node."""
    return (
        f"pod.spec.?nodeSelector.orValue({{}}).all(key, {condition})"
        f" && {_TERMS}.all(term, term.?matchExpressions.orValue([]).map(each, each.key).all(key, {condition}))"
    )
