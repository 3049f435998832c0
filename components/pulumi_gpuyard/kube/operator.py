"""KubeRay or Kueue, from its Helm chart."""

from collections.abc import Sequence

import pulumi
import pulumi_kubernetes as kubernetes

from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.model.plan import OperatorPlan
from pulumi_gpuyard.base.component import After, Component
from pulumi_gpuyard.kube.chart import Login, repository_options
from pulumi_gpuyard.kube.definitions import update_definitions
from pulumi_gpuyard.kube.target import KubeTarget
from pulumi_gpuyard.kube.webhook import kueue_answers

# Kubernetes can recreate these aggregated roles while Helm deletes their parts. Helm would wait for them until its
# timeout, and refuse to install over them later. So Helm does not wait, and Pulumi removes them after it.
_KUEUE_ROLES = ("kueue-batch-admin-role", "kueue-batch-user-role")


class Operator(Component):
    """A Helm release, which keeps megabytes of CRDs out of state and previews. It is ready when the operator is."""

    token = "gpuyard:index:Operator"
    answers: After = None
    """What to wait for as well, before making an object that the operator's webhook sees."""
    sees_pods = False
    """Whether that webhook sees every pod and Deployment."""

    def __init__(
        self,
        name: str,
        plan: OperatorPlan,
        *,
        target: KubeTarget,
        pull_secrets: Sequence[Manifest] = (),
        login: Login | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(name, opts)
        target.existing.refuse_second_operator(plan.key)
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
        kueue = plan.key == "kueue"
        roles = [target.add(self, role, _helm_owned_role(role, plan)) for role in _KUEUE_ROLES if kueue]
        # Kueue's chart has its definitions among its templates, which Helm does update.
        ready = [
            None if kueue else update_definitions(plan, target, login or {}),
            *target.images.ready([plan.source_image]),
        ]
        release = kubernetes.helm.v3.Release(
            name,
            name=plan.key,
            namespace=plan.namespace,
            chart=plan.chart,
            version=plan.version,
            repository_opts=repository_options(plan.repository, login or {}),
            values=plan.values,
            # Autopilot must first make a node for it.
            timeout=900,
            skip_await=kueue or None,
            opts=target.options(self, namespace, *secrets, *roles, *ready),
        )
        if kueue:  # a patch that changes nothing of substance, and that Pulumi awaits in the release's place
            metadata = {"namespace": plan.namespace, "annotations": {"pulumi.com/timeoutSeconds": "900"}}
            body = manifest("apps/v1", "Deployment", "kueue-controller-manager", metadata)
            patch = pulumi.CustomResource(
                "kubernetes:apps/v1:DeploymentPatch", name, body, target.options(self, release)
            )
            self.answers = kueue_answers(target, patch)
            self.sees_pods = "deployment" in str(plan.values.get("managerConfig"))
        self.register_outputs({})


def _helm_owned_role(name: str, plan: OperatorPlan) -> Manifest:
    metadata = {
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {"meta.helm.sh/release-name": plan.key, "meta.helm.sh/release-namespace": plan.namespace},
    }
    return manifest("rbac.authorization.k8s.io/v1", "ClusterRole", name, metadata)
