"""The stack's secrets and pull secrets, as Kubernetes Secrets."""

import base64
import json
from collections.abc import Mapping

import pulumi

from gpuyard.base.errors import GpuyardError
from gpuyard.plan import Plan
from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.model.plan import RegistryPlan
from gpuyard.stack.resolve.teams import secrets_of
from pulumi_gpuyard.base.component import Component
from pulumi_gpuyard.kube.target import KubeTarget


def secret(name: str, values: Mapping[str, pulumi.Input[str]], kind: str = "Opaque") -> Manifest:
    data = {key: pulumi.Output.secret(value).apply(_base64) for key, value in values.items()}
    return manifest("v1", "Secret", name, type=kind, data=data)


class Secrets(Component):
    """The secrets in one namespace. A team gets only those that its templates use."""

    token = "gpuyard:index:Secrets"

    def __init__(
        self,
        name: str,
        plan: Plan,
        *,
        target: KubeTarget,
        values: Mapping[str, pulumi.Input[str]],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        if missing := [each for each in plan.spec.declared("secrets") if each not in values]:
            raise GpuyardError(f"The plan names the secret {missing[0]}, and no value was given for it. Pass one.")
        super().__init__(name, opts)
        given = {key: values[key] for key in sorted(secrets_of(plan))} if plan.cluster.team else values
        if given:
            target.add(self, name, secret(plan.cluster.secrets_name, given))
        private = [registry for registry in plan.registries.values() if registry.spec.kind == "private"]
        self.pull_secrets = [_pull_secret(each, values[each.spec.password_secret or ""]) for each in private]
        for registry, body in zip(private, self.pull_secrets, strict=True):
            target.add(self, f"{name}.{registry.key}", body)
        self.register_outputs({})


def _pull_secret(registry: RegistryPlan, password: pulumi.Input[str]) -> Manifest:
    def config(password: str) -> str:
        return json.dumps({"auths": {registry.url: {"auth": _base64(f"{registry.spec.username}:{password}")}}})

    content = pulumi.Output.secret(password).apply(config)
    return secret(registry.name, {".dockerconfigjson": content}, "kubernetes.io/dockerconfigjson")


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
