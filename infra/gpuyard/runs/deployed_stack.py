"""A stack that is up, with the plan and the templates of each of its namespaces that the user can reach."""

import copy
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuyard.agent.submission import Submission
from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import StackRefused
from gpuyard.base.text import listing, nearest
from gpuyard.clients.kube import KubeError
from gpuyard.migrations.provisions import as_key
from gpuyard.plan.publishing import checked_from, publish
from gpuyard.runs.connections import Connection
from gpuyard.runs.own_servers import is_server
from gpuyard.runs.published import published_in
from gpuyard.runs.records import Records
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.model.publication import Publication
from gpuyard.stack.resolve.provisions import templates_of
from gpuyard.stack.resolve.teams import team_view
from gpuyard.stack.spec.config import secret_findings


@dataclass(frozen=True)
class GivenServer:
    team: str
    host: str
    port: int


@dataclass(frozen=True)
class DeployedStack:
    records: Records
    source: Draft | Connection
    """A stack file's plan, or else how to reach what the stack has published."""
    _read: dict[str, Publication | None] = field(default_factory=dict)

    @property
    def root(self) -> Path:
        return Path.cwd() if isinstance(self.source, Connection) else self.source.config.project.root

    def template(self, key: str, team: str | None) -> Publication:
        """Returns the publication to submit a template from: the stack's own, or else its one team's."""
        name, places = self.records.stack, self.records.namespaces
        if isinstance(self.source, Draft) and self.source.config.scope:
            raise GpuyardError(
                f"{name} is made from typed components, which publish no templates.", "Use a stack file."
            )
        if team and team not in places:
            raise GpuyardError(f"You are in no team {team}. The teams are: {listing(filter(None, places), 'and')}.")
        offers = {each: self._offers(each) for each in ([team] if team else places)}
        if len(homes := [each for each, keys in offers.items() if key in keys]) > 1 and "" not in homes:
            raise GpuyardError(f"Several teams have {key}. Say which, with --team: {listing(homes)}.")
        if not homes:
            known = sorted({each for keys in offers.values() for each in keys})
            hint = (
                f"Did you mean {meant}?" if (meant := nearest(key, known)) else f"There are: {listing(known, 'and')}."
            )
            raise GpuyardError(f"{name} has no job {key} that you can submit. {hint}")
        return self._publication(min(homes))

    def plan_with(self, key: str | None) -> Draft:
        """Returns the plan of the first namespace that has this volume or workload."""
        plans = [self.plan(each) for each in sorted(self.records.namespaces)]
        return next((each for each in plans if key in each.volumes or key in each.workloads), plans[0])

    def given_servers(self) -> dict[str, GivenServer]:
        """Returns the servers that a member reaches only from a team's namespace. An administrator has none."""
        teams = [] if "" in self.records.namespaces else sorted(self.records.namespaces)
        return {
            key: GivenServer(team, each["host"], each["port"])
            for team in teams
            for key, each in self._publication(team).servers.items()
        }

    def plan_of_runs(self, submission: Submission, indexes: list[int]) -> Draft:
        """Returns a plan in which these runs stand as workloads, each with the keys of its template."""
        plan = self.plan(submission.about.team or "")
        if not (template := plan.workloads.get(key := submission.about.workload)):
            raise GpuyardError(f"{submission.name} is a run of {key}, which {self.records.stack} no longer has.")
        if submission.is_from_up:
            return replace(plan, workloads=plan.workloads | {submission.name: template})
        spec = template.spec if is_server(template) else template.spec.model_copy(update={"start": "auto"})
        runs = {}
        for name in (submission.runs[index] for index in indexes):
            page = template.page and replace(template.page, workload=template.ray_cluster or name)
            runs[name] = replace(template, key=name, name=name, spec=spec, after={}, page=page)
        return replace(plan, workloads=plan.workloads | runs)

    def plan(self, team: str) -> Draft:
        if isinstance(self.source, Draft):
            return team_view(self.source, team or None)
        checked = checked_from(self._publication(team), self.root)
        return self.reachable(checked.draft or checked.plan())

    def reachable(self, plan: Draft) -> Draft:
        """Returns a plan that came from a publication, with the way to its cluster."""
        config, source = copy.copy(plan.config), self.source
        config.address = self.records.stack
        if isinstance(source, Connection):
            return replace(plan, config=config, reach=(source.kubeconfig, source.context))
        config.others = source.config.others  # how to sign in to the cloud
        return replace(
            plan, config=config, reach=source.cluster.access(self.root) if plan.cluster.uses_context else None
        )

    def _offers(self, team: str) -> list[str]:
        return list(
            templates_of(self.plan(team)) if isinstance(self.source, Draft) else self._publication(team).templates
        )

    def _publication(self, team: str) -> Publication:
        """Returns a namespace's templates. With a stack file, the cluster only says what has been prepared for them."""
        deployed = self._deployed(team)
        if isinstance(self.source, Draft):
            config = self.source.config
            unread = [*config.findings, *secret_findings(config), *self.source.spec.findings]
            if errors := [config.locate(each) for each in unread if each.severity == "error"]:
                raise StackRefused(errors, "Nothing was submitted.")  # a misspelt budget must not count as none
            own = publish(self.source, team or None)
            return replace(own, provides=deployed.provides) if deployed else own
        if not deployed:
            raise GpuyardError(
                f"{self.records.stack} has published nothing in the namespace {self.records.namespaces[team]}.",
                "It may be in an update, or have been destroyed. Try again, or run gpuyard connect again.",
            )
        return deployed

    def _deployed(self, team: str) -> Publication | None:
        if team not in self._read:
            try:
                found = published_in(
                    self.records.kube, self.records.namespaces[team], self.records.prefix, team or None
                )
            except KubeError as error:
                if error.status != 403:
                    raise
                raise GpuyardError(
                    str(error), "If you have left or changed teams, run gpuyard connect again."
                ) from None
            self._read[team] = found and replace(found, provides=list(map(as_key, found.provides)))
        return self._read[team]
