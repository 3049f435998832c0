"""Makes sure that a namespace's keeper is there, and that it will stay for a record that is about to come."""

import contextlib
import time
from collections.abc import Iterator

from gpuyard.agent.api import owned_by, unless
from gpuyard.base.errors import GpuyardError
from gpuyard.clients.kube import Kube, KubeError, Object, name_of, url
from gpuyard.clients.team_queue import in_queue
from gpuyard.stack.manifests.keeper import keeper_access, keeper_job, node_access
from gpuyard.stack.manifests.team_queues import KEEPER_QUEUE
from gpuyard.stack.model.names import KEEPER, digest
from gpuyard.stack.model.plan import ClusterPlan, WorkloadPlan

_MADE_FROM = "gpuyard.io/made-from"


def accounts_in(kube: Kube, namespace: str) -> dict[str, Object]:
    found = kube.list("serviceaccounts", namespace)
    return {name_of(each): each | {"apiVersion": "v1", "kind": "ServiceAccount"} for each in found}


def wake_keeper(kube: Kube, cluster: ClusterPlan, workload: WorkloadPlan, accounts: dict[str, Object]) -> Object:
    """Returns the keeper's account. `accounts` has the namespace's, by name."""
    name, job = cluster.object_name(KEEPER), keeper_job(cluster, workload)
    if not (account := accounts.get(name) if cluster.team else _grant(kube, cluster, workload, accounts)):
        fix = "Ask the administrator to run pulumi up --refresh."
        raise GpuyardError(f"The team's service account {name} no longer exists.", fix)
    template = job["spec"]["template"]
    made_from = digest(
        template["metadata"], template["spec"]["containers"], workload.pull_secrets, account["metadata"]["uid"]
    )
    job["metadata"] |= {"annotations": {_MADE_FROM: made_from}, "ownerReferences": owned_by(account)}
    path, wanted = url("jobs", cluster.namespace, name), {"gpuyard.io/wanted": str(time.time())}
    for _ in range(5):  # it may be leaving, and another client may be starting it
        found = unless(404, kube, "PATCH", path, {"metadata": {"annotations": wanted}})
        if found and found["metadata"]["annotations"].get(_MADE_FROM) == made_from:
            return account
        if found:
            unless(404, kube, "DELETE", path, {"propagationPolicy": "Background"})
        queued = in_queue(kube, job, KEEPER_QUEUE) if cluster.team else job
        if unless(409, kube, "POST", url("jobs", cluster.namespace), queued):
            return account
    raise GpuyardError(f"The Job {name}, which looks after runs, keeps changing.", "Try again.")


def _grant(kube: Kube, cluster: ClusterPlan, workload: WorkloadPlan, accounts: dict[str, Object]) -> Object:
    """Makes the keeper's account and rights in the stack's own namespace. They go with the last of its workloads."""
    name = cluster.object_name(KEEPER)
    theirs = [each for key, each in accounts.items() if key.endswith(f"-{cluster.names.tag}") and key != name]
    rules = (kube.get("roles", name, cluster.namespace) or {}).get("rules", ())
    # A user can grant only the rights that they have, so it gets none that no job has needed.
    resources = {*(resource for each in rules for resource in each["resources"]), *_needed_for(workload)}
    made: list[Object] = []
    for body in keeper_access(cluster, "rayjobs" in resources, resources):
        plural = f"{body['kind'].lower()}s"
        body["metadata"]["ownerReferences"] = owned_by(made[0]) if made else owned_by(*theirs)
        made.append(unless(409, kube, "POST", url(plural, cluster.namespace), body) or kube.patch(plural, body, body))
    # Nothing would delete these from a cluster that outlives the stack.
    for body in node_access(cluster) if cluster.owned else ():
        with contextlib.suppress(KubeError):  # it exists, or this user may not grant it
            kube.create(f"{body['kind'].lower()}s", body)
    return made[0]


def _needed_for(workload: WorkloadPlan) -> Iterator[str]:
    """Yields the resources that the keeper uses for a workload's runs, beyond those of any Job."""
    queues = [each.queue for each in workload.entries if each.queue]
    if workload.kind.ending.resource.endswith(".ray.io"):
        yield from ("rayjobs", "secrets")
    if workload.spec.kind == "workspace":
        yield "secrets"
    if queues:
        yield "workloads"
    if workload.alternatives:
        yield "events"
        yield from ("provisioningrequests" for each in queues if each.pool.spec.capacity == "queued")
