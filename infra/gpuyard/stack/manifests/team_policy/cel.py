"""Writes a ValidatingAdmissionPolicy, and Python's values as CEL."""

import json

from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.manifests.queues import NAMESPACE_LABEL
from gpuyard.stack.model.plan import TeamPlan

Checks = dict[str, str]
"""Each message, with the condition under which it is not given. The first that applies is shown."""

_API = "admissionregistration.k8s.io/v1"
_IS_MEMBER = "!authorizer.group('').resource('pods').namespace(request.namespace).check('delete').allowed()"
"""Administrators and controllers may delete pods. Members and the accounts of their pods may not."""
GROUPS = """request.kind.kind == 'Pod' ? [[dyn(object), dyn(1)]] :
  request.kind.kind == 'Job' ? [[dyn(object.spec.template),
    dyn([int(object.spec.parallelism), int(object.spec.?completions.orValue(object.spec.parallelism))].min())]] :
  !has(object.spec.rayClusterSpec) ? [] :
  [[dyn(object.spec.rayClusterSpec.headGroupSpec.template), dyn(1)]]
  + object.spec.rayClusterSpec.?workerGroupSpecs.orValue([]).map(group,
    [dyn(group.template), dyn(group.?replicas.orValue(1) * group.?numOfHosts.orValue(1))])
  + (has(object.spec.submitterPodTemplate) ? [[dyn(object.spec.submitterPodTemplate), dyn(1)]] : [])"""
"""Each pod template of the object, and the most pods that it has at once."""


def literal(value: object) -> str:
    """Returns a value in CEL, whose lists and maps hold one type."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: dyn({literal(each)})" for key, each in value.items()) + "}"
    if isinstance(value, list):
        texts = all(isinstance(each, str) for each in value)
        return "[" + ", ".join(literal(each) if texts else f"dyn({literal(each)})" for each in value) + "]"
    return json.dumps(value, ensure_ascii=False)


def any_of(*terms: str) -> str:
    return "(" + (" || ".join(f"({each})" for each in dict.fromkeys(terms)) or "false") + ")"


def all_of(*terms: str) -> str:
    return "(" + (" && ".join(dict.fromkeys(terms)) or "true") + ")"


def selects(selector: dict[str, str]) -> str:
    """Returns the condition that `pod` has at least this nodeSelector."""
    wanted = selector.items()
    return all_of(*(f"pod.spec.?nodeSelector[?{literal(key)}] == optional.of({literal(text)})" for key, text in wanted))


def amount(name: str) -> str:
    """Returns how much of a resource `pod` asks for. A template may have a limit in place of its request."""
    request, limit = (f"each.?resources.?{part}[?{literal(name)}]" for part in ("requests", "limits"))
    asked = f"quantity(string({request}.orValue({limit}.orValue('0')))).asApproximateFloat()"
    first = "pod.spec.?initContainers.orValue([])"
    main = f"([0.0] + pod.spec.?containers.orValue([]).map(each, {asked})).sum()"
    sidecars = f"([0.0] + {first}.map(each, each.?restartPolicy.orValue('') == 'Always', {asked})).sum()"
    return f"(([{main}] + {first}.map(each, {asked})).max() + {sidecars})"


def on(group: str, resources: str, operations: str) -> Manifest:
    """Returns the rule by which a policy sees some requests."""
    return {
        "apiGroups": [group],
        "apiVersions": ["*"],
        "resources": resources.split(),
        "operations": operations.split(),
    }


def policy(
    team: TeamPlan,
    topic: str,
    rules: list[Manifest],
    checks: Checks,
    variables: dict[str, str] | None = None,
    only_members: bool = True,
) -> list[Manifest]:
    """Returns a policy for a team's namespace, and its binding."""
    name = f"{team.namespace}.{topic}"
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "resourceRules": rules,
            "namespaceSelector": {"matchLabels": {NAMESPACE_LABEL: team.namespace}},
        },
        **({"matchConditions": [{"name": "members", "expression": _IS_MEMBER}]} if only_members else {}),
        **({"variables": [{"name": key, "expression": text} for key, text in variables.items()]} if variables else {}),
        "validations": [{"expression": text, "message": said, "reason": "Forbidden"} for said, text in checks.items()],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        manifest(_API, "ValidatingAdmissionPolicy", name, spec=spec),
        manifest(_API, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]
