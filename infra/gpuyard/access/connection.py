"""Finds a stack's cluster from the stack, never from kubectl's current context."""

import json
from dataclasses import dataclass

from gpuyard.access.stacks import engine_of
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.clients.kube import Kube
from gpuyard.stack.model.google_sign_in import signed_in
from gpuyard.stack.model.plan import Draft, WorkloadPlan
from gpuyard.stack.model.state import Resource, StackState

_PROVIDER = "pulumi:providers:kubernetes"


@dataclass(frozen=True)
class LiveStack:
    plan: Draft
    kube: Kube

    @property
    def namespace(self) -> str:
        return self.plan.cluster.namespace

    def workload(self, key: str) -> WorkloadPlan:
        if key not in self.plan.workloads:
            raise GpuyardError(
                f"{self.plan.config.stack} has no workload {key}. It has {listing(self.plan.workloads, 'and')}."
            )
        return self.plan.workloads[key]


def connect(plan: Draft) -> LiveStack:
    """Connects to a stack's cluster. An existing one is named in the plan; the address of a GKE one is in the state."""
    if plan.reach:
        return LiveStack(plan, Kube(*plan.reach))
    if plan.cluster.uses_context:
        return LiveStack(plan, Kube(*plan.cluster.access(plan.config.project.root)))
    if provider := provider_of(plan, engine_of(plan.config).state()):
        return LiveStack(plan, kube_of(provider))
    raise GpuyardError(f"{plan.config.stack} is not up. Start it: pulumi up -s {plan.config.address}")


def providers_in(state: StackState) -> list[Resource]:
    """Returns the Kubernetes providers that gpuyard's components made: one for each cluster."""
    return [each for each in state.of_type(_PROVIDER) if each.is_ours]


def provider_of(plan: Draft, state: StackState) -> Resource | None:
    """Returns the provider of a plan's cluster. It has the cluster's name, and `main` calls its one cluster gpuyard."""
    providers = providers_in(state)
    named = [each for each in providers if each.name == (plan.config.scope or "gpuyard")]
    return next(iter(named if named or plan.config.scope else providers), None)


def kube_of(provider: Resource) -> Kube:
    """Connects to the cluster that a provider in a state points at."""
    kubeconfig, context = (provider.inputs.get(key) or None for key in ("kubeconfig", "context"))
    return Kube(kubeconfig, context) if context else Kube(json.loads(signed_in(kubeconfig or "{}")))
