"""What a stack's file says, as far as that can be known. A stack must come down whatever has become of its file."""

import contextlib
import copy
from dataclasses import dataclass

from gpuyard.access.stacks import engine_of, find_stack
from gpuyard.base.errors import GpuyardError
from gpuyard.plan import Checked, check
from gpuyard.plan.checking import reported
from gpuyard.plan.guards.moves import moves
from gpuyard.platforms.live import live_platform, live_platform_in
from gpuyard.stack.model.names import STACK_LABEL
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.model.state import StackState
from gpuyard.stack.spec.config import StackConfig
from gpuyard.stack.spec.project import Project


@dataclass(frozen=True)
class StackFile:
    config: StackConfig
    draft: Draft | None = None
    """None if a program made the stack from components, or if the file cannot be read."""
    readable: bool = True


def read_stack_file(project: Project, address: str | None) -> StackFile:
    """Finds a stack. A file that is broken or missing is an error only if nothing of the stack is left to act on."""
    try:
        found = find_stack(project, address)
    except GpuyardError:
        files = project.stack_files()
        if not (name := address or (next(iter(files)) if len(files) == 1 else None)):
            raise
        config = StackConfig(project, name.rpartition("/")[2])
        config.address = name
        with contextlib.suppress(GpuyardError):
            state = engine_of(config).state()
            if state.is_up or state.pending:
                return _read_in_part(config)
        raise
    return StackFile(found.config, found.draft)


def _read_in_part(bare: StackConfig) -> StackFile:
    with contextlib.suppress(GpuyardError):
        config = StackConfig.load(bare.project.stack_file(bare.stack), bare.project)
        config.address = bare.address
        checked = check(config)
        if checked.draft and all(each.rule != "file" for each in checked.findings):
            return StackFile(config, checked.draft)
    return StackFile(bare, readable=False)


def has_moved(draft: Draft, state: StackState) -> bool:
    """Tells whether a file describes another cluster than the state holds. No update can then apply it."""
    cluster = draft.cluster
    if any(each.labels.get(STACK_LABEL) not in (None, cluster.names.prefix) for each in state.resources):
        return True
    project = live_platform_in(*state.resources).deployed_place(draft, state).get("gcp:project")
    if project and project != (cluster.project if cluster.has_cloud else None):
        return True
    return bool(moves(draft, state.held()))


def where_deployed(draft: Draft, state: StackState) -> Draft:
    """Returns what a file would describe in the state's project and place, which decide its storage's names."""
    if not (place := live_platform_in(*state.resources).deployed_place(draft, state)):
        return draft
    config = copy.copy(draft.config)
    config.sections = config.sections | place
    return check(config).draft or draft


def check_live(checked: Checked) -> Checked:
    """Adds what only the stack's cloud can tell."""
    if not (plan := checked.draft):
        return checked
    return Checked(plan, reported(plan, live_platform(plan.cluster).check(plan, checked.findings)))
