"""The workspaces and services that a user has submitted: finds them, and keeps two from sharing one home."""

from gpuyard.agent.submission import Submission
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.clients.kube import label
from gpuyard.runs.connections import user_of
from gpuyard.runs.listing import statuses
from gpuyard.runs.records import Records, open_in
from gpuyard.runs.stop import stop
from gpuyard.stack.manifests.workspace import home_of
from gpuyard.stack.model.names import STACK_LABEL
from gpuyard.stack.model.plan import WorkloadPlan
from gpuyard.stack.spec.templates import Submittable


def is_server(workload: WorkloadPlan | None) -> bool:
    """Tells whether a workload is the template of a workspace or a service."""
    return bool(workload and isinstance(workload.spec, Submittable) and workload.spec.is_manual)


def own_run(records: Records, key: str) -> str:
    """Returns the name of the user's one unfinished run of a template."""
    if len(found := _own_runs(records, key)) > 1:
        raise GpuyardError(f"You have {len(found)} runs of {key}.", f"Name one: {listing(found)}.")
    if not found:
        raise GpuyardError(
            f"{key} is a template, and none of your runs of it is going.",
            f"Start one: gpuyard submit -s {records.stack} {key}",
        )
    return found[0]


def require_free_home(records: Records, workload: WorkloadPlan, count: int) -> None:
    """Refuses a workspace whose home would be in use twice."""
    if _has_home(workload) and count > 1:
        raise GpuyardError(f"The runs of a sweep of {workload.key} would share one home.", "Leave out --sweep.")
    if _has_home(workload) and (others := _own_runs(records, workload.key)):
        raise _in_use(records, others[0])


def yield_home(records: Records, workload: WorkloadPlan, submission: Submission) -> None:
    """Stops a workspace that was just submitted, and raises, if another was submitted at the same moment."""
    others = (
        [each for each in _own_runs(records, workload.key) if each != submission.name] if _has_home(workload) else []
    )
    if others:
        stop(records.kube, submission, [0], user_of(records.kube))
        raise _in_use(records, others[0])


def _has_home(workload: WorkloadPlan) -> bool:
    return workload.spec.kind == "workspace" and bool(home_of(workload))


def _in_use(records: Records, run: str) -> GpuyardError:
    return GpuyardError(
        f"You already have {run}, and a second one would share its home.",
        f"Use it: gpuyard ssh -s {records.stack} {run}. Or end it first: gpuyard stop -s {records.stack} {run}",
    )


def _own_runs(records: Records, key: str) -> list[str]:
    user = user_of(records.kube)
    found = [
        each
        for namespace in records.namespaces.values()
        for each in open_in(records.kube, namespace)
        if label(each.record, STACK_LABEL) == records.prefix
        and (each.about.workload, each.about.user) == (key, user)
        and not each.is_from_up
    ]
    return [each.name for each in statuses(records.kube, found) if not each.has_ended]
