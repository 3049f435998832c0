"""Turns evidence into problems."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpuyard.access.doctor.catalog import DIAGNOSES, Diagnosis, State, filled
from gpuyard.access.doctor.evidence import Evidence, gather
from gpuyard.access.doctor.keys import Subject
from gpuyard.access.doctor.passage import MOST_QUOTED, Match, lines_of, readings
from gpuyard.access.phases import ABSENT, ENDING, FAILED, age
from gpuyard.access.snapshot import Snapshot
from gpuyard.clients.kube import ClusterError
from gpuyard.stack.model.plan import Draft

_SETTLING_SECONDS = 120
_WITH_STACKS = ("stuck", "quiet", "crashed", "edit-crashed")


@dataclass(frozen=True)
class Problem:
    name: str
    state: State
    workload: str | None
    cause: str
    evidence: str
    key: str | None
    fix: str


def examine(snapshot: Snapshot) -> list[Problem]:
    plan, evidence = snapshot.live.plan, list(gather(snapshot))
    problems = diagnose(plan.config.address, evidence, plan)
    explained = {problem.workload for problem in problems if problem.state != "warning"}
    for key, current in snapshot.workloads.items():
        if key in explained or current.healthy or current.phase in (ABSENT, ENDING) or not current.owner:
            continue
        if (
            current.phase == FAILED
            or age(current.pods[-1] if current.earlier and current.pods else current.owner) > _SETTLING_SECONDS
        ):
            clues = [each.text for each in evidence if each.workload == key and each.source in ("event", "status")]
            pods = f"kubectl describe pods -n {snapshot.live.namespace}"
            fix = f"Look further: gpuyard logs -s {plan.config.address} {key} --odd, and {pods}."
            cause = f"It is {current.phase}, and gpuyard does not know why."
            problems.append(Problem("unknown", "unknown", key, cause, "; ".join(clues[-3:]), None, fix))
        else:
            problems.append(
                Problem("starting", "waiting", key, f"It is {current.phase}.", current.detail, None, "Wait.")
            )
    return problems


def diagnose_output(
    stack: str | None, output: str, plan: Draft | None = None, workload: str | None = None
) -> list[Problem]:
    """Finds the known errors in any text: what Pulumi or kubectl printed, or a job's log."""
    return diagnose(stack, [Evidence("pasted", workload, "", output)], plan)


def diagnose_unreachable(stack: str, error: ClusterError, member: bool = False) -> list[Problem]:
    return diagnose(stack, [Evidence("status", None, "", str(error), fact="unreachable")], member=member)


def is_a_member_s(plan: Draft | None) -> bool:
    """Tells whether a plan is what a team was given through `connect`, so that its reader cannot edit the stack."""
    return bool(plan and plan.reach and plan.cluster.team)


def diagnose(
    stack: str | None, evidence: Iterable[Evidence], plan: Draft | None = None, member: bool = False
) -> list[Problem]:
    """Turns evidence into problems. Per workload, only the most specific ones are reported.

    `member` says that the reader is a team's member, where no plan tells that.
    """
    found: dict[str | None, dict[str, tuple[Diagnosis, Problem]]] = {}
    for piece in evidence:
        for diagnosis, match in _matches(piece):
            if problem := _problem(diagnosis, piece, match, stack, plan, member or is_a_member_s(plan)):
                known = found.setdefault(piece.workload, {})
                if problem.name not in known or known[problem.name][1].state == "warning" != problem.state:
                    known[problem.name] = (diagnosis, problem)
    return [problem for each in found.values() for problem in _most_specific(list(each.values()))]


def _matches(piece: Evidence) -> Iterator[tuple[Diagnosis, Match]]:
    for diagnosis in DIAGNOSES:
        if piece.fact in diagnosis.facts:
            yield diagnosis, Match(piece.values, piece.text, piece.text)
    if piece.fact in _WITH_STACKS:
        return
    entries = [each for each in DIAGNOSES if piece.source == "pasted" or piece.source in each.sources]
    parts = [piece.text] if piece.source in ("event", "status") else piece.text.splitlines()
    for diagnosis in (each for each in entries if each.pattern):
        matches = [re.search(diagnosis.pattern, part.strip()) for part in parts]
        if first := next(filter(None, matches), None):
            yield diagnosis, Match(first.groupdict(""), first.string, first.string[:MOST_QUOTED])
            parts = [part for part, match in zip(parts, matches, strict=True) if not match]
    passages = readings(lines_of("\n".join(parts)))
    for diagnosis in entries:
        finds = (passage.find(wording) for wording in diagnosis.wordings.splitlines() for passage in passages)
        if found := next(filter(None, finds), None):
            yield diagnosis, found


def _problem(
    diagnosis: Diagnosis, piece: Evidence, found: Match, stack: str | None, plan: Draft | None, member: bool
) -> Problem | None:
    subject = Subject.of(plan, piece.workload, piece.role, f"{piece.origin} {found.context}")
    variable = subject.pod.spec.env.get(diagnosis.env) if subject.pod and diagnosis.env else None
    if diagnosis.env and variable is None:
        return None
    names = {
        "stack": stack,
        "workload": subject.workload.key if subject.workload else piece.workload,
        "namespace": plan.cluster.namespace if plan else None,
        "project": plan.cluster.project if plan else None,
        "value": variable,
    }
    values = {name: value for name, value in names.items() if value} | dict(found.values)
    texts = diagnosis.cause, diagnosis.member_fix if member else diagnosis.fix, diagnosis.key or ""
    cause, fix, key = (filled(text, values) for text in texts)
    evidence = f"{piece.origin}: {found.quote}" if piece.origin else found.quote
    whole_key = subject.completed(key, diagnosis.volumes) if key else None
    evidence = evidence if piece.fact in _WITH_STACKS else evidence[:MOST_QUOTED]
    return Problem(diagnosis.name, _state(diagnosis, piece), piece.workload, cause, evidence, whole_key, fix)


def _state(diagnosis: Diagnosis, piece: Evidence) -> State:
    """Makes a warning of what a job may have got over, and of a wait that a failed job is no longer in."""
    if diagnosis.state == "waiting":
        return "warning" if piece.weight == "final" else "waiting"
    return "warning" if piece.weight == "weak" else diagnosis.state


def _most_specific(pairs: list[tuple[Diagnosis, Problem]]) -> list[Problem]:
    """Leaves out what another problem explains. A warning explains only other warnings."""
    serious = [diagnosis for diagnosis, problem in pairs if problem.state != "warning"]
    least = min((each.vagueness for each in serious), default=0)

    def is_explained(diagnosis: Diagnosis, problem: Problem) -> bool:
        others = [each for each, _ in pairs] if problem.state == "warning" else serious
        hidden = any(diagnosis.name in each.hides for each in others if each.vagueness <= least)
        return hidden or diagnosis.vagueness > least

    return [problem for diagnosis, problem in pairs if not is_explained(diagnosis, problem)]
