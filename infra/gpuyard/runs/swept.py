"""Holds every value of a sweep to the rules for `env`. A run's plan has only the first."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuyard.base.findings import StackRefused
from gpuyard.stack.model.plan import Draft, WorkloadPlan
from gpuyard.stack.rules import outputs, variables


def require_sound_values(plan: Draft, workload: WorkloadPlan, sweep: Mapping[str, Sequence[str]]) -> None:
    """Raises StackRefused for a value that names a volume which is not mounted, or a variable that would not expand."""
    for name, values in sweep.items():
        for value in (each for each in values[1:] if "/" in each or "$" in each):
            spec = workload.spec.model_copy(update={"env": workload.spec.env | {name: value}})
            run = replace(plan, workloads=plan.workloads | {workload.key: replace(workload, spec=spec)})
            errors = [
                each
                for each in (*variables.check(run), *outputs.check(run))
                if each.severity == "error" and each.path == (*workload.path, "env", name)
                if each.rule not in plan.spec.ignored
            ]
            if errors:
                raise StackRefused(errors, f"Nothing was submitted. The value is in --sweep {name}.")
