"""What the typed components of one cluster share, and the base class that they have."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pulumi

from gpuyard.base.errors import GpuyardError
from gpuyard.stack.model.plan import Plan, WorkloadPlan
from gpuyard.stack.model.state import RECORD_OUTPUT, ComponentRecord, StackState
from gpuyard.stack.resolve.operators import kueue_operator
from pulumi_gpuyard.assembly.arguments import Sections
from pulumi_gpuyard.assembly.planner import Planner
from pulumi_gpuyard.assembly.wiring import Wiring
from pulumi_gpuyard.base.component import After, Component
from pulumi_gpuyard.gcp.identity import GoogleIdentity
from pulumi_gpuyard.kube.aliases import Lineage
from pulumi_gpuyard.kube.target import KubeObject
from pulumi_gpuyard.kube.workload import add_workload

C = TypeVar("C", bound="TypedComponent")


@dataclass
class Site:
    """One `gke.Cluster`, as the components on it see it."""

    name: str
    plan: Plan
    """The cluster alone."""
    planner: Planner
    wiring: Wiring
    scope: Component
    """The parent of what several components may need: operators, queues and CPU pools."""
    keeps_network: bool
    keeps_namespace: bool
    stored: StackState = field(default_factory=StackState)
    """The storage of the typed volumes, as this update will find it."""
    members: dict[tuple[str, str], "TypedComponent"] = field(default_factory=dict)
    """The components on it, by section and key."""
    buckets: dict[str, pulumi.Input[str]] = field(default_factory=dict)
    """The real name of each bucket that the plans know by a placeholder."""
    _cpu_nodes: dict[str, int] = field(default_factory=dict)

    def add_queues(self, plan: Plan) -> list[pulumi.Resource]:
        """Installs Kueue, for every kind of workload since any may follow, and registers a plan's queues."""
        self.wiring.add_operator(kueue_operator(plan, ray=True, workspaces=True))
        return self.wiring.add_queues(plan)

    def add_workload(
        self,
        parent: Component,
        plan: Plan,
        key: str,
        late: pulumi.Output[Plan] | None,
        after: list[After],
        lineage: Lineage | None = None,
    ) -> tuple[list[KubeObject], dict[str, Any], GoogleIdentity | None]:
        """Registers one workload of a plan, and whatever it needs that the cluster does not have yet."""
        workload, wiring, cloud = plan.workloads[key], self.wiring, self.wiring.cloud
        self._add_cpu_pools(plan, workload)
        if operator := workload.kind.operator:
            wiring.add_operator(plan.operators[operator])
        if workload.may_queue:
            self.add_queues(plan)
        needs = [
            *after,
            *wiring.needs_of(plan, workload),
            *(self.members["workloads", each] for each in workload.needs),
        ]
        if cloud:
            needs += cloud.allow_pulls(plan)
        if cloud and late:  # only the image's name tells which repository the nodes must be able to read
            grants = late.apply(cloud.allow_pulls).apply(lambda made: [each.id for each in made])
            needs.append(grants.apply(pulumi.Output.from_input).apply(lambda _: wiring.target.provider))
        identity = cloud.add_identity(workload, parent, self.buckets) if cloud else None
        objects, outputs = add_workload(
            parent,
            key,
            plan,
            workload,
            target=wiring.target,
            identity=identity,
            needs=needs,
            late=late,
            lineage=lineage,
        )
        return objects, outputs, identity

    def _add_cpu_pools(self, plan: Plan, workload: WorkloadPlan) -> None:
        """Registers the CPU pools that a workload's pods go to. A pool keeps the size that it was first given."""
        used = {pod.pool.key for entry in workload.entries for pod in entry.pods if pod.pool.built_in}
        for pool in (each for key, each in plan.pools.items() if key in used):
            self.wiring.add_pool(pool, self.scope)
            most = self._cpu_nodes.setdefault(pool.key, self.plan.pools.get(pool.key, pool).max_nodes)
            if pool.max_nodes > most:
                raise GpuyardError(
                    f"{workload.key} needs {pool.max_nodes} CPU nodes, and the cluster {self.name} allows {most}.",
                    f"Give the cluster cpu_pool=gke.CpuPoolArgs(max_nodes={pool.max_nodes}).",
                )


class TypedComponent(Component):
    """A component that stands for one entry of a stack file."""

    site: Site
    key: str
    sections: Sections
    """Its entry, with those of the cluster and of all that it names: a stack that can be checked by itself."""

    def join(self, site: Site, section: str, key: str) -> None:
        """Takes a name on a cluster. Raises GpuyardError if another of the section has it."""
        self.site, self.key = site, key
        if site.members.setdefault((section, key), self) is not self:
            raise GpuyardError(f"The cluster {site.name} already has {key} among its {section}. Choose another name.")

    def finish(self, recorded: pulumi.Input[Sections], **outputs: object) -> None:
        """Registers the outputs, with the record from which the live commands rebuild this entry."""
        record = pulumi.Output.from_input(recorded).apply(
            lambda known: ComponentRecord(self.site.name, known).to_text()
        )
        self.register_outputs({**outputs, RECORD_OUTPUT: record})


def wired(value: object, kind: type[C], owner: str, argument: str, site: Site | None = None) -> C:
    """Returns an argument that must be a component of this class, on the cluster `site` if one is given."""
    if not isinstance(value, kind):
        wanted = f"{kind.__module__.split('.')[1]}.{kind.__name__}"
        given = repr(value) if isinstance(value, str | None) else f"a {type(value).__name__}"
        raise GpuyardError(f"{owner}: `{argument}` takes a {wanted}, and got {given}. Pass the component itself.")
    if site and value.site is not site:
        raise GpuyardError(
            f"{owner} is on the cluster {site.name}, and its `{argument}`, {value.key}, is on {value.site.name}. "
            "Use components of one cluster."
        )
    return value


def after_all(resources: Sequence[pulumi.Resource], value: str) -> pulumi.Output[str]:
    """Returns a value as an Output, so that whatever uses it waits for these resources."""
    return pulumi.Output.all(*(each.urn for each in resources)).apply(lambda _: value)
