"""Any cluster that a kubeconfig reaches. The stack makes no nodes and no storage for it, and knows only the prices
that its pools state.

It may happen to be at Google, so GKE's names for contexts, storage classes and GPUs are understood.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.units import Limits
from gpuyard.platforms import keys
from gpuyard.platforms.gke.catalog.disks import DISK_CLASSES, DYNAMIC_CLASS
from gpuyard.platforms.gke.catalog.hardware import find_gpu
from gpuyard.platforms.keys import KIND
from gpuyard.stack.manifests import Manifest
from gpuyard.stack.model.assets import cluster_providers, plain
from gpuyard.stack.model.hardware import Availability
from gpuyard.stack.model.money import CostLine, Money
from gpuyard.stack.model.notices import Move, Place, moves_between
from gpuyard.stack.model.plan import ClusterPlan, Draft, PoolPlan, VolumePlan
from gpuyard.stack.model.state import StackState
from gpuyard.stack.platform import Copies, Platform
from gpuyard.stack.resolve.pods import anywhere
from gpuyard.stack.resolve.stack import any_cluster
from gpuyard.stack.resolve.unpriced import on_nodes
from gpuyard.stack.rules.pod_size import too_large
from gpuyard.stack.rules.storage import VOLUME_KEY
from gpuyard.stack.spec.config import StackConfig
from gpuyard.stack.spec.entries import MISSING_KEY
from gpuyard.stack.spec.stack import StackSpec
from gpuyard.stack.spec.workloads import Service

SELECTOR = Rule(
    "gpu-selector", "On an existing cluster, a pool that names its GPU needs a `nodeSelector` to find those nodes."
)
_ANY_GPU = r"(beta\.)?kubernetes\.io/(os|arch)|topology\.kubernetes\.io/.*|nvidia\.com/gpu(\.present|\.count)?"
"""Labels that nodes with different GPUs share."""
_GPU = "nvidia.com/gpu"
_OF_A_CLOUD = re.compile(
    r"^(gke_|arn:aws[-\w]*:eks:|cloud\.google\.com/|eks\.amazonaws\.com/|karpenter\.k8s\.aws/|kubernetes\.azure\.com/)"
    r"|\.eksctl\.io$"
)
"""The contexts and the node labels that tell of GKE, EKS or AKS."""


def _cluster(spec: StackSpec, config: StackConfig, known: Availability) -> ClusterPlan:
    # Other clusters have a class called `standard` too, so only the names that say so count.
    classes = tuple(name for name in (*DISK_CLASSES, DYNAMIC_CLASS) if name != "standard")
    at_google = (spec.cluster.context or "").startswith("gke_")  # as gcloud names it
    return replace(any_cluster(spec, config), disk_classes=classes, mounts_driver=at_google)


def _pool(pool: PoolPlan, cluster: ClusterPlan, known: Availability) -> PoolPlan:
    spec = pool.spec
    limit = Limits(spec.node_cpu, spec.node_memory)
    written = [
        {"operator": "Equal" if toleration.value else "Exists", **toleration.model_dump(exclude_none=True)}
        for toleration in spec.tolerations
    ]
    return replace(
        pool,
        gpu_type=spec.gpu,
        gpus=spec.gpus_per_node,
        slots=spec.gpus_per_node,
        node_selector=spec.node_selector,
        tolerations=(*([{"key": spec.gpu_resource, "operator": "Exists"}] if spec.gpus_per_node else []), *written),
        pod_limit=limit,
        pod_budget=limit,
        in_cloud=any(_OF_A_CLOUD.search(each) for each in (cluster.spec.context or "", *spec.node_selector)),
    )


def _beside_volume(plan: Draft, volume: VolumePlan, pool: PoolPlan) -> Manifest:
    return {"tolerations": list(pool.tolerations), "nodeSelector": pool.node_selector if volume.one_node else None}


def _check(plan: Draft) -> Iterator[Finding]:
    if not plan.cluster.spec.context:
        message = "an existing cluster needs a context, so that switching kubectl's default never moves the stack"
        yield MISSING_KEY.error(("cluster", "context"), message, "add one of: kubectl config get-contexts")
    yield from keys.check(plan)
    yield from _cloud_storage(plan)
    if plan.cluster.spec.existing:
        at = ("cluster", "existing")
        message = "this key names a GKE cluster, and kind: existing already uses the one that `context` names"
        yield KIND.error(
            at, message, "or set cluster.kind to standard or autopilot, with name and location", {at: None}
        )
    if ("cluster",) not in plan.spec.incomplete:
        yield from _cloud_accounts(plan)
    for pool in plan.own_pools():
        if pool.spec.gpu and pool.gpus and pool.spec.gpu_resource == _GPU:
            yield from _selector(pool, pool.spec.gpu)
    for _, pod in plan.pods():
        yield from too_large(plan, pod, partial(_advise, pod.pool))


def _advise(pool: PoolPlan, index: int, most: str) -> tuple[str, str]:
    return f"a node of {pool.key} has {most}", ""


def _cloud_storage(plan: Draft) -> Iterator[Finding]:
    for key, volume in plan.volumes.items():
        if not volume.traits.in_cluster:
            fix = "make a PersistentVolumeClaim for it, and use kind: claim with existing: true"
            yield KIND.error(
                ("volumes", key, "kind"), f"a {volume.spec.kind} needs a standard or autopilot cluster", fix
            )
        if volume.spec.copy_from:
            at, message = ("volumes", key, "copyFrom"), "only on GKE can gpuyard give the copy a Google identity"
            yield VOLUME_KEY.error(at, message, "and copy in a job that others name in `after`", {at: None})
    for key, registry in plan.registries.items():
        if registry.spec.kind == "artifact-registry":
            yield KIND.error(("registries", key, "kind"), "only a GKE stack creates a repository", "use kind: private")


def _cloud_accounts(plan: Draft) -> Iterator[Finding]:
    cluster = plan.cluster.spec.model_dump(by_alias=True, exclude_defaults=True)
    for key in (each for each in ("secureBoot", "kmsKey", "grantKmsKey", "nodeAccount") if each in cluster):
        at = ("cluster", key)
        yield KIND.error(at, "this key is for standard and autopilot clusters", "or change cluster.kind", {at: None})
    for workload in (each for each in plan.workloads.values() if each.path[0] == "workloads"):
        written = workload.spec.written("roles", "google_account")
        for path in ((*workload.path, name) for name, value in written.items() if value):
            yield KIND.error(path, "only on GKE does a workload have a Google account", edit={path: None})


def _selector(pool: PoolPlan, gpu: str) -> Iterator[Finding]:
    at, label = (*pool.path, "gpu"), "cloud.google.com/gke-accelerator"
    wanted, selected = find_gpu(gpu), find_gpu(pool.node_selector.get(label, ""))
    if wanted and selected and wanted != selected:
        yield SELECTOR.error(at, f"the nodeSelector chooses {selected.name}, not {gpu}", edit={at: selected.name})
    elif all(re.fullmatch(_ANY_GPU, key) for key in pool.node_selector):
        fix = (
            f"add a nodeSelector with a label from: kubectl get nodes -L nvidia.com/gpu.product,{label}. "
            f"If any GPU will do, or to leave a running job alone, add {SELECTOR.name} to checks.ignore"
        )
        yield SELECTOR.error(at, f"nothing selects {gpu} nodes, so this pool's pods would take any GPU", fix)


def _pods_per_hour(cluster: ClusterPlan, pool: PoolPlan, pods: Copies, min_nodes: int) -> Money:
    return on_nodes(Money.of(pool.spec.price, f"the nodes of {pool.key}"), pool, pods, min_nodes)


def _own_costs(plan: Draft) -> Iterator[CostLine]:
    yield CostLine.steady("cluster", Money().without("the existing cluster"))
    for key, workload in plan.workloads.items():
        if isinstance(workload.spec, Service) and workload.spec.expose != "none":
            yield CostLine.steady(f"load balancer {key}", Money().without("a load balancer"))


def _deployed(state: StackState) -> Iterator[Place]:
    used = {each.provider for each in state.resources}
    for each in cluster_providers(state):
        # With nothing on it yet, a context that was misspelt can simply be corrected.
        if each.inputs.get("context") and each.urn in used:
            yield {"cluster.kind": "existing", "cluster.context": plain(each.inputs["context"])}


def _moves(plan: Draft, state: StackState, places: Iterable[Place]) -> list[Move]:
    context = plan.cluster.access(plan.config.project.root)[1] or "unset"
    return moves_between({"cluster.kind": "existing", "cluster.existing": "false", "cluster.context": context}, places)


PLATFORM = Platform(
    cluster=_cluster,
    pool=_pool,
    general_pools=lambda cluster: [anywhere()],
    beside_volume=_beside_volume,
    check=_check,
    pods_per_hour=_pods_per_hour,
    volume_per_month=lambda plan, volume: Money.of(None, f"the {volume.spec.kind} {volume.name}"),
    own_costs=_own_costs,
    by_use=lambda plan: [
        "whatever the cluster's provider bills for storage, network traffic, logs and metrics",
        "taxes",
    ],
    deployed=_deployed,
    moves=_moves,
)
