"""Registers what `gpuyard submit` needs: each team's namespace and limits, and what the stack publishes."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pulumi

from gpuyard.plan.publishing import publish
from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.manifests.keeper import keeper_access
from gpuyard.stack.manifests.network_policies import (
    file_system_policy,
    own_pods_policy,
    server_policies,
    withheld_file_systems,
)
from gpuyard.stack.manifests.team import has_ray, member_access, resource_quota
from gpuyard.stack.manifests.team_policy import policies
from gpuyard.stack.model.names import PUBLICATION, PUBLISHED_LABEL
from gpuyard.stack.model.plan import Plan
from gpuyard.stack.model.publication import KEY
from gpuyard.stack.resolve.provisions import templates_of
from pulumi_gpuyard.assembly.wiring import Wiring
from pulumi_gpuyard.base.component import Component
from pulumi_gpuyard.kube.target import KubeTarget
from pulumi_gpuyard.kube.workload import Workload

if TYPE_CHECKING:
    from pulumi_gpuyard.gcp.identity import GoogleIdentity


def add_team(plan: Plan, wiring: Wiring) -> None:
    """Registers a team's templates and limits. `wiring` is the team's. Its members get their rights last."""
    target, view = wiring.target, wiring.target.stack_plan
    team, identities, templates = plan.teams[view.cluster.team or ""], {}, []

    def add(bodies: Iterable[Manifest], after: Iterable[pulumi.Resource] = ()) -> list[pulumi.Resource]:
        made = list(after)
        for body in bodies:
            made.append(target.add(target, body["metadata"]["name"], body, list(made)))
        return made

    queues = wiring.add_queues(view)
    for key, workload in view.workloads.items():
        if wiring.cloud:
            identities[key] = wiring.cloud.add_identity(workload, target, namespace=team.namespace)
        # A run may mount any of the team's claims, and use any of its queues.
        needs = [*wiring.needs_of(view, workload), *wiring.claims.values(), *queues]
        templates.append(
            Workload(key, workload, target=target, identity=identities.get(key), needs=needs, opts=target.child())
        )
    closed = target.root.once("server policies", lambda: _close_servers(plan, target.root))
    own = [*policies(plan, team), resource_quota(plan, team), own_pods_policy(team)]
    if wiring.cloud and (withheld := withheld_file_systems(plan, team)):
        own.append(file_system_policy(team, [_range_of(wiring.cloud.storage[key].source) for key in withheld]))
    limits = [*add(own, closed), *queues]  # the keeper's Job goes with its account, and must go before its queue
    keeper = add(keeper_access(view.cluster, has_ray(plan, team)), limits)
    add(member_access(plan, team), limits)
    add_publication(plan, wiring, target, identities, [*templates, *keeper])


def _range_of(source: Any) -> pulumi.Output[str]:
    """Returns the range that holds only a file system's address."""
    return pulumi.Output.from_input(source["volumeAttributes"]["ip"]).apply(lambda address: f"{address}/32")


def _close_servers(plan: Plan, target: KubeTarget) -> list[pulumi.Resource]:
    """Registers the policies of the stack's own pods. In this order, no team loses for a moment what it may reach."""
    made: list[pulumi.Resource] = []
    for body in server_policies(plan):
        made.append(target.add(target, f"{target.name}.{body['metadata']['name']}", body, list(made)))
    return made


def add_publication(
    plan: Plan,
    wiring: Wiring,
    parent: Component,
    identities: Mapping[str, "GoogleIdentity"],
    after: Iterable[pulumi.Resource],
) -> None:
    """Publishes a namespace's templates, once all that their runs use is there."""
    target, view = wiring.target, wiring.target.stack_plan
    before = [*after, *target.images.ready([plan.cluster.spec.helper_image])]
    buckets = {key: each.run_store.bucket for key, each in templates_of(view).items() if each.run_store}
    if name := next(iter(buckets.values()), None):
        from pulumi_gpuyard.gcp.code_bucket import RunArchives  # loads Google's SDK

        before.append(RunArchives(name, view, {key: identities[key] for key in buckets}, parent.child()))
    labels, data = {PUBLISHED_LABEL: "true"}, {KEY: publish(plan, view.cluster.team).to_text()}
    body = manifest("v1", "ConfigMap", plan.cluster.object_name(PUBLICATION), {"labels": labels}, data=data)
    target.add(parent, PUBLICATION, body, before)
