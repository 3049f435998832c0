"""The submitted runs that have not ended, found from a stack's state alone."""

from gpuyard.access.connection import kube_of, providers_in
from gpuyard.migrations.provisions import as_key
from gpuyard.plan.guards.run_guard import Unfinished
from gpuyard.runs.listing import RunStatus, statuses
from gpuyard.runs.records import open_in
from gpuyard.stack.model.state import Resource, StackState

ACCOUNT = "kubernetes:core/v1:ServiceAccount"


def unfinished_on(provider: Resource, state: StackState) -> list[RunStatus]:
    """Returns the runs of the stack's own templates. Its namespace may hold other stacks' too."""
    accounts = {
        (each.metadata["namespace"], each.physical_name)
        for each in state.of_type(ACCOUNT)
        if each.provider == provider.urn
    }
    if not accounts:
        return []
    kube, found = kube_of(provider), []
    for namespace in sorted({namespace for namespace, _ in accounts}):
        found += [each for each in open_in(kube, namespace) if (namespace, each.about.account) in accounts]
    return [each for each in statuses(kube, [each for each in found if not each.is_from_up]) if not each.has_ended]


def unfinished_in(state: StackState) -> list[Unfinished]:
    runs = [each for provider in providers_in(state) for each in unfinished_on(provider, state)]
    return [
        Unfinished(
            each.name,
            each.about.user,
            each.namespace,
            [run.name for run in runs if run.submission is each],
            list(map(as_key, each.about.uses)),
        )
        for each in dict.fromkeys(run.submission for run in runs)
    ]
