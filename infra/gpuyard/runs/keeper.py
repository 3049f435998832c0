"""Makes sure that a namespace's keeper is there, and that it will stay for a submit that is about to come."""

import time

from gpuyard.agent.submission import owned_by, unless
from gpuyard.base.errors import GpuyardError
from gpuyard.clients.kube import Kube, Object, url
from gpuyard.runs.proposal import Proposal
from gpuyard.stack.manifests.keeper import keeper_access, keeper_job
from gpuyard.stack.model.names import KEEPER, digest

_MADE_FROM = "gpuyard.io/made-from"


def wake_keeper(kube: Kube, proposal: Proposal, accounts: dict[str, Object]) -> Object:
    """Returns the keeper's account. `accounts` has the namespace's, by name."""
    cluster, published = proposal.plan.cluster, proposal.published
    name = cluster.object_name(KEEPER)
    ray = any("ray" in str(each["kind"]).lower() for each in published.sections["workloads"].values())
    job = keeper_job(cluster, proposal.workload, _image(proposal))
    made_from = digest(job["spec"]["template"]["spec"]["containers"], proposal.workload.pull_secrets, ray)
    path, wanted = url("jobs", cluster.namespace, name), {"gpuyard.io/wanted": str(time.time())}
    for _ in range(5):  # it may be leaving, and another submit may be starting it
        found = unless(404, kube, "PATCH", path, {"metadata": {"annotations": wanted}})
        if found and found["metadata"]["annotations"].get(_MADE_FROM) == made_from and name in accounts:
            return accounts[name]
        if found:
            unless(404, kube, "DELETE", path, {"propagationPolicy": "Background"})
        if not cluster.team:
            accounts[name] = _grant(kube, proposal, accounts, ray)
        if name not in accounts:
            raise GpuyardError(
                f"The team's service account {name} no longer exists.",
                "Ask the administrator to run pulumi up --refresh.",
            )
        job["metadata"] |= {"annotations": {_MADE_FROM: made_from}, "ownerReferences": owned_by(accounts[name])}
        if unless(409, kube, "POST", url("jobs", cluster.namespace), job):
            return accounts[name]
    raise GpuyardError(f"The Job {name}, which looks after runs, keeps changing.", "Nothing was submitted. Try again.")


def _image(proposal: Proposal) -> str:
    """Returns the keeper's image. A mirror has the helper's for certain only if the stack publishes."""
    cluster, workload = proposal.plan.cluster, proposal.workload
    lacking = cluster.mirror and not proposal.published.takes_runs
    return cluster.pulled(workload.pods[0].spec.reference if lacking else cluster.spec.helper_image)


def _grant(kube: Kube, proposal: Proposal, accounts: dict[str, Object], ray: bool) -> Object:
    """Makes the keeper's account and rights in the stack's own namespace. They go with the last of its workloads."""
    cluster = proposal.plan.cluster
    theirs = (f"{key}-{cluster.names.tag}" for key in proposal.published.sections["workloads"])
    owners, made = owned_by(*(accounts[each] for each in theirs if each in accounts)), list[Object]()
    for body in keeper_access(cluster, ray):
        plural = f"{body['kind'].lower()}s"
        body["metadata"]["ownerReferences"] = owned_by(made[0]) if made else owners
        made.append(unless(409, kube, "POST", url(plural, cluster.namespace), body) or kube.patch(plural, body, body))
    return made[0]
