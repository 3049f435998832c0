"""KubeRay or Kueue, from its Helm chart."""

from collections.abc import Sequence

import pulumi
import pulumi_kubernetes as kubernetes

from gpuyard.plan.model import OperatorPlan
from pulumi_gpuyard.component import Component
from pulumi_gpuyard.kube.target import KubeTarget, Manifest


class Operator(Component):
    """A Helm release, which keeps megabytes of CRDs out of state and previews. It is ready when the operator is."""

    def __init__(
        self,
        name: str,
        plan: OperatorPlan,
        *,
        target: KubeTarget,
        pull_secrets: Sequence[Manifest] = (),
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(name, opts)
        target.survey.refuse_second_operator(plan.key)
        namespace = target.namespace(plan.namespace)
        secrets = [
            target.add(
                self,
                f"{name}.{body['metadata']['name']}",
                body | {"metadata": body["metadata"] | {"namespace": plan.namespace}},
            )
            for body in pull_secrets
            if plan.image
        ]
        kubernetes.helm.v3.Release(
            name,
            name=plan.key,
            namespace=plan.namespace,
            chart=plan.chart,
            version=plan.version,
            repository_opts={"repo": plan.repository} if plan.repository else None,
            values=plan.values,
            # Autopilot must first make a node for it.
            timeout=900,
            opts=target.options(self, namespace, *secrets),
        )
        self.register_outputs({})
