"""The admission policies of a team's namespace: what the API server refuses to a member, whatever the client."""

from gpuyard.agent.record import PART
from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.manifests.queues import KUEUE
from gpuyard.stack.manifests.team import SECURITY_LABEL
from gpuyard.stack.manifests.team_policy import fast_network, jobs
from gpuyard.stack.manifests.team_policy.cel import Checks, literal, on, policy
from gpuyard.stack.model.names import KEEPER, PUBLICATION, PUBLISHED_LABEL
from gpuyard.stack.model.plan import Draft, TeamPlan

_OTHERS = [
    on("", "configmaps secrets services", "CREATE UPDATE DELETE"),
    on("batch", "jobs", "CREATE UPDATE DELETE"),
    on("ray.io", "rayjobs", "CREATE UPDATE DELETE"),
]
_VARIABLES = {
    "name": "(oldObject == null ? object : oldObject).metadata.?name.orValue('')",
    "kind": "request.kind.kind",
    "labels": "object == null ? {} : object.metadata.?labels.orValue({})",
}


def policies(plan: Draft, team: TeamPlan) -> list[Manifest]:
    """Returns each policy and its binding, and last the level of Pod Security, which may rely on them."""
    own = fast_network.pod_policy(plan, team)
    level = {
        "labels": {SECURITY_LABEL: "privileged" if own else "baseline"},
        "annotations": {"pulumi.com/patchForce": "true"},
    }
    return [
        *jobs.job_policy(plan, team),
        *policy(team, "others", _OTHERS, _other_checks(plan), _VARIABLES),
        *fast_network.exec_policy(plan, team),
        *own,
        manifest("v1", "NamespacePatch", team.namespace, level),
    ]


def _other_checks(plan: Draft) -> Checks:
    secrets, keeper = [plan.cluster.secrets_name, *plan.pull_secrets()], plan.cluster.object_name(KEEPER)

    def unchanged(field: str) -> str:
        return f"object.metadata.?{field} == oldObject.metadata.?{field}"

    return {
        "Only pulumi up changes what the stack has published, or uses its names and its label.": (
            f"!('{PUBLISHED_LABEL}' in variables.labels)"
            f" && !(variables.kind == 'ConfigMap' && (variables.name == '{plan.cluster.object_name(PUBLICATION)}'"
            f" || (object != null && variables.name.startsWith('{PUBLICATION}'))"
            " || variables.name == 'kube-root-ca.crt'))"
            f" && !(variables.kind == 'Secret' && variables.name in {literal(secrets)})"
        ),
        "A team's object has no finalizers, which would keep it from being deleted.": (
            "object == null || object.metadata.?finalizers.orValue([]).all(each,"
            " oldObject != null && each in oldObject.metadata.?finalizers.orValue([]))"
        ),
        "A run's record is not immutable, since the keeper and gpuyard stop write to it.": (
            f"variables.kind != 'ConfigMap' || !('{PART}' in variables.labels) || !object.?immutable.orValue(false)"
            f" || variables.labels['{PART}'] != 'record'"
        ),
        "A team's Service has no address outside the cluster.": (
            "object == null || variables.kind != 'Service' || object.spec.?externalIPs.orValue([]).size() == 0"
        ),
        "A team's Secret is not a service account's token, which would outlast its maker's membership.": (
            "object == null || variables.kind != 'Secret' || object.type != 'kubernetes.io/service-account-token'"
        ),
        "A team's job goes with its pods: delete it with --cascade=background or foreground (propagationPolicy).": (
            "object != null || !(variables.kind in ['Job', 'RayJob'])"
            # With no policy, Kubernetes keeps a Job's pods.
            " || (has(request.options.propagationPolicy) ? request.options.propagationPolicy != 'Orphan'"
            " : !request.options.?orphanDependents.orValue(variables.kind == 'Job'))"
        ),
        f"Of the Job {keeper}, only gpuyard's annotations can change.": (
            "request.operation != 'UPDATE' || !(variables.kind in ['Job', 'RayJob'])"
            f" || (object.spec == oldObject.spec && {unchanged('labels')} && {unchanged('ownerReferences')}"
            f" && object.metadata.?annotations.orValue({{}}).all(key, !key.startsWith('{KUEUE}/')))"
        ),
    }
