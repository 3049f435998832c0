"""Follows workloads: their logs as they come, and for `run` their progress until every job has ended."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence

from gpuyard.access.connection import LiveStack
from gpuyard.access.doctor.diagnosis import Problem, examine
from gpuyard.access.fanout.logs import Follower
from gpuyard.access.fanout.member import LogLine
from gpuyard.access.outage import Outage
from gpuyard.access.phases import ABSENT, ENDED, ENDING, STALLED, WorkloadStatus
from gpuyard.access.pods import PodMember, members_of
from gpuyard.access.snapshot import Snapshot
from gpuyard.access.status import cost_now
from gpuyard.access.tries import has_hope_elsewhere
from gpuyard.agent.api import ended_earlier
from gpuyard.stack.model.money import Money, total

_POLL_SECONDS = 2
_STALL_SECONDS = 20


def follow_logs(live: LiveStack, key: str, ranks: Sequence[str], tail: int | None) -> Iterator[LogLine]:
    """Takes up new pods as they start, until the workload has ended."""
    follower, outage = Follower(), Outage()
    while True:
        with outage.tolerated():
            current = Snapshot(live).workloads[key]
            for member in members_of(live.kube, current):
                if member.has_log and (not ranks or member.name in ranks):
                    follower.add(member.pod["metadata"]["uid"], member, tail)
            if (current.phase in ENDED or not (current.owner or current.history)) and not follower.active:
                return
        yield from follower.drain(_POLL_SECONDS)


def logging_members(live: LiveStack, job: WorkloadStatus) -> list[PodMember]:
    """Returns a job's pods that have a log, each named after the job too."""
    members = members_of(live.kube, job)
    return [PodMember(each.kube, each.pod, f"{job.key}/{each.name}") for each in members if each.has_log]


class JobWatch:
    """Follows the jobs of a stack's file until all have ended.

    A job that the doctor finds broken for `patience` seconds counts as failed. `earlier` has the uids of the jobs
    that had ended before, which are left out.
    """

    def __init__(
        self,
        live: LiveStack,
        patience: float,
        say: Callable[[str], None],
        report: Callable[[Problem], None],
        earlier: Collection[str] = (),
    ) -> None:
        self._live, self._patience, self._say, self._report = live, patience, say, report
        self._earlier = set(earlier)
        self._members: dict[str, PodMember] = {}
        self.jobs: dict[str, WorkloadStatus] = {}
        self.earlier_jobs: dict[str, WorkloadStatus] = {}
        self.rate = self.spent = Money()
        self._since: dict[str, tuple[str, float]] = {}
        self._broken_since: dict[str, float] = {}
        self._reported: set[tuple[str | None, str]] = set()
        self._examined = 0.0

    def lines(self) -> Iterator[LogLine]:
        follower, outage, last = Follower(), Outage(self._say), time.monotonic()
        while True:
            over = False
            with outage.tolerated():
                snapshot = Snapshot(self._live)
                self.rate = cost_now(snapshot)
                over = self._update(snapshot, follower)
            if outage.is_on:  # nobody saw whether a job stayed broken meanwhile
                self._broken_since.clear()
            self.spent, last = total([self.spent, self.rate.times((time.monotonic() - last) / 3600)]), time.monotonic()
            yield from follower.drain(_POLL_SECONDS)
            if over:
                break
        deadline = time.monotonic() + 30  # Ray's own pods, and those of a job that was given up, do not end
        while follower.active and time.monotonic() < deadline:
            resuming = any(each.resuming for each in self._members.values())
            yield from (rest := list(follower.drain(1)))
            if not rest and not resuming:
                break

    def _update(self, snapshot: Snapshot, follower: Follower) -> bool:
        now = time.monotonic()
        started = {key for key, each in self._live.plan.workloads.items() if each.ends and not each.spec.is_manual}
        jobs = {key: each for key, each in snapshot.workloads.items() if key in started}
        # A blocked job starts after all once the job before it is run again.
        self._earlier -= {each.uid for each in jobs.values() if each.uid and each.phase not in ENDED}
        self._earlier |= {each.uid for each in jobs.values() if each.uid and each.owner and ended_earlier(each.owner)}
        self.earlier_jobs = {key: each for key, each in jobs.items() if (each.uid or key) in self._earlier}
        self.jobs = {key: each for key, each in jobs.items() if key not in self.earlier_jobs}
        changed = False
        for key, job in self.jobs.items():
            state = f"{job.phase} ({job.detail})" if job.detail else job.phase
            gist = job.phase if job.history and (job.history.stall or job.history.again) else state  # their times tick
            if self._since.get(key, ("", 0))[0] != gist:
                self._since[key], changed = (gist, now), changed or job.phase in ENDED
                if job.phase != ENDING:
                    self._say(f"{key}: {state}")
            for member in logging_members(self._live, job):
                uid = member.pod["metadata"]["uid"]
                follower.add(uid, self._members.setdefault(uid, member))
        unhealthy = [key for key, job in self.jobs.items() if not job.healthy]
        stalled = any(
            now - self._since[key][1] > _STALL_SECONDS and self.jobs[key].phase not in ENDED for key in unhealthy
        )
        planned = self._live.plan.workloads
        held = [key for key in unhealthy if self.jobs[key].phase == "waiting"]
        while more := {each for key in held for each in planned[key].services} - set(held):
            held += more
        unhealthy += [key for key in held if key not in self.jobs and not snapshot.workloads[key].healthy]
        if unhealthy and (changed or (stalled and now - self._examined > _STALL_SECONDS)):
            self._diagnose(snapshot, unhealthy)
        given_up = {key for key in unhealthy if now - self._broken_since.get(key, now) > self._patience}
        awaited = {key: {*each.after, *(each.services if key in held else ())} for key, each in planned.items()}
        while waiting := {key for key, others in awaited.items() if given_up & others} - given_up:
            given_up |= waiting
        return all(job.phase in (*ENDED, ABSENT) or key in given_up for key, job in self.jobs.items())

    def _diagnose(self, snapshot: Snapshot, unhealthy: list[str]) -> None:
        self._examined = time.monotonic()
        problems = [problem for problem in examine(snapshot) if problem.workload in (*unhealthy, None)]
        stalled = {key for key, job in self.jobs.items() if job.phase == STALLED}  # these restart by themselves
        moving = {key for key, job in self.jobs.items() if job.history and has_hope_elsewhere(job.history)}
        broken = {problem.workload or "" for problem in problems if problem.state == "broken"} - stalled - moving
        self._broken_since = {key: self._broken_since.get(key, self._examined) for key in broken}
        for problem in problems:
            if (problem.workload, problem.name) not in self._reported:
                self._reported.add((problem.workload, problem.name))
                self._report(problem)
