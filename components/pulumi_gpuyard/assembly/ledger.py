"""Registers the pod that keeps the ledger of a stack with teams, and where it writes."""

import pulumi

from gpuyard.plan.rates import rates_of
from gpuyard.stack.manifests.ledger import ledger_access, ledger_deployment, team_ledger_access
from gpuyard.stack.model.plan import Plan
from gpuyard.stack.model.retention import history_of
from pulumi_gpuyard.assembly.wiring import Wiring
from pulumi_gpuyard.base.component import Component


def add_ledger(plan: Plan, wiring: Wiring, teams: list[Wiring], parent: Component) -> None:
    target, before = wiring.target, list[pulumi.Resource]()
    if wiring.cloud and (volume := history_of(plan)):
        from pulumi_gpuyard.gcp.history import History  # loads Google's SDK

        before.append(History(volume, plan, wiring.cloud, parent.child()))
    rights = [(target, body) for body in ledger_access(plan)]
    for team in teams:
        rights += [(team.target, body) for body in team_ledger_access(plan, plan.teams[team.target.name])]
    for home, body in rights:
        # Whoever makes a binding must be able to see its role.
        before.append(home.add(home, body["metadata"]["name"], body, before[-1:] if "roleRef" in body else []))
    body, image = ledger_deployment(plan, rates_of(plan)), target.images.ready([plan.cluster.spec.helper_image])
    target.add(parent, body["metadata"]["name"], body, [*before, *image, *wiring.for_small_pods()])
