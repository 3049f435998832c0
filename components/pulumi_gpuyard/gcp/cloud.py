"""The Google side of one cluster: APIs, network, node account, cluster, pools, storage and identities."""

from collections.abc import Iterable, Mapping

import pulumi
import pulumi_gcp as gcp

from gpuyard.stack.model.assets import own_network
from gpuyard.stack.model.names import CPU_POOL, SYSTEM_POOL
from gpuyard.stack.model.plan import Plan, PoolPlan, VolumePlan, WorkloadPlan
from pulumi_gpuyard.base.component import After, Component
from pulumi_gpuyard.base.kept import report
from pulumi_gpuyard.base.link import Link
from pulumi_gpuyard.gcp.borrowed_cluster import FoundCluster, TheirNodeAccount, with_its_network
from pulumi_gpuyard.gcp.bucket import Bucket
from pulumi_gpuyard.gcp.cluster import GkeCluster
from pulumi_gpuyard.gcp.destroy_leftovers import leftover_pool_notices
from pulumi_gpuyard.gcp.fast_network import FastNetwork
from pulumi_gpuyard.gcp.filesystem import FileSystem
from pulumi_gpuyard.gcp.identity import GoogleIdentity
from pulumi_gpuyard.gcp.network import Network, network_id
from pulumi_gpuyard.gcp.node_account import NodeAccount
from pulumi_gpuyard.gcp.node_pool import GpuNodePool
from pulumi_gpuyard.gcp.registry import Repository
from pulumi_gpuyard.gcp.survey import Survey


class Cloud:
    """Registers what the plan has under `parent`. The `add_` methods register more, under a parent of its own.

    The network outlives a destroy with `keep_network`, and also while a file system that stays is attached to it.
    `network` and `subnet` take the place of those that the plan names. With `cluster.existing`, the cluster and its
    network are only read.
    """

    def __init__(
        self,
        plan: Plan,
        parent: Component,
        *,
        keep_network: bool,
        network: pulumi.Output[str] | None = None,
        subnet: pulumi.Output[str] | None = None,
    ) -> None:
        cluster = with_its_network(plan.cluster, parent) if plan.cluster.borrowed else plan.cluster
        self._plan, self._parent, child = cluster, parent, parent.child
        self._apis: dict[str, pulumi.Resource] = {}
        self._readers: dict[tuple[str, str], pulumi.CustomResource] = {}
        self._planned_pools = set(plan.pools)
        self._survey = survey = Survey.of(cluster, parent)
        self.network_name = None if network else own_network(cluster)
        """None if it is an Output."""
        report(survey.plan_notices(plan))
        self._refuse_leftovers(plan.pools.values())
        keep_network = keep_network or survey.holds_kept_file_system((plan.volumes | plan.deleted_volumes).values())
        self._api("iamcredentials")
        self._network = Network("network", cluster, keep=keep_network, opts=child(self._api("compute")))
        if survey.has_spare_range(keep_network):
            self._network.private_services(self._api("servicenetworking"))
        self._network_id = (
            network.apply(lambda name: network_id(cluster.project, name)) if network else self._network.id
        )
        self.storage: dict[str, Bucket | FileSystem] = {}
        for volume in (each for each in plan.volumes.values() if each.spec.kind != "claim"):
            self.add_storage(volume, parent)
        self._repositories = {
            (cluster.region, each.name): Repository(each.name, each, cluster, opts=child(self._api("artifactregistry")))
            for each in plan.registries.values()
            if each.spec.kind == "artifact-registry"
        }
        self.repositories = {name: each.id for (_, name), each in self._repositories.items()}
        self._account: NodeAccount | TheirNodeAccount
        if cluster.borrowed and cluster.kind == "autopilot":
            self._account = TheirNodeAccount(cluster, parent)
        else:
            apis = self._api("iam"), self._api("cloudresourcemanager")
            self._account = NodeAccount("nodes", cluster, opts=child(*apis))
        self.image_access: list[pulumi.Resource] = [*self.allow_pulls(plan), *filter(None, [self._network.nat])]
        """What a node needs in order to pull an image."""
        fast = {key: self._fast_network(pool, parent) for key, pool in plan.pools.items() if pool.fast_network}
        self.links = {key: each.links for key, each in fast.items()}
        streams = cluster.spec.image_streaming or (cluster.owned and cluster.kind == "autopilot")
        self._before_nodes: list[After] = [self._api("containerfilesystem") if streams else None]
        """What the first node needs. The stack's own cluster waits for it, and on any other each pool does."""
        self.cluster: GkeCluster | FoundCluster
        if cluster.borrowed:
            self.cluster = FoundCluster("cluster", cluster, node_account=self._account.email, opts=child())
        else:
            self.cluster = self._create_cluster(subnet, fast.values())
        self.pools: dict[str, GpuNodePool] = {}
        for pool in plan.pools.values():
            self.add_pool(pool, parent)

    def add_pool(self, pool: PoolPlan, parent: Component) -> None:
        """Registers a pool's nodes. On Autopilot there are none to register."""
        if self._plan.kind != "standard" or pool.key in self.pools:
            return
        if pool.key not in self._planned_pools:
            self._refuse_leftovers([pool])
        # Networks that come after the cluster are deleted before it, so their pool must be deleted before them.
        late_networks = bool(pool.fast_network) and pool.key not in self.links
        if late_networks:
            self.links[pool.key] = self._fast_network(pool, parent).links
        links: list[Link] = self.links.get(pool.key, [])
        # GKE taints a GPU pool only if a pool without GPUs already exists.
        without_gpus = self.pools.get(SYSTEM_POOL if self._plan.owned else CPU_POOL)
        opts = parent.child(without_gpus if pool.gpus else None, *(self._before_nodes if self._plan.borrowed else ()))
        self.pools[pool.key] = GpuNodePool(
            pool.key, pool, cluster=self.cluster, links=links, goes_with_cluster=not late_networks, opts=opts
        )

    def add_storage(self, volume: VolumePlan, parent: Component) -> None:
        """Registers a bucket or file system, named after what it holds, so that renaming only its key moves nothing."""
        name, kind = volume.key if volume.spec.existing else volume.name, volume.spec.kind
        report(self._survey.volume_notices(volume, self.network_name))
        if kind == "bucket":
            self.storage[volume.key] = Bucket(name, volume, self._plan, opts=parent.child())
            return
        peering = self._network.private_services(self._api("servicenetworking")) if kind == "lustre" else []
        opts = parent.child(self._api("lustre" if kind == "lustre" else "file"), self._network.subnetwork)
        self.storage[volume.key] = FileSystem(
            name, volume, self._plan, network=self._network_id, needs=peering, opts=opts
        )

    def add_identity(
        self,
        workload: WorkloadPlan,
        parent: Component,
        buckets: Mapping[str, pulumi.Input[str]] | None = None,
        namespace: str | None = None,
    ) -> GoogleIdentity:
        """Registers a workload's Google account. `buckets` has the real name for each placeholder in the plan."""
        mounted = (self.storage.get(mount.volume.key) for pod in workload.pods for mount in pod.mounts)
        names = {bucket.plan.name: bucket.name for bucket in mounted if isinstance(bucket, Bucket)}
        opts = parent.child(self._api("iam"), self._api("iamcredentials"))
        given = {**names, **(buckets or {})}
        return GoogleIdentity(
            workload.key, workload, cluster=self.cluster, buckets=given, namespace=namespace, opts=opts
        )

    def allow_pulls(self, plan: Plan) -> list[pulumi.CustomResource]:
        """Lets the nodes read each of the project's repositories that the plan pulls from. Returns the grants."""
        places = plan.repositories()
        if isinstance(self._account, TheirNodeAccount):  # a destroy must not take away a right that it had before
            places = [each for each in places if each in self._repositories]
        for place in places:
            if place not in self._readers:
                self._readers[place] = self._account.may_pull(*place, self._repositories.get(place))
        return [self._readers[place] for place in places]

    def _create_cluster(self, subnet: pulumi.Output[str] | None, fast: Iterable[FastNetwork]) -> GkeCluster:
        # Pulumi deletes in waves, by depth in the graph. Waiting for the subnet as a file system does, which costs
        # nothing, puts the two slow deletions into one wave.
        has_file_system = any(isinstance(each, FileSystem) for each in self.storage.values())
        return GkeCluster(
            "cluster",
            self._plan,
            network=self._network_id,
            subnet=subnet or self._network.subnet,
            node_account=self._account.email,
            opts=self._parent.child(
                self._api("container"),
                *self._before_nodes,
                self._network.subnetwork if has_file_system else None,
                *fast,  # node pools go with their cluster, so that must go before their networks
            ),
        )

    def _refuse_leftovers(self, pools: Iterable[PoolPlan]) -> None:
        if self._plan.kind == "standard":
            names = [pool.node_pool_name(capacity) for pool in pools for capacity in pool.capacities]
            report(leftover_pool_notices(self._plan, names, self._parent))

    def _fast_network(self, pool: PoolPlan, parent: Component) -> FastNetwork:
        return FastNetwork(pool.key, pool, self._plan, opts=parent.child(self._api("compute")))

    def _api(self, name: str) -> pulumi.Resource | None:
        """Switches an API on, once. Returns None if the stack leaves the APIs alone."""
        if self._plan.spec.enable_apis and name not in self._apis:
            self._apis[name] = gcp.projects.Service(
                name,
                project=self._plan.project,
                service=f"{name}.googleapis.com",
                disable_on_destroy=False,
                opts=self._parent.child(),
            )
        return self._apis.get(name)
