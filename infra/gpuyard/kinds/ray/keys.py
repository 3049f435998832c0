"""The keys that Ray's kinds share."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import BeforeValidator, Field

from gpuyard.base.keys import KeyPath
from gpuyard.stack.spec.base import Model, Name, Number, Setting, Word, matching
from gpuyard.stack.spec.workloads import Image, Pod, Run, Service

_Flag = Annotated[str, matching(r"[a-z][-a-z0-9]*", "a flag of `ray start` without its dashes, such as num-cpus")]


class RayHead(Pod):
    """The Ray head. It inherits the workload's pod keys, except `pool`, `gpus`, `cpu`, `memory`, `shm`, `disk`,
    `podPatch` and `startParams`. A head with no workers inherits those too."""

    start_params: dict[_Flag, Setting] = {}
    """Flags for `ray start`."""


class RayGroup(RayHead):
    """A worker group. It inherits the workload's pod keys."""

    nodes: Number = 1
    """The number of worker pods. With `minNodes`, it is the maximum."""
    min_nodes: Number | None = None
    """Turns on Ray's autoscaler, which keeps the number of workers between this and `nodes`."""


class FaultTolerance(Model):
    """Keeps the head's state in Redis. With `true`, gpuyard starts a Redis for this cluster."""

    address: Word | None = None
    """The `host:port` of an existing Redis."""
    password_secret: Word | None = None
    """The secret that holds its password."""
    image: Image = "redis:8.2"
    """The image of the Redis that gpuyard starts."""


class Ray(Service):
    """The keys of a workload that runs Ray."""

    ray_version: Annotated[str, matching(r"\d+\.\d+\.\d+\w*", 'a full version, such as "2.53.0"')] | None = None
    """The version of Ray. Default: read from an official image's tag, or from `pip`. Required otherwise."""
    nodes: Number = 1
    """The number of worker pods, when there is no `workerGroups`. With 0, only the head runs."""
    min_nodes: Number | None = None
    """Turns on Ray's autoscaler, which keeps the number of workers between this and `nodes`."""
    start_params: dict[_Flag, Setting] = {}
    """Flags for the workers' `ray start`."""
    head: RayHead | None = None
    """Settings for the head pod. Default: no GPU, 2 CPUs and 8Gi (1 CPU and 4Gi on an existing cluster)."""
    worker_groups: Annotated[dict[Name, RayGroup], Field(max_length=20)] = {}
    """Up to 20 named groups of workers, each with its own settings."""
    fault_tolerance: Annotated[
        FaultTolerance | None, BeforeValidator(lambda v: ({} if v else None) if isinstance(v, bool) else v)
    ] = None
    """Keep the head's state in Redis, so that the cluster survives a restart of the head. Default: off."""

    def parts(self) -> dict[KeyPath, Pod]:
        head: dict[KeyPath, Pod] = {("head",): self.head} if self.head else {}
        return head | {("workerGroups", name): group for name, group in self.worker_groups.items()}

    def with_parts(self, parts: Mapping[KeyPath, Pod]) -> Self:
        changes: dict[str, object] = {"head": parts["head",]} if self.head else {}
        if self.worker_groups:
            changes["worker_groups"] = {name: parts["workerGroups", name] for name in self.worker_groups}
        return self.model_copy(update=changes)

    def other_secrets(self) -> dict[KeyPath, str | None]:
        redis = self.fault_tolerance
        return {("faultTolerance", "passwordSecret"): redis.password_secret} if redis else {}

    @property
    def takes_guests(self) -> bool:
        return not isinstance(self, Run)
