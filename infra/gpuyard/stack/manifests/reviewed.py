"""The pods of a team's templates, as the administrator has reviewed them. A team's limits leave room for these."""

from dataclasses import dataclass

from gpuyard.agent.quantities import requested
from gpuyard.base.units import Resources
from gpuyard.stack.manifests import Manifest
from gpuyard.stack.manifests.images import mirrored
from gpuyard.stack.manifests.pod import pod_template
from gpuyard.stack.model.plan import Draft, PodPlan, TeamPlan, WorkloadPlan
from gpuyard.stack.resolve.teams import team_view

RESOURCES = ("cpu", "memory", "ephemeral-storage")
"""Kubernetes' names for the amounts of `Resources`."""


@dataclass(frozen=True)
class ReviewedPod:
    workload: WorkloadPlan
    plan: PodPlan
    spec: Manifest
    annotations: dict[str, str]

    @property
    def containers(self) -> list[Manifest]:
        return [*self.spec.get("initContainers", ()), *self.spec.get("containers", ())]

    @property
    def size(self) -> Resources:
        """What it requests, `podPatch` included."""
        cpu, memory, disk = (requested(self.spec, name) for name in RESOURCES)
        return Resources(round(cpu * 1000), round(memory), round(disk))


def reviewed_jobs(plan: Draft, team: TeamPlan) -> list[list[ReviewedPod]]:
    """Returns the pods of each of a team's templates, once for each entry of its `pool`."""
    view = team_view(plan, team.key)

    def reviewed(workload: WorkloadPlan, pod: PodPlan) -> ReviewedPod:
        template = mirrored(view.cluster, pod_template(view.cluster, workload, pod, ()))
        return ReviewedPod(workload, pod, template["spec"], template["metadata"].get("annotations", {}))

    return [[reviewed(workload, pod) for pod in workload.pods] for workload in view.entries()]


def reviewed_pods(plan: Draft, team: TeamPlan) -> list[ReviewedPod]:
    return [pod for job in reviewed_jobs(plan, team) for pod in job]
