"""Finds the records of runs."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from gpuyard.agent.api import created, unless
from gpuyard.agent.record import PART, RUN_NAME, STATE, SUBMISSION
from gpuyard.agent.submission import Submission, latest_of_jobs, readable, record_name
from gpuyard.base.errors import GpuyardError
from gpuyard.clients.kube import Kube, KubeError, Object, label, name_of, url
from gpuyard.stack.model.names import STACK_LABEL, TEAM_LABEL

if TYPE_CHECKING:
    from gpuyard.stack.model.plan import Draft

_BY_HAND = "To end it and remove it, run in its namespace: kubectl delete jobs,configmaps -l {}={}"


@dataclass(frozen=True)
class Records:
    """Those of one stack, in the namespaces that the user can reach."""

    stack: str
    kube: Kube
    prefix: str
    namespaces: dict[str, str]
    """By team. The stack's own is under the empty name."""
    garbled: dict[str, str] = field(default_factory=dict)
    """The records that were skipped so far, by name, with what is wrong with each."""

    @classmethod
    def of(cls, plan: "Draft", kube: Kube) -> "Records":
        """A member's plan is one team's view, and has only that team."""
        teams = {key: each.namespace for key, each in plan.teams.items()}
        namespaces = (
            {team: plan.cluster.namespace} if (team := plan.cluster.team) else {"": plan.cluster.namespace} | teams
        )
        return cls(plan.config.address, kube, plan.cluster.names.prefix, namespaces)

    def all(self) -> list[Submission]:
        """Returns them, the oldest first."""
        selector = f"{STACK_LABEL}={self.prefix},{PART}=record"
        found = (
            each
            for where in self.namespaces.values()
            for each in self.kube.list("configmaps", where, labelSelector=selector)
        )
        return sorted(self._read(found), key=lambda each: each.about.submitted)

    def latest_of(self, key: str) -> Submission | None:
        """Returns the newest run of a job that `up` started."""
        return latest_of_jobs(self.kube, self.namespaces[""], self.prefix).get(key) if "" in self.namespaces else None

    def find(self, name: str) -> tuple[Submission, list[int]]:
        """Returns the record of a run, a sweep or a job from `up`, and the numbers of the runs that the name means."""
        parts = RUN_NAME.fullmatch(name)
        if parts:
            stored = (self.kube.get("configmaps", record_name(parts[1]), each) for each in self.namespaces.values())
            for found in self._read(each for each in stored if each and label(each, STACK_LABEL) == self.prefix):
                if indexes := found.named(name):
                    return found, indexes
        if latest := self.latest_of(name):
            return latest, [0]
        if why := parts and self.garbled.get(record_name(parts[1])):
            raise GpuyardError(
                f"The record of {name} cannot be read: {why}.", _BY_HAND.format(SUBMISSION, parts and parts[1])
            )
        if parts and (former := self._former_teams()):
            return replace(self, namespaces=former).find(name)
        raise GpuyardError(
            f"{self.stack} has no run {name} that you can see.", f"List them: gpuyard runs -s {self.stack}"
        )

    def _former_teams(self) -> dict[str, str]:
        """Returns the teams that the stack's file has lost, and the cluster still has. `up` waits for their runs."""
        if "" not in self.namespaces:
            return {}
        found = unless(403, self.kube, "GET", url("namespaces"), labelSelector=TEAM_LABEL)
        teams = {label(each, TEAM_LABEL) or "": name_of(each) for each in found.get("items") or ()}
        return {key: teams[key] for key in teams.keys() - self.namespaces if teams[key] == f"{self.prefix}-{key}"}

    def _read(self, stored: Iterable[Object]) -> list[Submission]:
        """Of two records with one name, the first counts. A member can copy another team's, but not its date."""
        found: dict[str, Submission] = {}
        for each in sorted(readable(self.kube, stored, self.garbled), key=lambda each: created(each.record)):
            if found.setdefault(each.name, each) is not each:
                self.garbled[f"{each.namespace}/{record_name(each.name)}"] = "an earlier run has its name"
        return list(found.values())


def open_in(kube: Kube, namespace: str) -> list[Submission]:
    """Returns the open records of a namespace. A user who may not read records cannot have made any."""
    try:
        found = kube.list("configmaps", namespace, labelSelector=f"{PART}=record,{STATE}=open")
    except KubeError as error:
        if error.status != 403:
            raise
        return []
    return list(readable(kube, found))
