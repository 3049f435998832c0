"""Says why runs are stuck or have failed, also once their pods have gone."""

from gpuyard.access.connection import LiveStack
from gpuyard.access.doctor.diagnosis import Problem, diagnose_output, examine
from gpuyard.access.fanout.logs import merged
from gpuyard.access.phases import FAILED
from gpuyard.access.snapshot import Snapshot
from gpuyard.agent.submission import Submission
from gpuyard.runs.deployed_stack import DeployedStack
from gpuyard.runs.listing import WAITING, RunStatus, statuses
from gpuyard.runs.logs import logging_in

_LOG_LINES = 200


def examine_runs(stack: DeployedStack, submission: Submission, indexes: list[int]) -> list[Problem]:
    kube, plan = stack.records.kube, stack.plan_of_runs(submission, indexes)
    runs = {submission.key(each.index): each for each in statuses(kube, [submission]) if each.index in indexes}
    snapshot = Snapshot(LiveStack(plan, kube))
    gone = [
        each
        for each in runs.values()
        if each.phase == FAILED and not snapshot.workloads[submission.key(each.index)].pods
    ]
    problems = [
        each for each in examine(snapshot) if each.workload in runs.keys() - {submission.key(run.index) for run in gone}
    ]
    for run in gone:
        log = merged(list(logging_in(kube, submission, [run.index]).values()), _LOG_LINES)
        text = "\n".join([run.detail, *(line.text for line in log)])
        fix = f"Read its log: gpuyard logs -s {stack.records.stack} {run.name}"
        unknown = Problem(
            "unknown", "unknown", run.name, "The run has failed, and its pods no longer exist.", run.detail, None, fix
        )
        problems += diagnose_output(stack.records.stack, text, plan, submission.key(run.index)) or [unknown]
    waiting: list[RunStatus] = [each for each in runs.values() if each.phase == WAITING]
    if waiting:
        problems.append(
            Problem(
                "waiting", "waiting", waiting[0].name, "The run has not started yet.", waiting[0].detail, None, "Wait."
            )
        )
    return problems
