"""GPUDirect inside the cluster: the networks that pods attach to, and the installer on each node."""

from collections.abc import Sequence
from typing import NamedTuple

import pulumi

from gpuyard.manifests import Manifest, manifest
from gpuyard.manifests.gpudirect import installer, network_names
from gpuyard.plan.model import PoolPlan
from pulumi_gpuyard.component import Component
from pulumi_gpuyard.kube.target import KubeTarget


class Link(NamedTuple):
    """One extra NIC."""

    network: pulumi.Input[str]
    subnet: pulumi.Input[str]
    mode: str


class GpuDirect(Component):
    def __init__(
        self,
        name: str,
        plan: PoolPlan,
        *,
        target: KubeTarget,
        links: Sequence[Link],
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
        target.add(self, name, installer(plan))
        self.register_outputs({})
