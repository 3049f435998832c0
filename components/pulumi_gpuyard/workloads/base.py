"""What every workload component does: its account, its code, and replacing its objects only for a new run."""

import base64
import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pulumi

from gpuyard.plan.model import WorkloadPlan
from gpuyard.plan.names import RUN_LABEL
from pulumi_gpuyard.component import Component
from pulumi_gpuyard.kube.secrets import secret
from pulumi_gpuyard.kube.target import KubeTarget, Manifest, manifest
from pulumi_gpuyard.workloads.merge import pruned
from pulumi_gpuyard.workloads.pod import CODE_ARCHIVE, from_secret, workload_labels

if TYPE_CHECKING:
    from pulumi_gpuyard.gcp.identity import GoogleIdentity

UNAWAITED = {
    # `up` does not wait for GPUs. Pulumi then does not wait for the deletion either, so that must be instant:
    # a foreground one would swallow the replacement.
    "pulumi.com/skipAwait": "true",
    "pulumi.com/deletionPropagationPolicy": "background",
}


class Workload(Component):
    """`identity` is its Google account. `needs` is what must exist before it starts: pools, claims, an operator."""

    has_page = False
    """Whether `gpuyard open` has something to show."""

    def __init__(
        self,
        name: str,
        plan: WorkloadPlan,
        *,
        target: KubeTarget,
        identity: "GoogleIdentity | None" = None,
        needs: Sequence[pulumi.Resource] = (),
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(name, opts)
        self.plan, self.cluster, self.name = plan, target.plan, plan.name
        self._name, self._target = name, target
        metadata = {"annotations": {"iam.gke.io/gcp-service-account": identity.email}} if identity else {}
        account = target.add(self, name, manifest("v1", "ServiceAccount", plan.account, metadata))
        self._earlier: list[pulumi.Resource | None] = [account]
        if plan.code:
            archive = {CODE_ARCHIVE: base64.b64encode(plan.code.archive()).decode()}
            self.add(manifest("v1", "ConfigMap", f"{plan.name}-code", binaryData=archive))
        self._earlier += [*needs, identity]
        self.build()
        self.register_outputs({})

    def build(self) -> None:
        """Registers the kind's objects with `add`."""
        raise NotImplementedError

    def add(self, body: Manifest, role: str = "", annotations: dict[str, str] | None = None, **options: Any) -> None:
        """Registers an object after the earlier ones. It is never updated, only replaced when the run changes.

        So neither an upgrade of gpuyard nor what Kueue or an autoscaler wrote into it can disturb a running job.
        """
        metadata = body["metadata"] | {
            "labels": workload_labels(self.cluster, self.plan) | body["metadata"].get("labels", {}),
            "annotations": body["metadata"].get("annotations", {}) | (annotations or {}) | {RUN_LABEL: self.plan.run},
        }
        fixed = [key for key in body if key not in ("apiVersion", "kind", "metadata")]
        # A disk is released only when its claim is deleted, and that only when no pod uses it.
        holds_disk = any(mount.volume.spec.kind == "claim" for pod in self.plan.pods for mount in pod.mounts)
        options = {"outlives_cluster": holds_disk, **options}
        self._register(
            role,
            pruned(body | {"metadata": metadata}),
            ignore_changes=[*fixed, "metadata.labels"],
            replace_on_changes=[f'metadata.annotations["{RUN_LABEL}"]'],
            **options,
        )

    def generated_secret(self, role: str, key: str) -> Manifest:
        """A random value that is made once and then stays, as a `valueFrom`."""
        name = f"{self.name}-{role}"
        self._register(role, secret(name, {key: secrets.token_hex(24)}), ignore_changes=["data"])
        return from_secret(name, key)

    def _register(self, role: str, body: Manifest, **options: Any) -> None:
        name = f"{self._name}.{role}" if role else self._name
        self._earlier = [*self._earlier, self._target.add(self, name, body, self._earlier, **options)]
