"""The extra networks that GPUDirect runs over."""

import pulumi
import pulumi_gcp as gcp

from gpuyard.platforms.gke.agents import NETWORK_AGENTS, NETWORK_ROLE
from gpuyard.platforms.gke.gpudirect import TRANSPORTS
from gpuyard.stack.model.google_types import SUBNET
from gpuyard.stack.model.plan import ClusterPlan, PoolPlan
from pulumi_gpuyard.base.component import Component
from pulumi_gpuyard.base.link import Link
from pulumi_gpuyard.base.lookups import lookups
from pulumi_gpuyard.gcp.agents import Agents


class FastNetwork(Component):
    """One link for each extra NIC of the pool's nodes.

    With a Shared VPC they are made in its host project, which is where GKE looks for every network of the cluster.
    """

    token = "gpuyard:index:FastNetwork"

    def __init__(
        self, name: str, plan: PoolPlan, cluster: ClusterPlan, *, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(name, opts)
        transport = TRANSPORTS[plan.fast_network or ""]
        project = _project(cluster, plan)
        profile = f"projects/{project}/global/networkProfiles/{plan.zones[0]}-vpc-roce"
        networks: dict[str, gcp.compute.Network] = {}
        self.links: list[Link] = []
        for index, mode in enumerate(transport.nics):
            # Each ordinary NIC needs a network of its own; the RDMA ones share one, which takes no firewall rule.
            key = "rdma" if mode == "RDMA" else str(index + 1)
            cidr = f"172.16.{index * 16}.0/20"
            if key not in networks:
                own = cluster.names.google("network", plan.key, key)
                networks[key] = gcp.compute.Network(
                    f"{name}.{key}",
                    name=own,
                    project=project,
                    auto_create_subnetworks=False,
                    mtu=transport.mtu,
                    network_profile=profile if mode == "RDMA" else None,
                    opts=self.child(),
                )
                if mode != "RDMA":
                    gcp.compute.Firewall(
                        f"{name}.{key}",
                        name=own,
                        project=project,
                        network=networks[key].id,
                        source_ranges=[cidr],
                        allows=[{"protocol": protocol} for protocol in ("tcp", "udp", "icmp")],
                        opts=self.child(),
                    )
            subnet = gcp.compute.Subnetwork(
                f"{name}.{index + 1}",
                name=cluster.names.google("subnet", plan.key, str(index + 1)),
                project=project,
                region=cluster.region,
                network=networks[key].id,
                ip_cidr_range=cidr,
                opts=self.child(),
            )
            usable = subnet.name if project == cluster.project else self._share(f"{name}.{index + 1}", subnet, cluster)
            self.links.append(Link(networks[key].name, usable, mode))
        self.register_outputs({})

    def _share(self, name: str, subnet: "gcp.compute.Subnetwork", cluster: ClusterPlan) -> pulumi.Output[str]:
        """Lets GKE attach nodes to a subnet of the host project. Returns the subnet's name once it may."""
        agents = Agents.of(cluster, self)
        grants = [
            gcp.compute.SubnetworkIAMMember(
                f"{name}.{api}",
                project=cluster.host_project,
                region=cluster.region,
                subnetwork=subnet.name,
                role=NETWORK_ROLE,
                member=agents.member(api),
                opts=self.child(agents.api("container"), deleted_with=subnet),
            )
            for api in NETWORK_AGENTS
        ]
        return pulumi.Output.all(subnet.name, *(each.role for each in grants)).apply(lambda all_: str(all_[0]))


def _project(cluster: ClusterPlan, pool: PoolPlan) -> str:
    """Returns where the networks go. Those that exist stay, since moving them would replace the pool."""
    first = cluster.names.google("subnet", pool.key, "1")
    deployed = (each.inputs for each in lookups().state.of_type(SUBNET) if each.inputs.get("name") == first)
    if any(each.get("project") == cluster.project for each in deployed):
        return cluster.project
    return cluster.host_project or cluster.project
