"""The options that the commands share, and the plan that `--stack` names."""

import contextlib
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import StackRefused
from gpuyard.stack.spec.project import Project

if TYPE_CHECKING:
    from gpuyard.plan import Plan

_NO_SECTIONS = (
    "This command reads the gpuyard: sections of a stack file, and this one has none. If the program makes the stack "
    "from components, use pulumi preview and pulumi up; status, logs, exec, open, cp, doctor and down work on it."
)


def _stack_names() -> list[str]:
    """Returns the stacks' names for completion, which has nowhere to show an error."""
    with contextlib.suppress(GpuyardError):
        return list(Project.here().stack_files())
    return []


def workload_names(context: typer.Context) -> list[str]:
    """Returns the workloads' names for completion: those of the stack that is named so far, or else of all."""
    from gpuyard.plan import check_file  # slow to load, and `runs` does without

    with contextlib.suppress(GpuyardError):
        project = Project.here()
        drafts = (check_file(file, project).draft for file in project.chosen(context.params.get("stack")))
        return sorted({key for draft in drafts if draft for key in draft.workloads})
    return []


def stack_option(help_: str) -> Any:
    return typer.Option("--stack", "-s", help=help_, autocompletion=_stack_names)


Stack = Annotated[str | None, stack_option("The stack to use. Can be left out if the project has only one.")]
AnyStack = Annotated[str | None, stack_option("Use only this stack. Default: all stacks.")]
Cluster = Annotated[
    str | None, typer.Option(help="The name of the gke.Cluster to use, if your own Pulumi program creates several.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


def load_plan(stack: str | None) -> "Plan":
    """Returns the checked plan of a stack file."""
    from gpuyard.plan import check_file  # slow to load, and `runs` does without

    project = Project.here()
    checked = check_file(project.stack_file(stack), project)
    if checked.draft and not checked.draft.config.describes_stack:
        raise StackRefused(checked.findings, _NO_SECTIONS)
    plan = checked.plan()
    plan.config.address = stack or plan.config.stack
    return plan


Workload = Annotated[
    str | None,
    typer.Argument(help="The name of a workload or run. Default: the only workload.", autocompletion=workload_names),
]
