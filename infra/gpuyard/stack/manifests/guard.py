"""The small pod that stops a GPU service which keeps crashing, and its rights.

It stands apart from the service, so it works whatever the image has, and the user's code gets none of its rights.
"""

from gpuyard.stack.manifests import manifest
from gpuyard.stack.manifests.access import account, granted, rule
from gpuyard.stack.manifests.keeper import helper_template, way_in
from gpuyard.stack.manifests.objects import UNAWAITED, Objects
from gpuyard.stack.manifests.pod import role_labels
from gpuyard.stack.model.names import GUARD_ROLE, RESERVED_PREFIX, ROLE_LABEL


def add_guard(objects: Objects, start_timeout: int) -> None:
    """Adds the guard of a service whose own objects have been added."""
    cluster, workload = objects.cluster, objects.workload
    name = f"{RESERVED_PREFIX}{GUARD_ROLE}-{workload.name}"
    kind = "StatefulSet" if workload.spec.has_ranks else "Deployment"
    rules = [rule("apps", f"{kind.lower()}s", "get patch", [workload.name]), rule("", "pods", "list")]
    rules.append(rule("", "pods/log", "get"))
    if not workload.spec.has_ranks:  # to end only the new version of an edit
        rules.append(rule("apps", "replicasets/scale", "patch"))
    labels = role_labels(cluster, workload, GUARD_ROLE)
    argv = ["guard", kind, cluster.namespace, workload.name, str(start_timeout)]
    spec = {
        "replicas": 1,
        "selector": {"matchLabels": labels},
        "template": helper_template(cluster, name, labels, argv, cluster.spec.helper_image, *way_in(workload)),
    }
    rights = granted(name, cluster.namespace, rules, [account(name, cluster.namespace)])
    for body in (manifest("v1", "ServiceAccount", name), *rights):
        objects.add(body, GUARD_ROLE, outlives_cluster=False, in_place=True)
    body = manifest("apps/v1", "Deployment", name, {"labels": {ROLE_LABEL: GUARD_ROLE}}, spec=spec)
    objects.add(body, GUARD_ROLE, UNAWAITED, outlives_cluster=False, in_place=True)
