"""Resolves one pod: its pool, its size and its mounts."""

from dataclasses import replace
from typing import Any

from pydantic.alias_generators import to_camel

from gpuyard.base.keys import KeyPath
from gpuyard.base.units import GIB, MIB, Limits, Resources, round_down
from gpuyard.stack.model.plan import ClusterPlan, Draft, MountPlan, PodPlan, PoolPlan
from gpuyard.stack.resolve import autopilot
from gpuyard.stack.spec.workloads import Pod, RayHead, Service

FUSE_SIDECAR = Resources(250, 256 * MIB, 5 * GIB)
LOGIN_SIDECAR = Resources(50, 128 * MIB)

SIZE_KEYS = frozenset({"pool", "gpus", "cpu", "memory", "shm", "disk"})


def fuse_sidecar(cluster: ClusterPlan, gpus: int, main_disk: int) -> Resources:
    """Returns what the sidecar that mounts a pod's buckets requests."""
    return autopilot.fuse_sidecar(gpus, main_disk) if cluster.kind == "autopilot" else FUSE_SIDECAR


def login_sidecar(spec: Pod) -> Resources:
    """Returns what the container that asks for a workload's password requests, if there is one."""
    return LOGIN_SIDECAR if isinstance(spec, Service) and spec.needs_login else Resources()


def inherit(base: Pod, own: Pod | None = None, without: frozenset[str] = frozenset()) -> tuple[RayHead, frozenset[str]]:
    """Returns the keys of `own` over those of `base`, and the file's names for the ones that came from `base`."""
    keys = {key: getattr(base, key) for key in RayHead.model_fields if hasattr(base, key) and key not in without}
    written = (own.model_fields_set & RayHead.model_fields.keys()) if own else set()
    inherited = frozenset(to_camel(key) for key in (base.model_fields_set & keys.keys()) - written)
    for key in written:
        value = getattr(own, key)
        if key in ("env", "secret_env", "start_params"):
            value = keys.get(key, {}) | value
        keys[key] = [*keys.get(key, []), *value] if key == "setup" else value
    return RayHead.model_construct(**{"start_params": {}, "pod_patch": {}, **keys}), inherited


class PodResolver:
    def __init__(self, plan: Draft, general: list[PoolPlan], code_in_bucket: int = 0) -> None:
        """Prepares for one workload's pods.

        `code_in_bucket` is the size of the workload's code, if its pods read that from a bucket.
        """
        self.plan, self._general, self._code_in_bucket = plan, general, code_in_bucket
        self._gpu_pools = [pool for pool in plan.pools.values() if pool.gpus]

    def resolve(
        self,
        role: str,
        keys: tuple[RayHead, frozenset[str]],
        path: KeyPath,
        *,
        fills_node: bool,
        replicas: int = 1,
        min_replicas: int | None = None,
        sidecars: Resources = Resources(),
    ) -> PodPlan:
        """Resolves one pod.

        With `fills_node`, it takes a whole node of the only GPU pool unless its keys say otherwise.
        """
        spec, inherited = keys
        mounts = self._mounts(spec)
        pool = self._named_pool(spec, fills_node)
        gpus = spec.gpus if spec.gpus is not None else 0 if not pool else 1 if pool.spec.sharing else pool.slots
        on_autopilot = self.plan.cluster.kind == "autopilot"
        disk = autopilot.disk_for(spec, gpus, self._code_in_bucket) if on_autopilot else spec.disk or 0
        if self._code_in_bucket or any(mount.volume.spec.kind == "bucket" for mount in mounts):
            sidecars = sidecars.plus(fuse_sidecar(self.plan.cluster, gpus, disk))
        requests = replace(self._size(spec, pool, gpus, sidecars, fills_node), disk=disk)
        if not pool:
            fitting = (each for each in self._general if each.pod_budget.allows(requests.plus(sidecars)))
            pool = next(fitting, self._general[-1])
        cached = [mount for mount in mounts if mount.volume.spec.profile == "training" and pool.local_ssds]
        if cached and pool.machine:
            # Half of the pod's part of the SSDs; images and scratch files take the rest.
            gib = pool.local_ssds * pool.machine.ssd_gib * max(gpus, 1) // max(pool.slots, 1) // 2 // len(cached)
            mounts = tuple(replace(mount, cache_gib=gib) if mount in cached else mount for mount in mounts)
        shm = spec.shm or round_down(requests.memory // 2)
        least = replicas if min_replicas is None else min_replicas
        return PodPlan(
            role, spec, path, inherited, pool, replicas, least, gpus, requests, shm, sidecars, mounts, spec.env
        )

    def helper(self, role: str, beside: Pod, path: KeyPath, **keys: Any) -> PodPlan:
        """Returns a small pod of gpuyard's own that goes where `beside` goes, unless that is a GPU node."""
        pool = self.plan.pools.get(beside.pool or "")
        home = pool.key if pool and not pool.gpus else None
        spec = RayHead.model_construct(pool=home, gpus=0, cpu=200, memory=512 * MIB, **keys)
        return replace(self.resolve(role, (spec, frozenset()), path, fills_node=False), helper=True)

    def _named_pool(self, spec: Pod, fills_node: bool) -> PoolPlan | None:
        unresolved = replace(self._general[0], valid=False)
        if spec.pool:
            return self.plan.pools.get(spec.pool, unresolved)
        if not (spec.gpus or (fills_node and spec.gpus is None)):
            return None
        if len(self.plan.spec.declared("pools")) > len(self.plan.pools) or len(self._gpu_pools) > 1:
            return unresolved
        return self._gpu_pools[0] if self._gpu_pools else unresolved if spec.gpus else None

    def _size(self, spec: Pod, pool: PoolPlan | None, gpus: int, sidecars: Resources, fills_node: bool) -> Resources:
        cluster = self.plan.cluster
        cpu, memory = (2000, 8 * GIB) if cluster.on_gke else (1000, 4 * GIB)
        if pool and (gpus or (fills_node and not pool.slots and pool.pod_budget != Limits())):
            part, of = (min(gpus, pool.slots), pool.slots) if gpus and pool.slots else (1, 1)
            share = Resources(*(amount * part // of for amount in pool.pod_budget.or_else(Resources()).amounts)).minus(
                sidecars
            )
            cpu = max(share.cpu - share.cpu % (1000 if share.cpu >= 4000 else 100), 100) if pool.pod_budget.cpu else 0
            memory = max(round_down(share.memory), 256 * MIB) if pool.pod_budget.memory else 0
        elif home := pool or (self._general[0] if len(self._general) == 1 else None):
            free = home.pod_budget.or_else(Resources()).minus(sidecars)
            cpu = min(cpu, max(free.cpu, 100)) if home.pod_budget.cpu else cpu
            memory = min(memory, max(round_down(free.memory), 256 * MIB)) if home.pod_budget.memory else memory
        return Resources(spec.cpu or cpu, spec.memory or memory)

    def _mounts(self, spec: Pod) -> tuple[MountPlan, ...]:
        return tuple(
            MountPlan(
                volume,
                mount.mount_path or volume.spec.mount_path or f"/{volume.key}",
                mount.sub_path or volume.spec.sub_path,
                volume.spec.read_only if mount.read_only is None else mount.read_only,
            )
            for mount in spec.volumes
            if (volume := self.plan.volumes.get(mount.name))
        )
