"""A GKE cluster that the stack only uses: what it lacks, and what the stack takes from it."""

from collections.abc import Iterator
from dataclasses import replace

from gpuyard.access.cluster_fit import fit_findings
from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import Finding
from gpuyard.platforms.gke.preflight.unread import unread
from gpuyard.stack.model.cluster_facts import ClusterFacts
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.spec.cluster import Network


def lack_findings(plan: Draft, facts: ClusterFacts) -> Iterator[Finding]:
    """Yields what the cluster lacks. Being out of reach is only a warning, since `up` may run on another machine."""
    for finding in fit_findings(plan, facts):
        if facts.body and finding.path == ("cluster", "name"):
            yield unread(f"what runs in {facts.address.name}", GpuyardError(finding.message, finding.fix))
        else:
            yield finding


def on_its_network(plan: Draft, facts: ClusterFacts) -> Draft:
    """Returns the plan with the cluster's network and kind of nodes, which the stack's pools will have."""
    if not facts.body:
        return plan
    network = Network.model_construct(
        name=facts.at("networkConfig.network") or "", subnet=facts.at("networkConfig.subnetwork") or ""
    )
    spec = plan.cluster.spec.model_copy(update={"network": network, "private_nodes": facts.private_nodes})
    return replace(plan, cluster=replace(plan.cluster, spec=spec))
