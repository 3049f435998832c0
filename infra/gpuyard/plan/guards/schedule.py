"""When a stack may be destroyed with nobody asked: by `reap`, and by a `run` that reattaches."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass

from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import StackRefused
from gpuyard.base.units import duration
from gpuyard.stack.model.names import STACK_LABEL
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.model.state import ROOT_TYPE, StackState
from gpuyard.stack.spec.policies import Teardown


@dataclass(frozen=True)
class Verdict:
    due: bool
    reason: str


@dataclass(frozen=True)
class Activity:
    """What a stack's cluster is doing."""

    busy: Sequence[str] = ()
    """What is running or waiting, in words."""
    finished: bool = False
    """There are jobs, and all of them have ended."""
    awake: Sequence[str] = ()
    """The workspaces that are awake, in words."""


def teardown_policy(draft: Draft) -> Teardown | None:
    """Returns the stack's `teardown` section if it opts in. Raises StackRefused if that cannot be read."""
    if unreadable := [draft.config.locate(each) for each in draft.spec.findings if each.path[0] == "teardown"]:
        raise StackRefused(unreadable)
    policy = draft.spec.teardown
    return policy if policy and (policy.when_finished or policy.after) else None


def refuse_moved(draft: Draft, state: StackState) -> None:
    """Refuses to judge a stack whose file now points at another namespace, where no job would be found."""
    for resource in state.resources:
        stack, namespace = resource.labels.get(STACK_LABEL), resource.metadata.get("namespace")
        if stack and (stack, namespace) != (draft.cluster.names.prefix, draft.cluster.namespace):
            raise GpuyardError(
                f"its workloads are in the namespace {namespace}, and the file's project or namespace has "
                f"changed since. Undo that edit, or run gpuyard down -s {draft.config.address}."
            )


def judge(policy: Teardown, state: StackState, activity: Activity, now: datetime.datetime) -> Verdict:
    """Decides whether a stack that is up is due. It never is while a job is running or waiting.

    An awake workspace holds off `whenFinished`. It does not hold off `after`, since one may never fall asleep.
    """
    if activity.busy:
        return Verdict(False, activity.busy[0])
    if policy.when_finished and activity.finished and not activity.awake:
        return Verdict(True, "its jobs have ended")
    if not policy.after:
        return Verdict(False, activity.awake[0] if activity.finished else "no job has run yet")
    # A resource that was taken back is older than this deployment. Its providers are not.
    starts = [each.created for each in state.resources if each.created and each.token.startswith("pulumi:providers:")]
    up_for = (now - min(starts, default=now)).total_seconds()
    if up_for > policy.after:
        return Verdict(True, f"it has been up for {duration(up_for)}")
    return Verdict(False, f"its time is up in {duration(policy.after - up_for)}")


def deployment_time(state: StackState) -> datetime.datetime | None:
    """Returns when this deployment began, which tells it from any later one. None means that nothing is up."""
    return next((root.created for root in state.of_type(ROOT_TYPE) if state.is_up), None)
