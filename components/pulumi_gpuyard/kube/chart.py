"""A Helm chart from the stack's `charts`."""

from collections.abc import Mapping

import pulumi
import pulumi_kubernetes as kubernetes

from gpuyard.stack.model.plan import Plan
from gpuyard.stack.resolve.charts import ChartPlan, registry_for
from pulumi_gpuyard.base.component import Component
from pulumi_gpuyard.kube.target import KubeTarget

Login = dict[str, pulumi.Input[str]]


def login_for(plan: Plan, address: str, secrets: Mapping[str, pulumi.Input[str]]) -> Login:
    """Returns the user name and password for a chart in one of the stack's private registries."""
    if not (registry := registry_for(plan, address)):
        return {}
    password = pulumi.Output.secret(secrets[registry.spec.password_secret or ""])
    return {"username": registry.spec.username or "", "password": password}


def repository_options(repository: str | None, login: Login) -> "kubernetes.helm.v3.RepositoryOptsArgs | None":
    return kubernetes.helm.v3.RepositoryOptsArgs(repo=repository, **login) if repository or login else None


class Chart(Component):
    """A Helm release. It is ready when its pods are.

    It is uninstalled before its cluster is deleted, since it may have made disks or load balancers that would bill on.
    """

    token = "gpuyard:index:Chart"

    def __init__(
        self,
        name: str,
        plan: ChartPlan,
        *,
        target: KubeTarget,
        login: Login | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(name, opts)
        spec, own = plan.spec, plan.namespace == target.plan.namespace
        kubernetes.helm.v3.Release(
            name,
            name=plan.release,
            namespace=plan.namespace,
            # Helm never deletes a namespace, and this one may come to hold other people's work.
            create_namespace=not own,
            chart=spec.chart,
            version=spec.version,
            repository_opts=repository_options(spec.repository, login or {}),
            values=spec.values,
            timeout=900,
            opts=target.options(self, target.namespace(plan.namespace) if own else None, outlives_cluster=True),
        )
        self.register_outputs({})
