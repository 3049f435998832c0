"""Reads a stack's config, resolves it, and applies the rules."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuyard import kinds
from gpuyard.base.findings import RULES, Finding, StackRefused
from gpuyard.base.keys import walk
from gpuyard.kinds import KINDS
from gpuyard.plan import budget
from gpuyard.plan.each_entry import judge_entries
from gpuyard.plan.patched_pods import check as check_patched_pods
from gpuyard.platforms.choice import PLATFORMS, platform_of
from gpuyard.stack.model.plan import Draft, Plan
from gpuyard.stack.resolve.stack import resolve
from gpuyard.stack.rules import CHECKS
from gpuyard.stack.source.code import Readers
from gpuyard.stack.spec.base import Secure
from gpuyard.stack.spec.config import StackConfig, secret_findings
from gpuyard.stack.spec.entries import BAD_VALUE, EntryReader
from gpuyard.stack.spec.extends import Extended
from gpuyard.stack.spec.project import Project
from gpuyard.stack.spec.stack import StackSpec

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checked:
    draft: Draft | None
    """The plan as far as it could be resolved, errors or not."""
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def plan(self) -> Plan:
        """Raises StackRefused if there is any error."""
        if self.draft is None or not self.ok:
            raise StackRefused(self.findings)
        return Plan(**vars(self.draft))


def check(config: StackConfig, readers: Readers | None = None) -> Checked:
    _log.debug("checking %s, from %s", config.stack, config.file or "plain data")
    models = {name: kind.model for name, kind in KINDS.items()}
    extended = Extended(config.sections, models)
    reader = EntryReader(lambda path: config.mark(extended.source(path))[1].written)
    spec = StackSpec(extended.sections, models, reader)
    try:
        plan = resolve(spec, config, KINDS, PLATFORMS[spec.cluster.kind], readers or Readers())
    except StackRefused as refusal:
        return Checked(None, refusal.findings)
    unreadable = [*config.findings, *secret_findings(config), *spec.findings]
    # A key that could not be read took its default, so nothing more is said about it or what is inside it.
    explained = spec.dropped | {finding.path for finding in unreadable if finding.path and RULES[finding.rule].fatal}

    def judge(draft: Draft) -> list[Finding]:
        return [
            finding
            for finding in _judge(draft)
            if finding.path not in explained
            and not any(finding.path[:end] in explained for end in range(3, len(finding.path)))
        ]

    judged = judge_entries(plan, judge, extended.sections)
    checked = Checked(plan, reported(plan, extended.explained([*unreadable, *judged])))
    # Objects can be built only from a valid plan.
    if checked.ok and (late := judge_entries(plan, check_patched_pods, extended.sections)):
        return Checked(plan, reported(plan, extended.explained([*unreadable, *judged, *late])))
    return checked


def reported(plan: Draft, findings: list[Finding]) -> list[Finding]:
    """Returns the findings that the stack does not ignore: each once, with its line, in the file's order."""
    kept = [finding for finding in findings if finding.rule not in plan.spec.ignored or RULES[finding.rule].fatal]
    unique: dict[object, Finding] = {}
    for finding in kept:
        identity = (finding.rule, finding.severity, finding.path or finding.message, finding.case)
        unique.setdefault(identity, plan.config.locate(finding))
    return sorted(unique.values(), key=lambda finding: (finding.file or "", finding.line or 0))


def check_file(file: Path, project: Project | None = None) -> Checked:
    try:
        return check(StackConfig.load(file, project))
    except StackRefused as refusal:
        return Checked(None, refusal.findings)


def plan_stack(sections: Mapping[str, Any], *, project: str, stack: str, root: Path | str = ".") -> Plan:
    """Returns the plan for plain data, for a Pulumi program that uses the components. Raises StackRefused.

    `sections` is the stack file's `config` without the `gpuyard:` prefixes; `secrets` need only be a list of names.
    `project` and `stack` are Pulumi's, and `root` is what `code` is relative to.
    """
    return check_sections(sections, Project.named(project, Path(root).absolute()), stack).plan()


def check_sections(sections: Mapping[str, Any], project: Project, stack: str, scope: str | None = None) -> Checked:
    """Checks plain data as a stack file is checked. `scope` tells several clusters of one Pulumi stack apart."""
    data = dict(sections)
    if not _is_output(data.get("secrets")):
        data["secrets"] = {name: Secure() for name in sections.get("secrets", ())}
    if outputs := [path for path, value in walk(data) if _is_output(value)]:
        message = "this is a Pulumi Output, and it must be a plain value, since the plan is made before any is known"
        fix = "write the value; in pulumi_gpuyard.gke, .storage and .workloads, an argument of type Input takes one"
        return Checked(None, [BAD_VALUE.error(path, message, fix) for path in outputs])
    return check(StackConfig(project, stack, data, scope))


def _is_output(value: object) -> bool:
    """Recognises an Output by its class's name, so that checking needs no Pulumi."""
    return any(each.__name__ == "Output" and each.__module__.startswith("pulumi") for each in type(value).__mro__)


def _judge(draft: Draft) -> Iterator[Finding]:
    for apply_rules in (platform_of(draft.cluster).check, budget.check, *CHECKS, *kinds.CHECKS):
        yield from apply_rules(draft)
    for workload in draft.workloads.values():
        yield from KINDS[workload.kind.name].check(workload.spec, draft, workload)
