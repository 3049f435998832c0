"""Plans and checks the sections of a typed component, with the resolver and the rules that a stack file gets."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pulumi

from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import Finding
from gpuyard.base.keys import KeyPath, walk
from gpuyard.plan.checking import Checked, check_sections
from gpuyard.stack.model.plan import Plan
from gpuyard.stack.spec.config import CREDENTIAL
from gpuyard.stack.spec.project import Project
from pulumi_gpuyard.assembly.arguments import Later, Sections, when_known, with_placeholders
from pulumi_gpuyard.base.component import as_message

_HOW_TO_READ = "In a program, pools.a.maxNodes is the argument max_nodes of the component named a, and so on."


class Planner:
    """Plans the components of one cluster.

    `cluster` is the name of the cluster's component. It is part of every derived name.
    """

    def __init__(self, cluster: str) -> None:
        found = Project.find(Path.cwd())
        self._project = Project.named(pulumi.get_project(), found.root if found else Path.cwd())
        self._stack, self._cluster = pulumi.get_stack(), cluster
        self.vet: Callable[[Plan], None] = lambda _: None
        """Raises GpuyardError if the cluster lacks what a component's plan needs."""

    def now(self, sections: Sections, own: KeyPath) -> Plan:
        """Returns the plan with a placeholder for each Output. It logs the warnings about the entry at `own`."""
        checked = self._check(with_placeholders(sections))
        plan = _accepted(checked)
        for finding in checked.findings:
            if finding.path[: len(own)] == own:
                pulumi.log.warn(str(finding))
        self.vet(plan)
        return plan

    def later(self, sections: Sections) -> pulumi.Output[Plan] | None:
        """Returns the plan once the Outputs are known, checked again. None means that there are none."""
        outputs = {path: value.value for path, value in walk(sections) if isinstance(value, Later)}

        async def plan(values: Sections) -> Plan:
            secrecy = await asyncio.gather(*(each.is_secret() for each in outputs.values()))
            secret = {path for path, is_secret in zip(outputs, secrecy, strict=True) if is_secret}
            checked = self._check(values)
            findings = [_without_secret(each, secret) for each in checked.findings if not _is_encrypted(each, secret)]
            with as_message():
                return _accepted(replace(checked, findings=findings))

        known = when_known(sections)
        return known.apply(plan) if known else None

    def _check(self, sections: Sections) -> Checked:
        return check_sections(sections, self._project, self._stack, self._cluster)


def _accepted(checked: Checked) -> Plan:
    if not checked.ok:
        raise GpuyardError("\n".join(str(each) for each in checked.findings if each.severity == "error"), _HOW_TO_READ)
    return checked.plan()


def _is_encrypted(finding: Finding, secret: set[KeyPath]) -> bool:
    """Tells whether a finding about a credential in plain text is about a secret Output, which Pulumi encrypts."""
    return finding.rule == CREDENTIAL.name and finding.path in secret


def _without_secret(finding: Finding, secret: set[KeyPath]) -> Finding:
    hidden = replace(finding, message="this secret value is not allowed here", fix="correct it", edit={})
    return hidden if finding.path in secret else finding
