"""Finds the plan of a stack that may be up: in its file, or in the state if a program made it from components."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import StackRefused
from gpuyard.base.text import listing
from gpuyard.plan.checking import check, check_sections
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.model.state import ComponentRecord, StackState
from gpuyard.stack.spec.config import StackConfig
from gpuyard.stack.spec.project import Project
from gpuyard.stack.spec.yamlfile import read_yaml

if TYPE_CHECKING:
    from gpuyard.clients.engine import Engine

_MAIN = "gpuyard:index:GpuStack::gpuyard"
"""How the URN ends of the component that `pulumi_gpuyard.main` makes from a stack file."""


@dataclass(frozen=True)
class FoundStack:
    config: StackConfig
    draft: Draft | None = None
    """What the stack file describes. None if a program made the stack from components."""
    records: tuple[ComponentRecord, ...] = ()

    def draft_of(self, cluster: str | None = None) -> Draft:
        """Returns the plan to reach the stack's workloads by. `cluster` chooses among those of a program."""
        if self.draft and not cluster:
            return self.draft
        names, stack = sorted({each.cluster for each in self.records}), self.config.stack
        if self.draft:
            raise GpuyardError(f"{stack} is a stack file, which has one cluster. Leave --cluster out.")
        if not names:
            raise GpuyardError(
                f"{stack} was made by a program from plan_stack, which leaves no plan for this command to read.",
                "Use kubectl, or make the stack from a stack file or from pulumi_gpuyard.gke, .storage and .workloads.",
            )
        chosen = cluster or (names[0] if len(names) == 1 else None)
        if chosen not in names:
            raise GpuyardError(f"Say which cluster of {stack}, with --cluster: {listing(names)}.")
        sections: dict[str, Any] = {}
        for record in (each for each in self.records if each.cluster == chosen):
            for key, value in record.sections.items():
                sections[key] = sections[key] | value if key in sections else value
        checked = check_sections(sections, self.config.project, stack, chosen)
        draft = checked.draft or checked.plan()
        draft.config.address, draft.config.others = self.config.address, self.config.others
        return draft


def engine_of(config: StackConfig) -> "Engine":
    from gpuyard.clients.engine import Engine  # Pulumi's SDK is slow to load, and an existing cluster needs none

    return Engine(config.project.root, config.address)


def find_stack(project: Project, address: str | None) -> FoundStack:
    """Finds a stack whatever errors its file has, so that one that is up stays within reach while it is edited."""
    files = project.stack_files()
    name = address or (next(iter(files)) if len(files) == 1 else "")
    bare = StackConfig(project, name.rpartition("/")[2])
    if name and not _has_config(project, files.get(bare.stack)) and (found := _from_components(bare, name)):
        return found
    config = StackConfig.load(project.stack_file(address), project)
    config.address = address or config.stack
    if not config.describes_stack and (found := _from_components(config, config.address)):
        return found
    checked = check(config)
    # With a circle of `after`, or a file that was read only in part, no order of the workloads can be trusted.
    if not checked.draft or any(
        each.severity == "error" and each.rule in ("after", "file") for each in checked.findings
    ):
        raise StackRefused(checked.findings)
    return FoundStack(config, checked.draft)


def _from_components(config: StackConfig, address: str) -> FoundStack | None:
    config.address = address
    try:
        state = engine_of(config).state()
    except GpuyardError:
        state = StackState()
    ours = [each for each in state.resources if each.is_ours]
    if not ours or any(each.urn.endswith(_MAIN) for each in ours):
        return None
    return FoundStack(config, records=tuple(filter(None, map(ComponentRecord.of, ours))))


def _has_config(project: Project, file: Path | None) -> bool:
    """Tells whether a stack has a file, and some config. A program of components may have neither."""
    if file is None:
        return False
    data = read_yaml(file).data
    return bool((isinstance(data, dict) and data.get("config")) or project.settings.get("config"))
