"""Resolves workloads: their pods, identity, order, queue, and the hash that tells one run from the next."""

import re
import shlex
from functools import cache
from typing import Any

from gpuyard.findings import KeyPath
from gpuyard.plan.code import read_code
from gpuyard.plan.model import Plan, PodPlan, PoolPlan, QueuePlan, VolumePlan, WorkloadPlan
from gpuyard.plan.names import RESERVED_PREFIX, digest
from gpuyard.plan.operators import numbers, operator_version
from gpuyard.plan.pods import RAY_AUTOSCALER, SIZE_KEYS, PodResolver, inherit
from gpuyard.plan.queues import queue_key
from gpuyard.spec.workloads import Job, Mlflow, Ray, RayCluster, RayHead, RayJob, Run, Workload, Workspace
from gpuyard.units import MIB, Resources

MLFLOW_PORT = 5000
WORKSPACE_PORT = 8888
RAY_DASHBOARD_PORT = 8265
CODE_DIR = "/code"
COPY_IMAGE = "gcr.io/google.com/cloudsdktool/google-cloud-cli:stable"

_OFFICIAL_RAY_TAG = re.compile(r"(?:.*/)?(?:rayproject|anyscale)/ray(?:-ml|-llm)?:(\d+\.\d+\.\d+)(?:[-.@].*)?")
# The keys of a pool or volume that a pod's manifest is made from. Changing any other does not start a job again.
_POOL_KEYS = ("gpu", "gpus_per_node", "machine_type", "capacity", "fallback", "taints", "sharing", "fast_network")
_POOL_KEYS_ELSEWHERE = ("zones", "reservation", "node_selector", "tolerations", "gpu_resource", "extra_resources")
_VOLUME_KEYS = ("kind", "name", "mount_path", "sub_path", "read_only", "mount_options", "profile")


def ray_version_of(image: str | None) -> str | None:
    """From the tag of an official image, or of a mirror that keeps its path."""
    match = _OFFICIAL_RAY_TAG.fullmatch(image or "")
    return match[1] if match else None


def copy_job_key(volume: str) -> str:
    return f"{RESERVED_PREFIX}copy-{volume}"


class WorkloadResolver:
    def __init__(self, plan: Plan, general: list[PoolPlan]) -> None:
        self._plan, self._pods = plan, PodResolver(plan, general)
        self._specs = {key: spec for key, spec in plan.spec.workloads.items() if spec.enabled}
        self._ray_clusters = [key for key, spec in self._specs.items() if isinstance(spec, RayCluster)]
        self._mlflows = [key for key, spec in self._specs.items() if isinstance(spec, Mlflow)]
        self._kuberay = numbers(operator_version(plan, "kuberay"))
        root = plan.config.project.root
        self._code = cache(lambda folder: read_code(root / folder, root))

    def resolve(self) -> dict[str, WorkloadPlan]:
        copies = [self._copy_job(volume) for volume in self._plan.volumes.values() if volume.spec.copy_from]
        own = [self._workload(key, spec, ("workloads", key)) for key, spec in self._specs.items()]
        return {workload.key: workload for workload in (*copies, *own)}

    def _workload(self, key: str, spec: Workload, path: KeyPath) -> WorkloadPlan:
        cluster = self._plan.cluster
        ray_cluster = getattr(spec, "ray_cluster", None)
        if isinstance(spec, Workspace) and not ray_cluster and len(self._ray_clusters) == 1:
            ray_cluster = self._ray_clusters[0]
        pods = self._ray_pods(spec, path) if isinstance(spec, Ray) else [self._plain_pod(spec, path)]
        given = self._addresses(spec, ray_cluster)
        pods = [pod._replace(env=given | pod.env) for pod in pods]
        grants: dict[str, bool] = {}
        for mount in (mount for pod in pods for mount in pod.mounts if mount.volume.spec.kind == "bucket"):
            grants[mount.volume.name] = grants.get(mount.volume.name, False) or not mount.read_only
        code = self._code(spec.code) if spec.code else None
        version = self._ray_version(self._specs.get(ray_cluster or "", spec))
        return WorkloadPlan(
            key=key,
            spec=spec,
            name=cluster.object_name(key),
            pods=tuple(pods),
            account=f"{key}-{cluster.names.tag}",
            google_account=cluster.names.google("workload", key, limit=30) if cluster.on_gke else None,
            grants=grants,
            code=code,
            working_dir=spec.working_dir or (CODE_DIR if code else None),
            run=digest(
                self._written(spec, pods), code and code.digest, {} if isinstance(spec, Run) else given, length=16
            ),
            after=self._after(spec, pods) if isinstance(spec, Run) and path[0] == "workloads" else {},
            queue=self._queue(spec, pods) if isinstance(spec, Run) else None,
            ray_version=version,
            token_auth=numbers(version or "") >= (2, 52) and self._kuberay >= (1, 6),
            kuberay=self._kuberay,
            pull_secrets=tuple(each.name for each in self._plan.registries.values() if each.spec.kind == "private"),
            ray_cluster=ray_cluster,
        )

    def _plain_pod(self, spec: Workload, path: KeyPath) -> PodPlan:
        works = isinstance(spec, Run)
        return self._pods.resolve("main", inherit(spec), path, works=works, replicas=getattr(spec, "nodes", 1))

    def _ray_pods(self, spec: Ray, path: KeyPath) -> list[PodPlan]:
        submitter = [self._submitter(spec, path)] if isinstance(spec, RayJob) else []
        if isinstance(spec, RayJob) and spec.ray_cluster:
            return submitter
        workers = [
            self._pods.resolve(
                name,
                inherit(spec, group),
                (*path, "workerGroups", name),
                works=True,
                replicas=group.nodes,
                min_replicas=group.min_nodes,
            )
            for name, group in sorted(spec.worker_groups.items())
        ]
        if not workers and spec.nodes:
            workers = [
                self._pods.resolve(
                    "workers", inherit(spec), path, works=True, replicas=spec.nodes, min_replicas=spec.min_nodes
                )
            ]
        # A head that is alone does the work, so it takes the size that the workload names.
        keys = inherit(spec, spec.head, SIZE_KEYS | {"start_params", "pod_patch"} if workers else frozenset())
        sidecars = RAY_AUTOSCALER if any(pod.min_replicas < pod.replicas for pod in workers) else Resources()
        head = self._pods.resolve("head", keys, (*path, "head"), works=False, sidecars=sidecars)
        redis = []
        if spec.fault_tolerance and not spec.fault_tolerance.address:
            redis = [self._helper("redis", head.spec, path, image=spec.fault_tolerance.image)]
        return [head, *workers, *submitter, *redis]

    def _submitter(self, spec: RayJob, path: KeyPath) -> PodPlan:
        """Hands the command to Ray and follows its log. It needs Ray, so it starts as the head does."""
        home = self._specs.get(spec.ray_cluster or "", spec)
        head, _ = inherit(home, getattr(home, "head", None), SIZE_KEYS)
        own = spec if spec.ray_cluster else head
        return self._helper(
            "submitter",
            head,
            path,
            image=own.image or head.image,
            env=own.env,
            secret_env=own.secret_env,
            setup=head.setup,
            volumes=head.volumes if head.setup else [],
        )

    def _helper(self, role: str, head: RayHead, path: KeyPath, **keys: Any) -> PodPlan:
        """A small pod that goes where the head goes, unless that is a GPU node."""
        pool = self._plan.pools.get(head.pool or "")
        home = pool.key if pool and not pool.gpus else None
        spec = RayHead.model_construct(pool=home, gpus=0, cpu=200, memory=512 * MIB, **keys)
        return self._pods.resolve(role, (spec, frozenset()), path, works=False)

    def _copy_job(self, volume: VolumePlan) -> WorkloadPlan:
        source = volume.spec.copy_from or ""
        spec = Job.model_validate(
            {
                "kind": "job",
                "image": COPY_IMAGE,
                "gpus": 0,
                "command": f"umask 000; gcloud storage rsync --recursive {shlex.quote(source)} /target",
                "volumes": [{"name": volume.key, "mountPath": "/target", "readOnly": False}],
                "retries": 2,
            }
        )
        job = self._workload(copy_job_key(volume.key), spec, ("volumes", volume.key))
        return job._replace(grants={source.split("/")[2]: False}, run=digest(source, volume.name, length=16))

    def _addresses(self, spec: Workload, ray_cluster: str | None) -> dict[str, str]:
        name = self._plan.cluster.object_name
        env = {}
        if len(self._mlflows) == 1 and not isinstance(spec, Mlflow):
            env["MLFLOW_TRACKING_URI"] = f"http://{name(self._mlflows[0])}:{MLFLOW_PORT}"
        if ray_cluster and isinstance(spec, Workspace):
            env["RAY_ADDRESS"] = f"ray://{name(ray_cluster)}-head-svc:10001"
            env["RAY_API_SERVER_ADDRESS"] = f"http://{name(ray_cluster)}-head-svc:{RAY_DASHBOARD_PORT}"
        return env

    def _after(self, spec: Run, pods: list[PodPlan]) -> dict[str, str]:
        """A job that is switched off is not waited for."""
        copies = {copy_job_key(m.volume.key) for pod in pods for m in pod.mounts if m.volume.spec.copy_from}
        own = {key: self._specs[key].kind for key in spec.after if key in self._specs}
        return dict.fromkeys(sorted(copies), "job") | own

    def _queue(self, spec: Run, pods: list[PodPlan]) -> QueuePlan | None:
        pool = next((pod.pool.key for pod in pods if pod.gpus), "")
        return self._plan.queues.get(queue_key(spec.queue, pool))

    def _ray_version(self, spec: Workload) -> str | None:
        if not isinstance(spec, Ray):
            return None
        return spec.ray_version or ray_version_of((spec.head and spec.head.image) or spec.image)

    def _written(self, spec: Workload, pods: list[PodPlan]) -> list[Any]:
        own = {key: value for key, value in spec.written().items() if key not in ("code", "enabled")}
        keys = _POOL_KEYS if self._plan.cluster.kind == "standard" else _POOL_KEYS + _POOL_KEYS_ELSEWHERE
        pools = {pod.pool.key: pod.pool.spec.written(*keys) for pod in pods if not pod.pool.built_in}
        volumes = {mount.volume.key: mount.volume.spec.written(*_VOLUME_KEYS) for pod in pods for mount in pod.mounts}
        return [own, pools, volumes]
