"""A pod of a team's template must be one that the cluster's policies let through."""

from collections.abc import Iterator

from gpuyard.base.findings import Edit, Finding, Rule
from gpuyard.base.keys import walk
from gpuyard.base.text import listing
from gpuyard.stack.model.plan import Draft, PodPlan, TeamPlan
from gpuyard.stack.resolve.pod_patch import Part, containers, entries, part, typed_patch
from gpuyard.stack.resolve.team_pods import BASELINE_CAPABILITIES, GRANTED_CAPABILITIES, HOSTNAME, network_containers
from gpuyard.stack.resolve.teams import OWN_VOLUMES

TEAM = Rule("team", "A team's template must stay within the team's GPUs, CPUs, volumes and pod limits.", fatal=True)
OUTSIDE = "or run this job outside the team"
_SWITCHES = ("privileged", "hostNetwork", "hostPID", "hostIPC", "hostPort", "priorityClassName", "nodeName")
_PATCHABLE = {"name", "image", "command", "args", "resources", "imagePullPolicy"}
"""Of the fast network's containers. The cluster could not tell the rest from a member's change."""
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def check_pod(plan: Draft, team: TeamPlan, pod: PodPlan) -> Iterator[Finding]:
    grant: Edit = {("teams", team.key, "fastNetwork"): True}
    patch = typed_patch(pod.spec)
    if pod.min_replicas < pod.replicas:
        at = (*pod.path, "minNodes")
        yield TEAM.error(at, "a team's job must have a fixed size, so it cannot autoscale", edit={at: None})
    if not pod.gpus and pod.pool.slots and pod.pool.valid:
        message = f"this pod has no GPU, so it would hold nodes of {pod.pool.key} outside the quota of {team.key}"
        yield TEAM.error(pod.at("pool"), message, "or ask for a GPU", {pod.at("pool"): None})
    lacks_grant = bool(pod.gpus and pod.pool.fast_network and not team.spec.fast_network)
    if lacks_grant:
        message = f"the fast network of {pod.pool.key} can change its node, and {team.key} is not allowed that"
        yield TEAM.error(pod.at("pool"), message, f"or use a pool without fastNetwork, {OUTSIDE}", grant)
    patched = [value for path, value in walk(patch) if path[-3:-1] == ("capabilities", "add")]
    for key, names in (("capabilities", pod.spec.capabilities), ("podPatch", patched)):
        added = set(map(str, names)) - BASELINE_CAPABILITIES
        if barred := sorted(added - GRANTED_CAPABILITIES):
            yield TEAM.error(pod.at(key), f"a team's pods may not have {listing(barred)}", f"remove that, {OUTSIDE}")
        elif added and not team.spec.fast_network and not lacks_grant:
            message = f"only a team with fastNetwork may have {listing(sorted(added), 'and')}"
            yield TEAM.error(pod.at(key), message, f"or remove that, {OUTSIDE}", grant)
    if barred := [*_reaching_the_node(pod, patch), *_holding_nodes(plan, pod, part(patch, "spec"))]:
        yield TEAM.error(pod.at("podPatch"), f"a team's pods may not have {listing(barred)}", f"remove that, {OUTSIDE}")


def _reaching_the_node(pod: PodPlan, patch: Part) -> Iterator[str]:
    spec = part(patch, "spec")
    yield from (str(path[-1]) for path, value in walk(spec) if path and path[-1] in _SWITCHES and value)
    kinds = {key for each in entries(spec, "volumes") for key, value in each.items() if value is not None}
    yield from (f"a volume of the kind {kind}" for kind in sorted(kinds - {"name", "$patch", *OWN_VOLUMES}))
    if pod.on_fast_network:
        yield from (key for key in ("shareProcessNamespace", "enableServiceLinks") if spec.get(key))
        for each in (each for each in containers(spec) if each.get("name") in network_containers(pod.pool)):
            yield from (f"other {key} in {each['name']}" for key in sorted(each.keys() - _PATCHABLE))


def _holding_nodes(plan: Draft, pod: PodPlan, spec: Part) -> Iterator[str]:
    """Yields what would let a pod hold more nodes than its GPUs stand for."""
    whole, selector = bool(pod.gpus) and pod.gpus >= pod.pool.slots, part(spec, "nodeSelector")
    apart = entries(part(spec, "affinity", "podAntiAffinity"), _REQUIRED)
    if any(not whole or each.get("topologyKey") != HOSTNAME for each in apart):
        yield "a required podAntiAffinity"
    spread = entries(spec, "topologySpreadConstraints")
    if not whole and any(each.get("whenUnsatisfiable") != "ScheduleAnyway" for each in spread):
        yield "required topologySpreadConstraints"
    if HOSTNAME in selector or HOSTNAME in (value for _, value in walk(part(spec, "affinity", "nodeAffinity"))):
        yield "a node that is chosen by name"
    if spec.get("resources"):
        yield "resources outside their containers"
    if not pod.gpus:
        tolerated = {each.get("key") for each in entries(spec, "tolerations")}
        for pool in (each for each in plan.pools.values() if each.slots):
            chosen = pool.node_selector and pool.node_selector.items() <= selector.items()
            if chosen or (plan.cluster.makes_nodes and tolerated & {None, "", pool.spec.gpu_resource}):
                yield f"a way onto {pool.key} without a GPU"
