"""Names the policies that are in force on what the stack makes, and that gpuyard cannot judge."""

from collections.abc import Iterator

from gpuyard.base.findings import Finding
from gpuyard.platforms.gke.client.rest import Object
from gpuyard.platforms.gke.preflight.policies.demand import Demand, forbids
from gpuyard.platforms.gke.preflight.policies.nodes import JUDGED, MANAGED
from gpuyard.platforms.gke.preflight.policies.places import stores
from gpuyard.platforms.gke.preflight.policies.reader import Organisation
from gpuyard.platforms.gke.rules.live import UNJUDGED
from gpuyard.stack.model.accounts import has_own_nodes
from gpuyard.stack.model.plan import Draft

_CLUSTER = "container.googleapis.com/Cluster"


def custom_findings(plan: Draft, organisation: Organisation) -> Iterator[Finding]:
    """Yields one warning for all of them. Their conditions are programs over the requests that Google receives."""
    others = {
        name: each
        for name, each in organisation.constraints().items()
        if name.startswith(("custom.", MANAGED)) and name not in JUDGED
    }
    definitions = organisation.definitions() if any(name.startswith("custom.") for name in others) else {}
    made, lines = _types_made(plan), []
    for name, constraint in sorted(others.items()):
        definition = definitions.get(name) or constraint.get("booleanConstraint", {}).get("customConstraintDefinition")
        types = (definition or {}).get("resourceTypes") or ([_CLUSTER] if name.startswith(MANAGED) else [])
        if types and not any(each.startswith(made) for each in types):
            continue
        policy, demand = organisation.policy(name), Demand(name, (), "")
        if forbids(policy.get("spec", {}), demand) is not False:
            lines.append(_line(name, constraint, definition or {}))
        elif forbids(policy.get("dryRunSpec", {}), demand) is not False:
            lines.append(_line(f"{name}, as a dry run", constraint, definition or {}))
    if lines:
        message = "the organisation has policies that gpuyard cannot judge:" + "".join(f"\n    {x}" for x in lines)
        fix = f"meet them with a patch on the cluster, a pool or a volume, then add {UNJUDGED.name} to checks.ignore"
        yield UNJUDGED.warning(("gcp:project",), message, fix)


def _line(name: str, constraint: Object, definition: Object) -> str:
    parts = [constraint.get("displayName") or definition.get("displayName")]
    if condition := definition.get("condition"):
        parts.append(f"({'needs' if definition.get('actionType') == 'ALLOW' else 'refuses'} {condition.strip()})")
    said = " ".join(" ".join(filter(None, parts)).split())
    return f"{name}: {said}" if said else name


def _types_made(plan: Draft) -> tuple[str, ...]:
    """Returns how the names begin of the types of resource that the stack makes, or that GKE makes for it."""
    types = ["iam.googleapis.com/ServiceAccount", "iam.googleapis.com/AllowPolicy", "compute.googleapis.com/"]
    types += [_CLUSTER] * plan.cluster.owned + ["container.googleapis.com/NodePool"] * has_own_nodes(plan.cluster)
    types += [f"{api}.googleapis.com/" for api, _ in stores(plan)]
    return (*types, *["servicenetworking.googleapis.com/"] * ("lustre" in plan.cluster.features))
