"""Destroys the stacks that have asked to be destroyed by now."""

import contextlib
import datetime
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpuyard.access.connection import LiveStack, kube_of, provider_of
from gpuyard.access.outage import BRIEF, patiently
from gpuyard.access.phases import ABSENT, ENDED, TEMPLATE
from gpuyard.access.snapshot import Snapshot
from gpuyard.access.stacks import engine_of, find_stack
from gpuyard.base.errors import GpuyardError
from gpuyard.base.keys import KeyPath, dotted, walk
from gpuyard.base.text import nearest
from gpuyard.clients.engine import NoSuchStack
from gpuyard.lifecycle.console import Console
from gpuyard.lifecycle.destroy import DestroyOptions, destroy
from gpuyard.lifecycle.destroy_plan import DestroyPlan
from gpuyard.lifecycle.running_work import ended_by_destroy, running_work
from gpuyard.lifecycle.stack_file import StackFile
from gpuyard.plan import check_file
from gpuyard.plan.guards.schedule import Activity, Verdict, judge, refuse_moved, teardown_policy
from gpuyard.runs.records import Records
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.model.state import Resource, StackState
from gpuyard.stack.spec.config import PREFIX
from gpuyard.stack.spec.project import Project
from gpuyard.stack.spec.stack import SECTIONS
from gpuyard.stack.spec.yamlfile import Document, read_yaml


@dataclass(frozen=True)
class Reaped:
    stack: str
    outcome: Literal["destroyed", "due", "left", "failed"]
    reason: str
    destroyed: DestroyPlan | None = None


def candidates(project: Project) -> list[str]:
    """Returns the stacks with a `teardown` section, and those that cannot be read, which must not bill on unnoticed."""
    files = project.stack_files()
    drafts = {name: check_file(file, project).draft for name, file in files.items()}
    return [
        name
        for name, draft in drafts.items()
        if draft is None or draft.config.sections.get("teardown") or _misplaced_section(project, files[name])
    ]


def reap(project: Project, name: str, console: Console, really: bool) -> Reaped:
    """Judges one stack, and with `really`, destroys it if it is due."""
    try:
        stack = find_stack(project, name)
        if stack.draft and (misplaced := _misplaced_section(project, project.stack_file(name))):
            raise GpuyardError(f"{misplaced} has no effect. Write it as {PREFIX}teardown, directly under config.")
        verdict = _verdict(stack.draft)
        if verdict.due and really:
            destroyed = destroy(StackFile(stack.config, stack.draft), console, DestroyOptions(agreed=True))
            return Reaped(name, "destroyed", verdict.reason, destroyed)
    except GpuyardError as error:
        return Reaped(name, "failed", str(error))
    return Reaped(name, "due" if verdict.due else "left", verdict.reason)


def _misplaced_section(project: Project, file: Path) -> str | None:
    """Returns the place of a key that was meant to be the `teardown` section, and is misspelt or at the wrong level."""
    documents: list[Document] = []
    with contextlib.suppress(GpuyardError):
        documents = [read_yaml(file), *filter(None, [project.document])]
    for document in documents:
        for path, value in walk(document.data):
            # In Pulumi.yaml, a section's keys stand under `value`.
            wrapped = (
                document is not project.document or not isinstance(value, dict) or {"value", "default"} & set(value)
            )
            if path and not (path == ("config", f"{PREFIX}teardown") and wrapped) and _means_teardown(path, value):
                return f"{document.file}: {dotted(path)}"
    return None


def _means_teardown(path: KeyPath, value: object) -> bool:
    key = str(path[-1])
    if not isinstance(value, dict) or not value:
        return key.startswith(PREFIX) and bool(value) and nearest(key.removeprefix(PREFIX), SECTIONS) == "teardown"
    named = nearest(key.rpartition(":")[2], SECTIONS) == "teardown"
    if key.startswith(PREFIX) and key.removeprefix(PREFIX) not in SECTIONS:
        return named or bool(value.keys() & {"whenFinished", "after"})
    return named and all(nearest(str(each), ["whenFinished", "after", "value"]) for each in value)


def _verdict(draft: Draft | None) -> Verdict:
    if not draft or not (policy := teardown_policy(draft)):
        return Verdict(False, "it has no teardown section")
    try:
        state = engine_of(draft.config).state()
    except NoSuchStack:
        state = StackState()
    if not state.is_up:
        return Verdict(False, "it is not up")
    refuse_moved(draft, state)
    provider = provider_of(draft, state)
    activity = patiently(lambda: _activity(draft, provider, state), limit=BRIEF) if provider else Activity()
    return judge(policy, state, activity, datetime.datetime.now(datetime.UTC))


def _activity(draft: Draft, provider: Resource, state: StackState) -> Activity:
    snapshot = Snapshot(LiveStack(draft, kube_of(provider)))
    jobs = [each for each in snapshot.workloads.values() if each.ends and each.phase != TEMPLATE]
    busy = [f"{each.key} is {each.phase}" for each in jobs if each.phase not in (*ENDED, ABSENT)]
    ended = (each.work for each in ended_by_destroy(state, running_work(state)))
    others = [each for each in ended if each.uid not in {job.uid for job in jobs}]
    busy += [
        f"{'' if each.account or each.team else 'the job '}{each.name} has not ended"
        for each in others
        if not each.is_workspace
    ]
    submitted = not jobs and not busy and Records.of(draft, snapshot.live.kube).all()
    finished = bool(jobs or submitted) and all(each.phase in ENDED for each in jobs)
    return Activity(busy, finished, [str(each) for each in others if each.is_workspace])
