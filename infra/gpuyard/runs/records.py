"""Finds the records of submitted runs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpuyard.agent.submission import PART, RECORD_FORMAT, STATE, Submission, record_name
from gpuyard.base.errors import GpuyardError
from gpuyard.clients.kube import Kube, KubeError, Object
from gpuyard.runs.record_form import is_well_formed
from gpuyard.stack.model.names import RUN_NAME, STACK_LABEL
from gpuyard.stack.model.publication import too_old

if TYPE_CHECKING:
    from gpuyard.stack.model.plan import Draft


@dataclass(frozen=True)
class Records:
    """Those of one stack, in the namespaces that the user can reach."""

    stack: str
    kube: Kube
    prefix: str
    namespaces: dict[str, str]
    """By team. The stack's own is under the empty name."""

    @classmethod
    def of(cls, plan: "Draft", kube: Kube) -> "Records":
        namespaces = {"": plan.cluster.namespace} | {key: each.namespace for key, each in plan.teams.items()}
        return cls(plan.config.address, kube, plan.cluster.names.prefix, namespaces)

    def all(self) -> list[Submission]:
        """Returns them, the oldest first."""
        selector = f"{STACK_LABEL}={self.prefix},{PART}=record"
        found = (
            each
            for where in self.namespaces.values()
            for each in self.kube.list("configmaps", where, labelSelector=selector)
        )
        return sorted(filter(None, (read(self.kube, each) for each in found)), key=lambda each: each.about["submitted"])

    def find(self, name: str) -> tuple[Submission, list[int]]:
        """Returns the record of a run or a sweep, and the numbers of the runs that the name stands for."""
        parts = RUN_NAME.fullmatch(name)
        for namespace in self.namespaces.values() if parts else ():
            record = parts and self.kube.get("configmaps", record_name(parts[1]), namespace)
            if record and (found := read(self.kube, record)):
                if name == found.name:
                    return found, list(range(len(found.runs)))
                if name in found.runs:
                    return found, [found.runs.index(name)]
        raise GpuyardError(
            f"{self.stack} has no run {name} that you can see.", f"List them: gpuyard runs -s {self.stack}"
        )


def read(kube: Kube, record: Object) -> Submission | None:
    """Returns None for a ConfigMap that only has a record's labels, so that it cannot hide the real ones."""
    if (written := record.get("data", {}).get("format", "")).isdecimal() and int(written[:9]) > RECORD_FORMAT:
        raise too_old(f"The record {record['metadata']['name']} was made by a later release")
    return Submission(kube, record) if is_well_formed(record) else None


def open_in(kube: Kube, namespace: str) -> list[Submission]:
    """Returns the open records of a namespace. A user who may not read records cannot have made any."""
    try:
        found = kube.list("configmaps", namespace, labelSelector=f"{PART}=record,{STATE}=open")
    except KubeError as error:
        if error.status != 403:
            raise
        return []
    return [Submission(kube, each) for each in found if is_well_formed(each)]
