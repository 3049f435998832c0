"""Turns a workload's arguments into its entry of a stack file, following each component that they name."""

from typing import Any, TypeVar

import pulumi

from gpuyard.base.errors import GpuyardError
from pulumi_gpuyard.assembly.arguments import Sections, keys_of, later, merged, with_placeholders
from pulumi_gpuyard.assembly.site import Site, TypedComponent, wired
from pulumi_gpuyard.gke import Cluster, NodePool
from pulumi_gpuyard.storage import ClaimVolume, Volume
from pulumi_gpuyard.workloads.args import (
    ExposedArgs,
    FaultToleranceArgs,
    MountArgs,
    PodArgs,
    PoolEntryArgs,
    ProgramArgs,
    QueuedArgs,
    RayArgs,
    RunArgs,
    Workload,
    WorkloadArgs,
)
from pulumi_gpuyard.workloads.queue import Queue

C = TypeVar("C", bound=TypedComponent)
_NOT_KEYS = ("cluster", "code_volume", "mlflow", "mounts", "password")


class WorkloadEntry:
    """One workload's entry.

    `keys` is the entry, `sections` the stack around it, and `secrets` the values that go into its Secret.
    """

    def __init__(self, name: str, kind: str, args: WorkloadArgs) -> None:
        self._name = name
        self._site: Site | None = None
        self._named: list[Sections] = []
        self._may_see_pools = False
        self.secrets: dict[str, pulumi.Input[str]] = {}
        if args.cluster is not None:
            self._use(args.cluster, Cluster, "cluster")
        self.keys: dict[str, Any] = self._workload(args) | {"kind": kind}
        code_volume = self._use(args.code_volume, ClaimVolume, "code_volume").key if args.code_volume else None
        if not self._site:
            raise GpuyardError(
                f"{name} does not say where it runs. Give it a `pool`, or a `cluster` if it needs no GPU."
            )
        self.site: Site = self._site
        around = merged(*self._named)
        self._keep_off_other_pools(args)
        own = {"workloads": {name: self.keys}, "secrets": dict.fromkeys(self.secrets)}
        self.sections: Sections = merged(around, own, {"cluster": {"codeVolume": code_volume}})

    def _workload(self, args: WorkloadArgs) -> dict[str, Any]:
        changes: dict[str, object] = {}
        if args.mlflow is not None:
            self._earlier(args.mlflow, "mlflow", "mlflow")
        if (ray_cluster := getattr(args, "ray_cluster", None)) is not None:
            changes["ray_cluster"] = self._earlier(ray_cluster, "ray_cluster", "ray-cluster")
        needs = [args.needs] if isinstance(args.needs, Workload | str) else args.needs
        changes["needs"] = needs and [self._earlier(each, "needs") for each in needs]
        if isinstance(args, ProgramArgs):
            changes |= {key: later(getattr(args, key), "later") for key in ("command", "args")}
        if isinstance(args, QueuedArgs):
            changes["queue"] = None if args.queue is None else self._use(args.queue, Queue, "queue").key
        if isinstance(args, RunArgs):
            after = [args.after] if isinstance(args.after, Workload | str) else args.after
            changes["after"] = after and [self._earlier(each, "after") for each in after]
            changes["run_id"] = later(args.run_id, "later")
        if isinstance(args, RayArgs):
            changes["head"] = args.head and self._pod(args.head, "head.")
            groups = args.worker_groups
            changes["worker_groups"] = groups and {key: self._pod(each, f"{key}.") for key, each in groups.items()}
        if isinstance(redis := getattr(args, "fault_tolerance", None), FaultToleranceArgs):
            password = self._secret("gpuyard.redis", redis.password)
            places = {"address": later(redis.address, "redis:6379"), "image": later(redis.image, "image")}
            changes["fault_tolerance"] = keys_of(redis, "password", password_secret=password, **places) or True
        if isinstance(args, ExposedArgs):
            changes["password_secret"] = self._secret("gpuyard.password", args.password)
        return self._pod(args, "", **changes)

    def _pod(self, args: PodArgs, role: str, /, **changes: object) -> dict[str, Any]:
        for argument in ("mounts", "secret_env"):
            if isinstance(getattr(args, argument), pulumi.Output | list | tuple | Volume):
                raise GpuyardError(f"{self._name}: `{argument}` takes a plain dict, with a path or a name as each key.")
        mounts = [self._mount(path, each) for path, each in (args.mounts or {}).items()]
        secrets = {key: self._secret(role + key, value) for key, value in (args.secret_env or {}).items()}
        return keys_of(
            args,
            *_NOT_KEYS,
            pool=None if args.pool is None else self._pool(args.pool),
            image=later(args.image, "image"),
            setup=later(args.setup, "true"),
            env=later(args.env, ""),
            secret_env=secrets or None,
            volumes=mounts if args.mounts is not None else None,
            **changes,
        )

    def _pool(self, given: object) -> object:
        if not isinstance(given, list | tuple):
            return self._use(given, NodePool, "pool").key
        return [
            keys_of(each, pool=self._use(each.pool, NodePool, "pool").key, env=later(each.env, ""))
            if isinstance(each, PoolEntryArgs)
            else self._use(each, NodePool, "pool").key
            for each in given
        ]

    def _mount(self, path: str, given: Volume | MountArgs) -> dict[str, Any]:
        mount = given if isinstance(given, MountArgs) else MountArgs(volume=given)
        return keys_of(mount, "volume", name=self._use(mount.volume, Volume, "mounts").key, mount_path=path)

    def _secret(self, key: str, value: pulumi.Input[str] | None) -> str | None:
        if value is None:
            return None
        self.secrets[key] = value
        return key

    def _use(self, value: object, kind: type[C], argument: str) -> C:
        """Returns a component among the arguments, and adds its sections to this entry's stack."""
        component = wired(value, kind, self._name, argument, self._site)
        self._site = component.site
        self._named.append(component.sections)
        # By the class alone, so that giving an earlier job a pool does not change this one's keys, and so its run.
        self._may_see_pools |= not isinstance(component, Cluster | Volume)
        return component

    def _earlier(self, value: object, argument: str, kind: str | None = None) -> str:
        """Returns the key of another workload, and adds its sections to this entry's stack.

        Only a Ray cluster's Outputs shape this workload's pods, so no other's are waited for. No other's code is read.
        """
        other = self._use(value, Workload, argument)
        sections = self._named.pop()
        if kind and (found := sections["workloads"][other.key]["kind"]) != kind:
            raise GpuyardError(f"{self._name}: `{argument}` takes a {kind}, and {other.key} is a {found}.")
        entries = {key: each | {"code": None} for key, each in sections["workloads"].items()}
        sections = sections | {"workloads": entries}
        if kind == "ray-cluster":
            self._named.append(sections)
        else:
            self._named.insert(0, with_placeholders(sections))
        return other.key

    def _keep_off_other_pools(self, args: WorkloadArgs) -> None:
        """Keeps a pod that names no pool on the CPU nodes. In a stack file it would take the only GPU pool."""
        keys = self.keys
        workers = list(keys.get("workerGroups", {}).values()) or [keys]
        unplaced = [pod for pod in workers if "pool" not in keys | pod]
        head = keys.get("head", {})
        if any((keys | pod).get("gpus") for pod in unplaced) or (head.get("gpus") and "pool" not in head):
            raise GpuyardError(f"{self._name} asks for GPUs and names no pool for them. Give it a `pool`.")
        if self._may_see_pools and isinstance(args, RunArgs | RayArgs) and "rayCluster" not in keys:
            for pod in unplaced:
                pod["gpus"] = 0
