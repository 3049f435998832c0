"""The resolved plan. Every default is filled in, so that components have nothing left to decide."""

import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from packaging.version import Version

from gpuyard.base.keys import KeyPath
from gpuyard.base.units import GIB, Limits, Resources
from gpuyard.stack.model.google_paths import host_of, repository_of
from gpuyard.stack.model.hardware import Availability, Gpu, Machine
from gpuyard.stack.model.kind import Ending, KindInfo, Page
from gpuyard.stack.model.names import ON_DESTROY_LABEL, SANDBOX_VARIABLE, Names
from gpuyard.stack.model.restarts import Fingerprint
from gpuyard.stack.model.volume_kinds import VOLUME_KINDS, VolumeKind
from gpuyard.stack.source.code import Code
from gpuyard.stack.spec.cluster import Cluster, ClusterKind
from gpuyard.stack.spec.config import StackConfig
from gpuyard.stack.spec.policies import Install, Registry
from gpuyard.stack.spec.pools import Pool
from gpuyard.stack.spec.stack import StackSpec
from gpuyard.stack.spec.teams import Team
from gpuyard.stack.spec.volumes import Volume
from gpuyard.stack.spec.workloads import Build, PodKeys, Run, Workload

Feature = Literal["bucket", "claim", "filestore", "lustre", "ray", "multi-network", "registry"]


@dataclass(frozen=True)
class RegistryPlan:
    key: str
    spec: Registry
    name: str
    """The repository's name, or the pull secret's."""
    url: str

    @property
    def host(self) -> str:
        return self.url.rpartition("://")[2].partition("/")[0]


@dataclass(frozen=True)
class Mirror:
    registry: RegistryPlan
    inside: tuple[str, ...]
    """How the names of the images begin that need no copy."""

    def of(self, image: str) -> str:
        """Returns an image's name in the mirror.

        The copy's name keeps the whole of the original's, so that no two images share one.
        """
        if image.startswith(self.inside):
            return image
        host, slash, path = image.partition("/")
        if not slash or not ("." in host or ":" in host or host == "localhost"):
            host, path = "docker.io", image
        library = "library/" if host == "docker.io" and "/" not in path else ""
        return f"{self.registry.url}/{host.lower().replace(':', '-')}/{library}{path}"


@dataclass(frozen=True)
class BuildPlan:
    spec: Build
    reference: str
    registry: RegistryPlan | None
    context: Code
    dockerfile: Path
    recipe: bytes | None
    """The Dockerfile's content, if it can be read."""


@dataclass(frozen=True)
class PodSettings:
    """What a platform adds to a pod's template."""

    env: dict[str, str] = field(default_factory=dict)
    capabilities: tuple[str, ...] = ()
    annotations: dict[str, str] = field(default_factory=dict)
    zones: tuple[str, ...] = ()
    """Where the pod must run, if its pool's selector does not see to that."""
    patch: dict[str, Any] = field(default_factory=dict)
    may_evict: Callable[[dict[str, Any], dict[str, Any]], bool] = lambda template, pod_patch: False
    """Tells whether the pod may not ask the autoscaler to leave it where it is."""


@dataclass(frozen=True)
class NetworkNeeds:
    """What a pool's fast network takes."""

    setup: tuple[str, ...] = ()
    """Shell lines for a pod that uses it."""
    resources: tuple[str, ...] = ()
    """What the cluster has such a pod request."""
    images: tuple[str, ...] = ()
    """What runs on each node."""


@dataclass(frozen=True)
class ClusterPlan:
    spec: Cluster
    names: Names
    name: str
    project: str
    namespace: str
    labels: dict[str, str]
    """Google labels, with the owner's."""
    location: str = ""
    region: str = ""
    zone: str = ""
    """Where the system and CPU nodes are."""
    node_account: str = ""
    """The id of the nodes' account, if the stack makes it."""
    features: frozenset[Feature] = frozenset()
    """What the rest of the plan needs the cluster to support."""
    mirror: Mirror | None = None
    secrets_key: str = "gpuyard-secrets"
    team: str | None = None
    """The team whose part of the stack this plan is. `namespace` is then the team's."""
    # What its platform says of it. The defaults are true of any cluster that a kubeconfig reaches.
    owned: bool = False
    """The stack creates it. Any other cluster outlives the stack, and may hold other people's work."""
    borrowed: bool = False
    """It is someone else's, and the stack adds nodes and storage to it. Only the cloud knows how it is set up."""
    uses_context: bool = True
    """It is reached through a context of the user's kubeconfig, and not with a cloud's login."""
    has_cloud: bool = False
    """The stack makes accounts, storage and repositories for it, in `project`."""
    makes_nodes: bool = False
    """Nodes are made as the stack's pools describe them, so their labels, taints and zones are known."""
    makes_pools: bool = False
    """The stack makes the node pools, among them those for pods without a GPU, and chooses their machines."""
    sizes_nodes: bool = False
    """The cluster chooses each pod's machine by its requests, which it may raise, and gives it no more than those."""
    mounts_driver: bool = False
    """GPU pods get the NVIDIA driver as a folder, and nothing tells their programs to look there."""
    default_pod: Resources = Resources(1000, 4 * GIB)
    """The size of a pod that has no GPU and names no size."""
    disk_classes: tuple[str, ...] = ()
    """The storage classes that are known to make a disk, which only one node mounts at a time."""
    addons: dict[str, str] = field(default_factory=dict)
    """The operators that it can run by itself, each with its version."""
    pod_settings: Callable[["ClusterPlan", "PodPlan", bool], PodSettings] = lambda cluster, pod, reads_bucket: (
        PodSettings()
    )

    @property
    def kind(self) -> ClusterKind:
        return self.spec.kind

    @property
    def path(self) -> str:
        """Its name in GKE's API."""
        return f"projects/{self.project}/locations/{self.location}/clusters/{self.name}"

    @property
    def host_project(self) -> str | None:
        """The project whose Shared VPC it is on."""
        return host_of(self.spec.network.name, self.project) if self.spec.network else None

    @property
    def secrets_name(self) -> str:
        """The Kubernetes Secret that holds the stack's `secrets`."""
        return self.object_name(self.secrets_key)

    def pulled(self, image: str) -> str:
        """Returns the name by which nodes pull an image."""
        return self.mirror.of(image) if self.mirror else image

    def storage_labels(self, keep: bool) -> dict[str, str]:
        return {**self.labels, ON_DESTROY_LABEL: "keep" if keep else "delete"}

    def access(self, root: Path) -> tuple[Path | None, str | None]:
        """Returns an existing cluster's kubeconfig and context.

        In a sandbox they are its own, whatever the stack says.
        """
        if sandbox := os.environ.get(SANDBOX_VARIABLE):
            return Path(sandbox, "kubeconfig"), "sandbox"
        return root / Path(self.spec.kubeconfig).expanduser() if self.spec.kubeconfig else None, self.spec.context

    def object_name(self, key: str) -> str:
        """Returns an object's name.

        It has the stack's tag in a namespace that the user named, which may hold other stacks.
        """
        return f"{key}-{self.names.tag}" if self.spec.namespace and not self.owned else key


@dataclass(frozen=True)
class PoolPlan:
    key: str
    spec: Pool
    path: KeyPath
    gpu: Gpu | None = None
    gpu_type: str | None = None
    """Google's name for the GPU, also when the catalog does not know it."""
    gpus: int = 0
    """Physical GPUs per node."""
    slots: int = 0
    """GPUs that a node advertises: more than `gpus` when they are shared."""
    machine_type: str | None = None
    machine: Machine | None = None
    zones: tuple[str, ...] = ()
    max_nodes: int = 0
    disk_gib: int = 0
    local_ssds: int = 0
    compact: bool = False
    compute_class: str | None = None
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[dict[str, str], ...] = ()
    node_allocatable: Resources | None = None
    """What Kubernetes reports for a node, if the machine is known."""
    pod_limit: Limits = Limits()
    """The most that pods can request on one node."""
    pod_budget: Limits = Limits()
    """What the pods on one node divide among themselves when their sizes are derived."""
    valid: bool = True
    """False if the pool is itself refused, so that nothing is concluded about its pods."""
    suffix: str = ""
    """Sets its names apart on a GKE cluster that others use too. Its nodes then take only the stack's pods."""
    network: NetworkNeeds = NetworkNeeds()
    grows_with_demand: bool = False
    """It would get more than `maxNodes`, if pods asked for them."""
    notice: int | None = None
    """The seconds that its pods have to stop when the cloud takes a node back. None if that is not known to happen."""
    in_cloud: bool = False
    """On an existing cluster: its nodes are known to be a cloud's, so each has the label of its zone."""

    @property
    def name(self) -> str:
        """What its nodes' label, and every cluster-wide object that it has, is named after."""
        return self.key + self.suffix

    @property
    def capacities(self) -> list[str]:
        return [self.spec.capacity, *self.spec.fallback]

    @property
    def built_in(self) -> bool:
        return self.path[0] == "cluster"

    @property
    def fast_network(self) -> str | None:
        return self.machine.fast_network if self.machine and self.spec.fast_network else None

    def node_pool_name(self, capacity: str) -> str:
        return self.name if capacity == self.spec.capacity else f"{self.key}-{capacity}{self.suffix}"


@dataclass(frozen=True)
class VolumePlan:
    key: str
    spec: Volume
    name: str
    """The bucket's, instance's or claim's own name."""
    claim: str
    keep: bool
    """Whether it outlives a destroy."""
    location: str = ""
    """A bucket's region, or a file system's zone or region. A claim has none."""
    tier: str = ""
    """Only a file system has one."""
    size: int = 0
    """The bytes that are provisioned. A bucket has none."""
    ip_range: str | None = None
    mount_options: tuple[str, ...] = ()
    one_node: bool = False
    """A claim that only one node mounts at a time."""
    team_namespace: str | None = None
    """Where a team's claim is. Pods in another namespace cannot mount it."""
    soft_delete: int | None = None
    """For how many seconds a new bucket keeps what is deleted or overwritten; 0 is off. Only the stack's own buckets
    have it."""
    shrinks: bool = False
    size_breaks: tuple[int, ...] = ()
    """The sizes, in bytes, across which it cannot be resized."""

    @property
    def traits(self) -> VolumeKind:
        return VOLUME_KINDS[self.spec.kind]

    def namespace_in(self, cluster: ClusterPlan) -> str:
        return self.team_namespace or cluster.namespace

    def claim_for(self, cache_gib: int) -> str:
        """Returns the claim that mounts it with a file cache. Each size has its own, since it is a mount option."""
        return f"{self.claim}-cache-{cache_gib}" if cache_gib else self.claim


@dataclass(frozen=True)
class MountPlan:
    volume: VolumePlan
    path: str
    sub_path: str | None
    read_only: bool
    cache_gib: int = 0
    """Room on local SSD for a bucket's file cache."""

    @property
    def claim(self) -> str:
        return self.volume.claim_for(self.cache_gib)


@dataclass(frozen=True)
class PodPlan:
    role: str
    """`main`, or the name that the workload's kind gives it."""
    spec: PodKeys
    """The pod keys, after inheritance."""
    path: KeyPath
    inherited: frozenset[str]
    """The keys of `spec` that were written on the workload, not at `path`."""
    pool: PoolPlan
    replicas: int
    min_replicas: int
    gpus: int
    requests: Resources
    """The main container's. A zero is not requested."""
    shm: int
    sidecars: Resources
    mounts: tuple[MountPlan, ...]
    env: dict[str, str]
    helper: bool = False
    """A pod that gpuyard adds, and that runs none of the user's work."""
    pip: tuple[str, ...] = ()

    @property
    def total(self) -> Resources:
        return self.requests.plus(self.sidecars)

    @property
    def mounts_bucket(self) -> bool:
        return any(mount.volume.traits.object_store for mount in self.mounts)

    @property
    def owns_its_files(self) -> bool:
        """Whether none of its volumes can hold files that have other owners."""
        volumes = (mount.volume for mount in self.mounts)
        return all(each.traits.object_store or (each.traits.in_cluster and not each.spec.existing) for each in volumes)

    @property
    def on_fast_network(self) -> bool:
        """Whether it uses its pool's fast network, for which it must have all of its node's GPUs."""
        return bool(self.pool.fast_network) and self.gpus == self.pool.gpus

    def at(self, key: str) -> KeyPath:
        """Returns where one of the pod's keys is, or would be, written."""
        return (*(self.path[:2] if key in self.inherited else self.path), key)


@dataclass(frozen=True)
class QueuePlan:
    """One queue's quota on one pool: a Kueue ClusterQueue and its LocalQueue."""

    key: str
    name: str
    pool: PoolPlan
    gpus: int
    team: "TeamPlan | None" = None


@dataclass(frozen=True)
class TeamPlan:
    key: str
    spec: Team
    namespace: str


@dataclass(frozen=True)
class CodeStore:
    """Where code that is too large for a ConfigMap is kept: on a volume, in a registry, or else in a bucket."""

    place: str
    """The folder on the volume, the repository in the registry, or the bucket's name."""
    volume: VolumePlan | None = None
    registry: RegistryPlan | None = None
    prefix: str = ""
    """What each archive's name starts with."""

    @property
    def bucket(self) -> str | None:
        return None if self.volume or self.registry else self.place

    def address(self, code: Code) -> str:
        """Returns the archive's path on the volume, its image, or its gs:// address."""
        if self.registry:
            return f"{self.place}:{self.prefix}{code.digest}"
        return f"{'gs://' if self.bucket else ''}{self.place}/{self.prefix}{code.digest}.tar.gz"

    @property
    def identity(self) -> list[str | None]:
        """Changes when the archives move."""
        return [self.place, *((self.volume.claim, self.volume.spec.sub_path) if self.volume else ())]


@dataclass(frozen=True)
class WorkloadPlan:
    key: str
    spec: Workload
    name: str
    pods: tuple[PodPlan, ...]
    account: str
    google_account: str | None
    """The id of the account that the stack makes for it."""
    grants: dict[str, bool]
    """Bucket names, and whether it writes to each."""
    code: Code | None
    working_dir: str | None
    run: str
    """A hash of its keys and code, and of some keys of its pools and volumes. Its objects carry it."""
    after: dict[str, str] = field(default_factory=dict)
    """The jobs that must succeed first, and the kind of each."""
    needs: tuple[str, ...] = ()
    """The workloads that must be created first: those in `after` and `services`, its Ray cluster, and MLflow."""
    queue: QueuePlan | None = None
    ray_version: str | None = None
    token_auth: bool = False
    kuberay_version: Version = Version("0")
    pull_secrets: tuple[str, ...] = ()
    ray_cluster: str | None = None
    """The key of the standing Ray cluster that it uses."""
    code_store: CodeStore | None = None
    """Only if its code is large."""
    _: KW_ONLY
    kind: KindInfo
    page: Page | None = None
    """The web page that `gpuyard open` forwards."""
    endings: dict[str, Ending] = field(default_factory=dict)
    """How to tell that each job in `after` has succeeded, and that each of `services` is ready."""
    services: tuple[str, ...] = ()
    """The services that must be ready first."""
    stack_effects: dict[str, Any] = field(default_factory=dict)
    """Whatever else in the stack shapes its objects."""
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    """What is in `run` and `stack_effects`, sorted by the effect that an edit has."""
    run_id: str = ""
    """For a job: a name for its results, which changes with what it computes."""
    whole_buckets: tuple[str, ...] = ()
    """The buckets of which it also reads the settings, as gcloud does when it copies all of one."""
    own_buckets: frozenset[str] = frozenset()
    """Those in `grants` that the stack makes."""
    teams: tuple[str, ...] = ()
    """The teams that may submit it."""
    run_store: CodeStore | None = None
    """Where the large code of its submitted runs is kept."""
    code_map: str | None = None
    """The ConfigMap that holds its code, if its kind or its submission provides that."""
    labels: dict[str, str] = field(default_factory=dict)
    """Further labels for its objects and pods."""
    entry: int | None = None
    """If the job's `pool` is a list: the place in it of the entry that this is. `spec` then has that entry's keys."""
    alternatives: tuple["WorkloadPlan", ...] = ()
    """The later entries, in order. Each is the whole job on another pool, with the same names, `run` and `run_id`."""

    @property
    def entries(self) -> tuple["WorkloadPlan", ...]:
        """Every way to run it, itself first."""
        return (self, *self.alternatives)

    @property
    def may_queue(self) -> bool:
        """Whether any of its entries waits in a queue."""
        return any(each.queue for each in self.entries)

    def with_entries(self, change: Callable[["WorkloadPlan"], "WorkloadPlan"]) -> "WorkloadPlan":
        """Returns it with the same change made to every entry."""
        return replace(change(self), alternatives=tuple(map(change, self.alternatives)))

    @property
    def is_only_in_teams(self) -> bool:
        """Whether it has nothing in the stack's own namespace."""
        return self.spec.is_manual and bool(self.teams)

    @property
    def waits(self) -> bool:
        """Whether its own objects hold it back for other workloads. A submitted run is held back by its record."""
        return bool(self.endings) and not self.spec.is_manual

    @property
    def always_runs(self) -> bool:
        """Whether it holds its nodes for as long as the stack is up."""
        return not self.ends and not self.queue and not self.spec.stops_when_idle

    @property
    def ends(self) -> bool:
        return isinstance(self.spec, Run) or self.spec.is_manual

    @property
    def working_pods(self) -> list[PodPlan]:
        return [pod for pod in self.pods if not pod.helper]

    @property
    def path(self) -> KeyPath:
        return self.pods[0].path[:2]


@dataclass(frozen=True)
class OperatorPlan:
    key: str
    install: Install
    version: str
    namespace: str
    chart: str
    repository: str | None
    image: str | None
    values: dict[str, Any]
    source_image: str = ""
    """The image that the chart would pull without a mirror."""


@dataclass(frozen=True)
class Draft:
    """A stack with every default filled in. It may still break a rule, so nothing is deployed from it."""

    config: StackConfig
    spec: StackSpec
    availability: Availability
    cluster: ClusterPlan
    pools: dict[str, PoolPlan]
    """The user's pools, and on Standard the system and CPU pools."""
    volumes: dict[str, VolumePlan]
    workloads: dict[str, WorkloadPlan]
    registries: dict[str, RegistryPlan]
    queues: dict[str, QueuePlan]
    operators: dict[str, OperatorPlan]
    builds: dict[KeyPath, BuildPlan] = field(default_factory=dict)
    """The images to build, by the key that asks for each."""
    teams: dict[str, TeamPlan] = field(default_factory=dict)
    deleted_volumes: dict[str, VolumePlan] = field(default_factory=dict)
    """The volumes with `delete: true`. They are not in `volumes`, so nothing makes, mounts or prices them."""
    reach: tuple[Any, str | None] | None = None
    """The kubeconfig and context of its cluster, if the plan was made from what that has published."""

    def pull_secrets(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.registries.values() if each.spec.kind == "private")

    def code_stores(self) -> list[CodeStore]:
        return [store for each in self.workloads.values() for store in (each.code_store, each.run_store) if store]

    def entries(self) -> list[WorkloadPlan]:
        """Returns every workload, and a job with a list of pools once for each entry."""
        return [entry for workload in self.workloads.values() for entry in workload.entries]

    def pods(self) -> list[tuple[WorkloadPlan, PodPlan]]:
        """Returns every pod that can run. A job runs those of only one entry at a time."""
        return [(entry, pod) for entry in self.entries() for pod in entry.pods]

    def named_images(self) -> list[tuple[KeyPath, str]]:
        """Returns the images that the stack's keys name, each with its key."""
        cluster = self.cluster.spec
        images = [(pod.at("image"), pod.spec.reference) for _, pod in self.pods()]
        images += [
            (("cluster", "kubectlImage"), cluster.kubectl_image),
            (("cluster", "helperImage"), cluster.helper_image),
        ]
        return images + [
            (("operators", key, "image"), each.image) for key, each in self.operators.items() if each.image
        ]

    def repositories(self) -> list[tuple[str, str]]:
        """Returns the location and name of each of the project's repositories that nodes pull from."""
        images = [image for _, image in self.named_images()]
        images += [f"{each.url}/" for each in self.registries.values() if each.spec.kind == "artifact-registry"]
        places = filter(None, map(repository_of, set(images)))
        return sorted({(each.location, each.name) for each in places if each.project == self.cluster.project})

    def own_pools(self) -> list[PoolPlan]:
        return [pool for pool in self.pools.values() if not pool.built_in]


@dataclass(frozen=True)
class Plan(Draft):
    """A draft that has passed every rule. The components take only this."""
