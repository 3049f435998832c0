"""Interrupts a run once, as a preemption would, and notes how its program takes that."""

import contextlib
import json
import re
import time
from typing import Any

from gpuyard.access.fanout.member import LogLine
from gpuyard.access.phases import RUNNING, WorkloadStatus
from gpuyard.access.pods import members_of
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.base.units import amount, duration
from gpuyard.clients.kube import Kube
from gpuyard.kinds import objects_of
from gpuyard.runs.listing import RunStatus
from gpuyard.runs.proposal import Proposal
from gpuyard.stack.manifests.agent import FOLDER
from gpuyard.stack.spec.workloads import Run

_RESULT = "gpuyard: drill: "
_ABOUT_RESUMING = re.compile(r"resum|restor|checkpoint|\bstep\b|\bepoch\b", re.IGNORECASE)
_MOST_LINES, _SHORT_NOTICE = 8, 15
_ARM_SECONDS, _LISTEN_SECONDS, _MORE_SECONDS = 60, 180, 5
"""How long the pod may take to answer, how long to wait for a word about resuming, and how long to go on after one."""


class Drill:
    """Give it each status and each line of the run. `after` is when to interrupt, in seconds from its start."""

    def __init__(self, kube: Kube, proposal: Proposal, after: int | None) -> None:
        workload, spec = proposal.workload, proposal.workload.spec
        if not isinstance(spec, Run):
            raise GpuyardError(f"--drill interrupts a job, and {workload.key} is a {spec.kind}.", "Leave it out.")
        if proposal.overrides.count > 1:
            raise GpuyardError("--drill interrupts one run, not a sweep.", "Leave out --sweep.")
        objects = json.dumps([each.body for each in objects_of(proposal.plan.cluster, workload).parts])
        if workload.ray_cluster or FOLDER not in objects:
            raise GpuyardError(
                f"--drill cannot interrupt {workload.key}. Nothing was submitted.",
                "It needs a job with pods of its own, whose `command` is a string or starts Python.",
            )
        self._kube, self._after, self._grace = kube, after, spec.grace
        self._notice = min(filter(None, (pod.pool.notice for pod in workload.working_pods)), default=None)
        self._first_try: float | None = None
        self._is_armed, self._stopped_at, self._until = False, "", float("inf")
        self._facts: dict[str, Any] = {}
        self._lines: list[str] = []

    def see(self, run: RunStatus) -> None:
        if self._is_armed or run.phase != RUNNING:
            return
        members = [
            each for each in members_of(self._kube, WorkloadStatus(run.name, True, "", pods=run.pods)) if each.running
        ]
        when = f"echo {self._after} > /dev/shm/gpuyard.drill; " if self._after is not None else ""
        self._first_try = self._first_try or time.monotonic()
        for member in [each for each in members if each.role == "main"][-1:] or members:
            with contextlib.suppress(GpuyardError):
                arm = f"{when}pid=$(cat /dev/shm/gpuyard.pid) && kill -USR1 $pid"
                self._is_armed = self._is_armed or member.run(["sh", "-c", arm], 20).code == 0
        if not self._is_armed and time.monotonic() - self._first_try > _ARM_SECONDS:
            self._until = 0

    def hear(self, line: LogLine) -> bool:
        """Tells whether the line is one to show."""
        if _RESULT in line.text and not self._facts:
            with contextlib.suppress(ValueError):
                self._facts, self._stopped_at = json.loads(line.text.partition(_RESULT)[2]), line.time
        elif (
            self._facts and line.time > self._stopped_at and line.text.strip() and not line.text.startswith("gpuyard:")
        ):
            self._lines.append(f"[{line.member}] {line.text}")
            wait = _MORE_SECONDS if _ABOUT_RESUMING.search(line.text) else _LISTEN_SECONDS
            self._until = min(self._until, time.monotonic() + wait)
        return _RESULT not in line.text

    def is_over(self) -> bool:
        return time.monotonic() > self._until

    @property
    def saved_in_time(self) -> bool:
        facts = self._facts
        in_time = facts and not facts["killed"] and facts["seconds"] <= (self._notice or self._grace)
        return bool(in_time and facts["handler"] and (facts["count"] or not facts["searched"]))

    @property
    def printed(self) -> list[str]:
        """The first lines after the restart, or rather those that speak of resuming."""
        return (list(filter(_ABOUT_RESUMING.search, self._lines)) or self._lines)[:_MOST_LINES]

    def verdict(self) -> str:
        facts = self._facts
        if not facts:
            if self._first_try and not self._is_armed:
                return "The drill did not take place: the job could not be interrupted. Its image needs Python and sh."
            return "The drill did not take place: the job ended first. Interrupt it sooner, with --drill-after."
        took, ran = duration(facts["seconds"]), duration(facts["ran"])
        files = f"{facts['count']:,} files, {amount(facts['bytes'])}: {listing(facts['files'], 'and')}"
        if not facts["handler"]:
            return (
                f"It did not save: {ran} after its start, the program did not handle SIGTERM. A preemption loses all "
                "since its last checkpoint. Handle the signal, or save often. "
                "If it was still loading, pass --drill-after."
            )
        if facts["killed"]:
            fix = "Raise that, or exit after saving."
            return f"It did not save in time: it was killed when gracePeriod, {duration(self._grace)}, was up. {fix}"
        if not facts["count"] and facts["searched"]:
            return f"It did not save: it ended {took} after SIGTERM, and wrote nothing to a volume."
        if self._notice and facts["seconds"] > self._notice:
            return f"It did not save in time: it took {took}, and Spot gives its pods only {duration(self._notice)}."
        wrote = f"It wrote {files}." if facts["count"] else "Its volumes have too many files to tell what it wrote."
        if self._notice and facts["seconds"] > _SHORT_NOTICE:
            wrote += f" An older Spot pool gives only {_SHORT_NOTICE}s; pulumi up warns of one."
        allowed = duration(min(self._notice or self._grace, self._grace))
        return f"It saved in time: it ended {took} after SIGTERM, and had {allowed}. {wrote}"

    def to_json(self) -> dict[str, Any]:
        known = {key: self._facts.get(key) for key in ("seconds", "files")}
        return {
            "savedInTime": self.saved_in_time,
            "verdict": self.verdict(),
            **known,
            "printedOnResuming": self.printed,
        }
