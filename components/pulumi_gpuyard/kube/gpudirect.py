"""GPUDirect inside the cluster: the networks that pods attach to, and the installer on each node."""

from collections.abc import Sequence

import pulumi

from gpuyard.platforms.gke.gpudirect import installer, network_names
from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.manifests.images import images_in, mirrored
from gpuyard.stack.model.plan import PoolPlan
from pulumi_gpuyard.base.component import Component
from pulumi_gpuyard.base.link import Link
from pulumi_gpuyard.kube.target import KubeTarget


class GpuDirect(Component):
    token = "gpuyard:index:GpuDirect"

    def __init__(
        self,
        name: str,
        plan: PoolPlan,
        *,
        target: KubeTarget,
        links: Sequence[Link],
        pull_secrets: Sequence[Manifest] = (),
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(name, opts)
        api = "networking.gke.io/v1"
        for own, link in zip(network_names(plan), links, strict=True):
            spec: Manifest = {"vpc": link.network, "vpcSubnet": link.subnet, "deviceMode": link.mode}
            parameters = target.add(self, own, manifest(api, "GKENetworkParamSet", own, spec=spec))
            spec = {
                "type": "Device",
                "parametersRef": {"group": "networking.gke.io", "kind": "GKENetworkParamSet", "name": own},
            }
            target.add(self, own, manifest(api, "Network", own, spec=spec), [parameters])
        body = installer(plan)
        after = target.images.ready(images_in(body))
        for secret in pull_secrets if target.plan.mirror else ():  # the installer has a namespace of its own
            own = f"{secret['metadata']['name']}-{name}"
            metadata = {"name": own, "namespace": body["metadata"]["namespace"]}
            after.append(target.add(self, own, secret | {"metadata": metadata}))
            body["spec"]["template"]["spec"].setdefault("imagePullSecrets", []).append({"name": own})
        target.add(self, name, mirrored(target.plan, body), after)
        self.register_outputs({})
