"""What a team's members may do in its namespace, and the limits that the cluster holds them to."""

from collections import Counter

from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.manifests.access import READ, account, granted, person, rule
from gpuyard.stack.manifests.keeper import run_rules
from gpuyard.stack.manifests.queues import KUEUE
from gpuyard.stack.manifests.team_queues import gpu_resources
from gpuyard.stack.model.names import KEEPER, TEAM_LABEL
from gpuyard.stack.model.plan import Draft, TeamPlan

SECURITY_LABEL = "pod-security.kubernetes.io/enforce"
MOST_OBJECTS = {"configmaps": 20_000, "count/jobs.batch": 5000, "secrets": 5000, "services": 3000}
"""Room for 2,000 records with their logs, and for a day's finished runs. They all share the cluster's database."""
_NAME = "gpuyard-team"


def namespace_labels(team: TeamPlan) -> dict[str, str]:
    """Returns the labels of a team's namespace. The second has Kubernetes refuse any pod that could reach its node."""
    return {TEAM_LABEL: team.key, SECURITY_LABEL: "baseline"}


def has_ray(plan: Draft, team: TeamPlan) -> bool:
    return any(each.ray_version for each in plan.workloads.values() if team.key in each.teams)


def member_access(plan: Draft, team: TeamPlan) -> list[Manifest]:
    """Returns the members' roles and bindings. They cannot make a pod, a claim or an account, nor edit a job."""
    keeper, members = plan.cluster.object_name(KEEPER), [person(each) for each in team.spec.members]
    rules = [
        *run_rules(has_ray(plan, team)),
        rule("batch", "jobs", "patch", [keeper]),
        rule("", "pods/exec pods/portforward", "get create"),
        rule("", "events persistentvolumeclaims resourcequotas serviceaccounts services", READ),
        rule("", "secrets", "get create delete"),
        rule("ray.io", "rayclusters rayjobs", READ),
        rule(KUEUE, "workloads localqueues", READ),
        rule("autoscaling.x-k8s.io", "provisioningrequests", READ),
    ]
    # `connect` finds a member's team among the namespaces, and `status`, `doctor` and the keeper read the nodes.
    with_keeper = [*members, account(keeper, team.namespace)]
    found = granted(team.namespace, None, [rule("", "namespaces nodes", "get list")], with_keeper)
    found += granted(_NAME, team.namespace, rules, members)
    awaited = {
        key: end for each in plan.workloads.values() if team.key in each.teams for key, end in each.endings.items()
    }
    if awaited:
        jobs = [
            rule(end.resource.partition(".")[2], end.resource.partition(".")[0], "get", [plan.cluster.object_name(key)])
            for key, end in awaited.items()
        ]
        found += granted(f"{team.namespace}-after", plan.cluster.namespace, jobs, with_keeper)
    return found


def resource_quota(plan: Draft, team: TeamPlan) -> Manifest:
    """Returns a ceiling behind Kueue's quota, which also keeps the team from opening anything to the outside."""
    most = Counter(dict.fromkeys(gpu_resources(plan), 0))
    for queue in plan.queues.values():
        usable = queue.team is team or (queue.team and team.spec.borrow and queue.pool.key in team.spec.gpus)
        most[queue.pool.spec.gpu_resource] += queue.gpus if usable else 0
    hard = {f"requests.{name}": str(count) for name, count in most.items()}
    hard |= dict.fromkeys(("services.loadbalancers", "services.nodeports", "count/ingresses.networking.k8s.io"), "0")
    # In the form that the API server stores, so that a refresh finds no difference.
    hard |= {name: f"{count // 1000}k" for name, count in MOST_OBJECTS.items()}
    return manifest("v1", "ResourceQuota", _NAME, {"namespace": team.namespace}, spec={"hard": hard})
