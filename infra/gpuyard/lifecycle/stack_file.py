"""What a stack's file says, as far as that can be known. A stack must come down whatever has become of its file."""

import contextlib
import copy
from dataclasses import dataclass

from gpuyard.access.stacks import engine_of, find_stack
from gpuyard.base.errors import GpuyardError
from gpuyard.plan import check
from gpuyard.plan.guards.moves import moves
from gpuyard.platforms.gke.guards.moves import found_address
from gpuyard.stack.model.google_types import CLUSTER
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
    if (project := _google_project(state)) and project != (cluster.project if cluster.on_gke else None):
        return True
    return bool(moves(draft, state.held()))


def where_deployed(draft: Draft, state: StackState) -> Draft:
    """Returns what a file would describe in the state's project and place, which decide its storage's names."""
    if not (project := _google_project(state)):
        return draft
    config, written = copy.copy(draft.config), draft.config.sections.get("cluster")
    cluster = dict(written) if isinstance(written, dict) and draft.cluster.on_gke else {}
    if deployed := next((each for each in state.of_type(CLUSTER) if each.is_ours), None):
        cluster |= {"location": deployed.inputs.get("location"), "existing": False}
    elif found := found_address(state):
        cluster |= {"location": found.location, "name": found.name, "existing": True}
    config.sections = config.sections | {"gcp:project": project, "cluster": cluster}
    return check(config).draft or draft


def _google_project(state: StackState) -> str | None:
    ours = (each for each in state.resources if each.is_ours and each.token.startswith("gcp:"))
    first = sorted(ours, key=lambda each: each.token != CLUSTER)  # a grant may be in another project
    return next(filter(None, (each.inputs.get("project") for each in first)), None)
