"""Finds the runs whose keeper someone has deleted."""

from gpuyard.agent.api import ROLE, STACK
from gpuyard.agent.awaiting import Awaiting
from gpuyard.agent.submission import Submission
from gpuyard.clients.kube import Object
from gpuyard.runs.records import Records, open_in
from gpuyard.stack.model.names import KEEPER_ROLE


def keepers_in(records: Records, namespace: str, plural: str = "jobs") -> list[Object]:
    return records.kube.list(plural, namespace, labelSelector=f"{STACK}={records.prefix},{ROLE}={KEEPER_ROLE}")


def unkept(records: Records, known: list[Submission] | None = None) -> list[Submission]:
    """Returns one such record for each namespace. `known` has all records, if they have been read already."""
    found = []
    for namespace in records.namespaces.values():
        if known is not None and all(each.closing or each.namespace != namespace for each in known):
            continue
        if not keepers_in(records, namespace):
            ours = (
                each
                for each in open_in(records.kube, namespace)
                if each.record["metadata"]["labels"].get(STACK) == records.prefix
            )
            waiting = next((each for each in ours if not Awaiting().is_blocked(each)), None)
            # A submit starts the keeper before it writes its record.
            found += [waiting] if waiting and not keepers_in(records, namespace) else []
    return found
