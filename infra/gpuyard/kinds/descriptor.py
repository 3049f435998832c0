"""The descriptor of a workload kind."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gpuyard.base.findings import Finding
from gpuyard.stack.manifests.objects import Objects
from gpuyard.stack.model.plan import Draft, WorkloadPlan
from gpuyard.stack.resolve.kind import KindResolver, S


@dataclass(frozen=True, kw_only=True)
class Kind(KindResolver[S]):
    """All that gpuyard knows about a kind. Only `name`, `token`, `model` and `build` have no default.

    The fields that lower layers read are declared there, in `KindInfo` and `KindResolver`.
    """

    build: Callable[[S, Objects], None]
    """Adds its Kubernetes objects."""
    check: Callable[[S, Draft, WorkloadPlan], Iterable[Finding]] = lambda spec, draft, workload: ()
    """Applies its own rules, beside those in `gpuyard.stack.rules`."""
