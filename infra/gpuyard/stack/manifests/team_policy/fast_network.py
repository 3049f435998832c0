"""What `fastNetwork: true` lets a team's pods have of their node: exactly what its templates have."""

from dataclasses import dataclass

from gpuyard.stack.manifests import Manifest
from gpuyard.stack.manifests.reviewed import ReviewedPod, reviewed_pods
from gpuyard.stack.manifests.team_policy import baseline
from gpuyard.stack.manifests.team_policy.cel import GROUPS, all_of, amount, any_of, literal, on, policy, selects
from gpuyard.stack.model.plan import Draft, TeamPlan
from gpuyard.stack.resolve.team_pods import BASELINE_CAPABILITIES, network_containers

_ATTACHES = ("devices.gke.io/", "networking.gke.io/interfaces")
"""How the annotations begin for which the node hands a pod its devices and networks."""
_ATTACHED = (
    f"pod.metadata.?annotations.orValue({{}}).filter(key, {literal([*_ATTACHES])}.exists(it, key.startsWith(it)))"
)
NO_DEVICES = f"{_ATTACHED}.size() == 0"
_HOST_VOLUMES = "pod.spec.?volumes.orValue([]).filter(each, has(each.hostPath))"
_FREE = ("resources", "imagePullPolicy", "terminationMessagePolicy")
"""The fields of a pinned container that do not decide what it does."""
_LISTS = {
    # KubeRay and an Indexed Job give these to every init container, and Kubernetes mounts the account's token.
    "env": "!(it.name in ['FQ_RAY_IP', 'RAY_IP', 'JOB_COMPLETION_INDEX'])",
    "volumeMounts": "it.mountPath != '/var/run/secrets/kubernetes.io/serviceaccount' || it.name in HOST",
}


@dataclass(frozen=True)
class Grant:
    """What one template's pod has of its node."""

    pod: ReviewedPod
    pinned: list[Manifest]
    """The fast network's own containers."""

    @property
    def host_paths(self) -> dict[str, str]:
        return {each["name"]: each["hostPath"]["path"] for each in self.pod.spec["volumes"] if "hostPath" in each}


def grants(plan: Draft, team: TeamPlan) -> list[Grant]:
    fast = [pod for pod in reviewed_pods(plan, team) if pod.plan.on_fast_network and team.spec.fast_network]
    return [
        Grant(pod, [each for each in pod.containers if each["name"] in network_containers(pod.plan.pool)])
        for pod in fast
    ]


def pod_policy(plan: Draft, team: TeamPlan) -> list[Manifest]:
    """Returns the policy that takes Pod Security's place, if the templates need more than its `baseline`.

    It holds for pods, whoever makes them, and for jobs, so that a member hears of a refusal at once.
    """
    granted = grants(plan, team)
    pinned = sorted({each["name"] for grant in granted for each in grant.pinned})
    others = (each for pod in reviewed_pods(plan, team) for each in pod.containers if each["name"] not in pinned)
    added = {name for each in others for name in each.get("securityContext", {}).get("capabilities", {}).get("add", ())}
    if not team.spec.fast_network or not (granted or added - BASELINE_CAPABILITIES):
        return []
    plain = (
        f"{_HOST_VOLUMES}.size() == 0 && {NO_DEVICES} && pod.containers.all(each, !(each.name in {literal(pinned)}))"
    )
    checks = baseline.checks(added - BASELINE_CAPABILITIES, pinned)
    said = (
        "A team's pod has of its node only what the fast network of one of the team's templates has, unchanged: "
        "its containers, mounts and annotations, with all of the node's GPUs and no shared process namespace."
    )
    checks[said] = any_of(plain, *(_as_granted(each, pinned) for each in granted))
    lists = (f"group[0].spec.?{name}.orValue([])" for name in ("initContainers", "containers", "ephemeralContainers"))
    described = "{'spec': dyn(group[0].spec), 'metadata': dyn(group[0].?metadata.orValue({}))"
    variables = {
        "groups": GROUPS,
        "pods": f"variables.groups.map(group, {described}, 'containers': dyn({' + '.join(lists)})}})",
    }
    rules = [on("", "pods", "CREATE"), on("", "pods/ephemeralcontainers", "UPDATE")]
    rules += [on("batch", "jobs", "CREATE"), on("ray.io", "rayjobs", "CREATE")]
    every = {said: f"variables.pods.all(pod, {text})" for said, text in checks.items()}
    return policy(team, "pods", rules, every, variables, only_members=False)


def exec_policy(plan: Draft, team: TeamPlan) -> list[Manifest]:
    """Returns the policy that closes the fast network's containers. Every team has it, since a pod outlasts a grant."""
    names = {name for pool in plan.pools.values() for name in network_containers(pool)}
    closed = f"!(object.?container.orValue('') in {literal(sorted(names))})"
    checks = {"The containers of the fast network take no exec and no attach. Use the container main.": closed}
    return (
        policy(team, "exec", [on("", "pods/exec pods/attach", "CONNECT")], checks, only_members=False) if names else []
    )


def _as_granted(grant: Grant, pinned: list[str]) -> str:
    pod, paths = grant.pod, grant.host_paths
    host, own = literal(sorted(paths)), [each["name"] for each in grant.pinned]
    others = (each for each in pod.containers if each["name"] not in own)
    mounts = [mount for each in others for mount in each.get("volumeMounts", ()) if mount["name"] in paths]
    attached = {key: text for key, text in pod.annotations.items() if key.startswith(_ATTACHES)}
    first = "pod.spec.?initContainers.orValue([])"
    return all_of(
        selects(pod.plan.pool.node_selector),
        f"{amount(pod.plan.pool.spec.gpu_resource)} >= {float(pod.plan.pool.slots)}",
        # Through these another container would reach the sidecar's files, or add to its variables.
        "!pod.spec.?shareProcessNamespace.orValue(false) && !pod.spec.?enableServiceLinks.orValue(true)",
        f"pod.containers.all(each, !(each.?targetContainerName.orValue('') in {literal(pinned)}))",
        # All of them, since a volume of the member's own under such a name would be mounted in the sidecar.
        f"{_HOST_VOLUMES}.size() == {len(paths)}",
        f"{_HOST_VOLUMES}.all(each, {literal(paths)}[?each.name].orValue('') == each.hostPath.path"
        " && each.hostPath.?type.orValue('') == '')",
        f"{_ATTACHED}.all(key, {literal(attached)}[?key].orValue('') == pod.metadata.annotations[key])",
        f"pod.containers.filter(each, each.name in {literal(pinned)}).size() == {len(own)}",
        *(f"{first}.exists(each, {_same(each, host)})" for each in grant.pinned),
        f"pod.containers.all(each, each.name in {literal(own)} || each.?volumeMounts.orValue([]).all(it,"
        f" !(it.name in {host}) || it in {literal(mounts)}))",
    )


def _same(container: Manifest, host: str) -> str:
    """Returns the condition that `each` is this container. `host` lists the volumes of the node."""
    fixed = {"terminationMessagePath": "/dev/termination-log"} | container
    terms = [f"each.all(key, key in {literal(sorted({*fixed, *_FREE, *_LISTS}))})"]
    report = literal(fixed.pop("terminationMessagePath"))
    terms.append(f"each.?terminationMessagePath.orValue({report}) == {report}")
    for field, counts in _LISTS.items():
        wanted = literal(fixed.pop(field, []))
        terms.append(f"dyn(each.?{field}.orValue([]).filter(it, {counts.replace('HOST', host)})) == dyn({wanted})")
    terms += [f"has(each.{key}) && each.{key} == {literal(value)}" for key, value in fixed.items() if key not in _FREE]
    return all_of(*terms)
