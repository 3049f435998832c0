"""Stops a program whose `existing` GKE cluster lacks something, before it registers anything that would need it."""

import pulumi

from gpuyard.plan.checking import reported
from gpuyard.platforms.gke.guards.storage_edits import borrowed_cluster_notices
from gpuyard.stack.model.notices import Notice, refusal
from gpuyard.stack.model.plan import Plan
from gpuyard.stack.model.state import StackState
from pulumi_gpuyard.base.kept import report
from pulumi_gpuyard.base.lookups import lookups


def require_fit(plan: Plan, parent: pulumi.Resource, state: StackState) -> None:
    """Raises GpuyardError with all that the cluster lacks. It asks with the login of `parent`'s Google provider.

    `state` is the plan's own part of a state.
    """
    if not (facts := lookups().borrowed_cluster(plan.cluster, parent) if plan.cluster.borrowed else None):
        return
    from gpuyard.platforms.gke.preflight.cluster_fit import fit_findings  # loads the Kubernetes client

    findings = reported(plan, fit_findings(plan, facts))
    notices = [refusal(str(each)) if each.severity == "error" else Notice(str(each)) for each in findings]
    report([*borrowed_cluster_notices(plan, facts, state), *notices])
