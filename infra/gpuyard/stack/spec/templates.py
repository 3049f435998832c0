"""The keys by which a workspace or a service becomes a template."""

from typing import Annotated, Literal

from gpuyard.stack.spec.base import AnyCase, Duration
from gpuyard.stack.spec.workloads import Run, Workload


class Submittable(Workload):
    """The keys of a workload that stays up, and that each user can also start for themselves."""

    start: Annotated[Literal["auto", "manual"], AnyCase] = "auto"
    """With `manual` it is only a template: `pulumi up` prepares it, and `gpuyard submit` starts one for the user."""
    time_limit: Duration | None = None
    """For a template: each run is stopped this long after its turn has come."""

    @property
    def is_manual(self) -> bool:
        return self.start == "manual"

    @property
    def as_run(self) -> Run | None:
        shared = {key: value for key, value in self if key in Run.model_fields}
        return Run.model_construct(self.model_fields_set & shared.keys(), **shared) if self.is_manual else None
