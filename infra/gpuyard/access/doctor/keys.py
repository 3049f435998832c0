"""Completes the key of a diagnosis with the name of the workload, pool or volume that the evidence is about."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel

from gpuyard.base.keys import KeyPath
from gpuyard.stack.model.plan import Draft, PodPlan, WorkloadPlan

T = TypeVar("T")
_BUILT_IN_POOL_KEYS = ("machineType", "diskSize", "maxNodes")


@dataclass(frozen=True)
class Subject:
    """What a piece of evidence is about, as far as that is known."""

    plan: Draft | None
    workload: WorkloadPlan | None
    pod: PodPlan | None
    text: str
    certain: bool
    """Whether the evidence came from the workload. Otherwise that is inferred from the text."""

    @classmethod
    def of(cls, plan: Draft | None, key: str | None, role: str | None, text: str) -> "Subject":
        workloads = plan.workloads if plan else {}
        named = ((each, (each.key, each.name)) for each in workloads.values())
        workload = workloads.get(key) if key else _the_one(named, text)
        pods = workload.pods if workload else ()
        pod = next((each for each in pods if each.role == role), None) or max(pods, key=lambda p: p.gpus, default=None)
        return cls(plan, workload, pod, text, bool(key))

    def completed(self, key: str, volume_kinds: Sequence[str]) -> str | None:
        """Returns the key as it is written in the stack file, or None if this workload or pool has no such key."""
        head, _, rest = key.replace("pools.NAME.", "pool.").replace("volumes.NAME.", "volume.").partition(".")
        field = rest.partition(".")[0]
        place: KeyPath | None
        if head == "volume":
            place = self._volume(volume_kinds)
        elif head == "pool":
            place = self._pool(field)
        elif head not in ("pod", "workload"):
            return key
        elif not (self.workload and self.pod):
            place = ("workloads", "NAME")
        elif head == "pod":
            place = self.workload.path if self.pod.helper else self.pod.at(field)[:-1]
        else:
            place = self.workload.path if _has_key(self.workload.spec, field) else None
        return ".".join(map(str, (*place, rest))) if place else None

    def _pool(self, field: str) -> KeyPath | None:
        own = self.plan.own_pools() if self.plan else []
        pool = None if self.certain else _the_one(((each, (each.key,)) for each in own), self.text)
        pool = pool or (self.pod.pool if self.pod else None)
        if pool and pool.built_in:
            sized = self.plan and self.plan.cluster.makes_pools and field in _BUILT_IN_POOL_KEYS
            return pool.path if sized else None
        return pool.path if pool else ("pools", "NAME")

    def _volume(self, kinds: Sequence[str]) -> KeyPath:
        mounted = {mount.volume.key for mount in self.pod.mounts} if self.pod else set()
        volumes = [
            each for each in (self.plan.volumes.values() if self.plan else ()) if not kinds or each.spec.kind in kinds
        ]
        for among in (volumes, [each for each in volumes if each.key in mounted]):
            if volume := _the_one(((each, (each.name, each.claim, each.key)) for each in among), self.text):
                return ("volumes", volume.key)
        return ("volumes", "NAME")


def _the_one(candidates: Iterable[tuple[T, Sequence[str]]], text: str) -> T | None:
    """Returns the only candidate, or the only one of which the text has a name."""
    pairs = list(candidates)
    if len(pairs) > 1:
        pairs = [
            (each, names)
            for each, names in pairs
            if any(re.search(rf"(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])", text) for name in names if name in text)
        ]
    return pairs[0][0] if len(pairs) == 1 else None


def _has_key(spec: BaseModel, key: str) -> bool:
    return any(key == (field.alias or name) for name, field in type(spec).model_fields.items())
