"""The kinds of workload, as typed components."""

from dataclasses import replace

import pulumi

from gpuyard.kinds.mlflow import MLFLOW_PORT
from gpuyard.kinds.ray.pods import CLIENT_PORT
from gpuyard.stack.model.plan import Plan
from pulumi_gpuyard.assembly.arguments import with_placeholders
from pulumi_gpuyard.assembly.site import after_all
from pulumi_gpuyard.base.component import After, as_message
from pulumi_gpuyard.kube.aliases import Lineage
from pulumi_gpuyard.kube.secrets import secret
from pulumi_gpuyard.workloads.args import (
    JobArgs,
    MlflowArgs,
    RayClusterArgs,
    RayJobArgs,
    ServiceArgs,
    TorchJobArgs,
    Workload,
    WorkloadArgs,
    WorkspaceArgs,
)
from pulumi_gpuyard.workloads.entry import WorkloadEntry


class _Workload(Workload):
    @as_message()
    def __init__(self, name: str, kind: str, args: WorkloadArgs, opts: pulumi.ResourceOptions | None) -> None:
        def with_own_secret(plan: Plan) -> Plan:
            return replace(plan, cluster=replace(plan.cluster, secrets_key=f"{name}.secrets"))

        entry = WorkloadEntry(name, kind, args)
        site, self.sections = entry.site, entry.sections
        plan = with_own_secret(site.planner.now(self.sections, own=("workloads", name)))
        known = site.planner.later(self.sections)
        late = known.apply(with_own_secret) if known else None
        self.join(site, "workloads", name)
        kinds = (each.token for each in (Job, TorchJob, RayJob, RayCluster, Workspace, Service, Mlflow))
        lineage = Lineage(name, self.token, kinds, opts)
        super().__init__(name, lineage.options())

        after: list[After] = []
        if entry.secrets:
            after.append(
                site.wiring.target.add(self, f"{name}.secrets", secret(plan.cluster.secrets_name, entry.secrets))
            )
        objects, outputs, identity = site.add_workload(self, plan, name, late, after, lineage)
        workload = plan.workloads[name]
        self.name, self.namespace = after_all(objects, workload.name), after_all(objects, plan.cluster.namespace)
        self.service_account = after_all(objects, workload.account)
        self.google_account = identity.email if identity else None
        self.run = late.apply(lambda each: each.workloads[name].run) if late else after_all(objects, workload.run)
        recorded = with_placeholders({"workloads": {name: entry.keys | {"code": None}}})
        self.finish(
            recorded, **outputs, name=self.name, serviceAccount=self.service_account, googleAccount=self.google_account
        )

    def _inside(self, scheme: str, suffix: str, port: int) -> pulumi.Output[str]:
        return pulumi.Output.concat(f"{scheme}://", self.name, f"{suffix}.", self.namespace, f".svc:{port}")


class Job(_Workload):
    """One pod, run to completion."""

    token = "gpuyard:workloads:Job"

    def __init__(self, name: str, args: JobArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, "job", args, opts)


class TorchJob(_Workload):
    """A command that runs once on each node, with the rank variables set."""

    token = "gpuyard:workloads:TorchJob"

    def __init__(self, name: str, args: TorchJobArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, "torch-job", args, opts)


class RayJob(_Workload):
    """A command on a Ray cluster of its own, or on a `RayCluster`. It installs KubeRay."""

    token = "gpuyard:workloads:RayJob"

    def __init__(self, name: str, args: RayJobArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, "ray-job", args, opts)


class RayCluster(_Workload):
    """A Ray cluster that stays. It installs KubeRay."""

    token = "gpuyard:workloads:RayCluster"
    address: pulumi.Output[str]
    """The Ray client's address, inside the cluster."""

    def __init__(self, name: str, args: RayClusterArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, "ray-cluster", args, opts)
        self.address = self._inside("ray", "-head-svc", CLIENT_PORT)


class Workspace(_Workload):
    """JupyterLab, code-server or a shell, on the same volumes as the jobs."""

    token = "gpuyard:workloads:Workspace"

    def __init__(self, name: str, args: WorkspaceArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, "workspace", args, opts)


class Service(_Workload):
    """A command that serves a port, such as vLLM or TensorBoard."""

    token = "gpuyard:workloads:Service"
    url: pulumi.Output[str]
    """Its address, inside the cluster."""

    def __init__(self, name: str, args: ServiceArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, "service", args, opts)
        self.url = self._inside("http", "", args.port)


class Mlflow(_Workload):
    """A tracking server, which keeps its data on its first mount."""

    token = "gpuyard:workloads:Mlflow"
    tracking_uri: pulumi.Output[str]
    """Its address, inside the cluster."""

    def __init__(self, name: str, args: MlflowArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, "mlflow", args, opts)
        self.tracking_uri = self._inside("http", "", MLFLOW_PORT)
