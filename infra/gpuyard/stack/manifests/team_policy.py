"""The admission policies of a team's namespace: what the API server refuses to a member, whatever the client."""

import json

from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.manifests.queues import KUEUE, NAMESPACE_LABEL, QUEUE_LABEL
from gpuyard.stack.model.names import KEEPER, PUBLICATION
from gpuyard.stack.model.plan import Draft, TeamPlan
from gpuyard.stack.resolve.teams import OWN_VOLUMES

_API = "admissionregistration.k8s.io/v1"
_IS_MEMBER = "!authorizer.group('').resource('pods').namespace(request.namespace).check('delete').allowed()"
"""Administrators and controllers may delete pods. Members and the accounts of their pods may not."""
_PODS = """request.kind.kind == 'Job' ? [object.spec.template.spec] :
  [object.spec.rayClusterSpec.headGroupSpec.template.spec]
  + object.spec.rayClusterSpec.?workerGroupSpecs.orValue([]).map(group, group.template.spec)
  + (has(object.spec.submitterPodTemplate) ? [object.spec.submitterPodTemplate.spec] : [])"""
_GPU_PODS = """variables.pods.filter(pod, (pod.containers + pod.?initContainers.orValue([])).exists(each,
  each.?resources.?limits.orValue({}).exists(name, name.contains('/'))
  || each.?resources.?requests.orValue({}).exists(name, name.contains('/'))))"""


def policies(plan: Draft, team: TeamPlan) -> list[Manifest]:
    """Returns each policy, followed by its binding."""
    keeper, publication = plan.cluster.object_name(KEEPER), plan.cluster.object_name(PUBLICATION)
    jobs = [_on("batch", "jobs", "CREATE"), _on("ray.io", "rayjobs", "CREATE")]
    jobs.append(_on("batch", "jobs", "UPDATE") | {"resourceNames": [keeper]})
    variables = {
        "pods": _PODS,
        "gpuPods": _GPU_PODS,
        "labels": "object.metadata.?labels.orValue({})",
        "queue": f"variables.labels[?'{QUEUE_LABEL}'].orValue('')",
    }
    others = {
        "Only pulumi up changes what the stack has published.": (
            "request.kind.kind != 'ConfigMap'"
            f" || (oldObject == null ? object : oldObject).metadata.name != '{publication}'"
        ),
        "A team's Service has no address outside the cluster.": (
            "request.kind.kind != 'Service' || object.spec.?externalIPs.orValue([]).size() == 0"
        ),
    }
    other_kinds = [_on("", "configmaps", "CREATE", "UPDATE", "DELETE"), _on("", "services", "CREATE")]
    return [
        *_policy(team, "jobs", jobs, _job_checks(plan, team, keeper), variables),
        *_policy(team, "others", other_kinds, others, {}),
    ]


def _job_checks(plan: Draft, team: TeamPlan, keeper: str) -> dict[str, str]:
    """Returns each message, with the condition under which it is not given."""
    selectors = {each.name: each.pool.node_selector for each in plan.queues.values() if each.team is team}
    queues = " or ".join(selectors) or "(the team has no GPUs)"
    no_gpus = "variables.gpuPods.size() == 0"
    on_its_pool = [
        f"(variables.queue == '{name}' && variables.gpuPods.all(pod, {_selects(selector)}))"
        for name, selector in selectors.items()
    ]
    chosen = json.dumps([QUEUE_LABEL, f"{KUEUE}/priority-class"])
    own_volumes = " || ".join(f"has(volume.{kind})" for kind in OWN_VOLUMES)
    return {
        "A team's RayJob brings a cluster of its own, of a fixed size and with KubeRay's own Service.": (
            "request.kind.kind == 'Job' || (has(object.spec.rayClusterSpec) && !has(object.spec.clusterSelector)"
            " && !object.spec.rayClusterSpec.?enableInTreeAutoscaling.orValue(false)"
            " && !has(object.spec.rayClusterSpec.headGroupSpec.headService))"
        ),
        f"A job with GPUs needs the label {QUEUE_LABEL}: {queues}, and the nodeSelector of that queue's pool.": (
            " || ".join([no_gpus, *on_its_pool])
        ),
        "A job with GPUs must wait for Kueue: suspended, with no controller, and with no other key of Kueue's.": (
            f"{no_gpus} || (object.spec.?suspend.orValue(false) && object.metadata.name != '{keeper}'"
            " && !object.metadata.?ownerReferences.orValue([]).exists(each, each.?controller.orValue(false))"
            f" && variables.labels.all(key, !key.startsWith('{KUEUE}/') || key in {chosen})"
            f" && object.metadata.?annotations.orValue({{}}).all(key, !key.startsWith('{KUEUE}/')))"
        ),
        "A team's pod has no priorityClassName, which could push out another team's.": (
            "variables.pods.all(pod, pod.?priorityClassName.orValue('') == '')"
        ),
        "A team's pod is not privileged.": (
            "variables.pods.all(pod, (pod.containers + pod.?initContainers.orValue([])).all(each,"
            " !each.?securityContext.?privileged.orValue(false)))"
        ),
        "A team's pod mounts storage only through the team's own claims.": (
            f"variables.pods.all(pod, pod.?volumes.orValue([]).all(volume, {own_volumes}"
            " || volume.?csi.?driver.orValue('') == 'gcsfuse.csi.storage.gke.io'))"
        ),
    }


def _selects(selector: dict[str, str]) -> str:
    terms = [
        f"pod.?nodeSelector[?{json.dumps(key)}].orValue('') == {json.dumps(value)}" for key, value in selector.items()
    ]
    return " && ".join(terms) or "true"


def _on(group: str, resource: str, *operations: str) -> Manifest:
    return {"apiGroups": [group], "apiVersions": ["*"], "resources": [resource], "operations": list(operations)}


def _policy(
    team: TeamPlan, topic: str, rules: list[Manifest], checks: dict[str, str], variables: dict[str, str]
) -> list[Manifest]:
    name = f"{team.namespace}.{topic}"
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "resourceRules": rules,
            "namespaceSelector": {"matchLabels": {NAMESPACE_LABEL: team.namespace}},
        },
        "matchConditions": [{"name": "members", "expression": _IS_MEMBER}],
        **({"variables": [{"name": key, "expression": text} for key, text in variables.items()]} if variables else {}),
        "validations": [{"expression": text, "message": said, "reason": "Forbidden"} for said, text in checks.items()],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        manifest(_API, "ValidatingAdmissionPolicy", name, spec=spec),
        manifest(_API, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]
