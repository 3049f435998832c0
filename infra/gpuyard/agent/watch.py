"""Decides, from outside its pods, whether a run goes on, starts again or ends."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from gpuyard.agent import api as kube
from gpuyard.agent.api import ENDED_FOR, NEVER_STARTED, STACK, WORKLOAD, created, ending_of, epoch, path_of, unless
from gpuyard.agent.attempts import FREE, Attempts
from gpuyard.agent.endings import QUEUE_TOOK, Ending
from gpuyard.agent.entries import Entry, is_being_replaced
from gpuyard.agent.history import (
    MOST_FREE,
    NO_NODE,
    OVER_BUDGET,
    PREEMPTED,
    TOO_MANY,
    Again,
    Attempt,
    History,
    history_in,
    history_name,
)
from gpuyard.agent.moved_job import moved, note_place
from gpuyard.agent.moves import Moves
from gpuyard.agent.pod_states import lacks_image, node_of, why_waiting
from gpuyard.agent.record import PART, STATE, SUBMISSION, read, stored
from gpuyard.agent.remake import QUEUE, clear_away, have_gone, remade, templates_of
from gpuyard.agent.report import FAILED, LATE, LIMITS, MOST_STALLS, Limits
from gpuyard.agent.submission import REFUSALS, Submission, packed, unpacked

if TYPE_CHECKING:
    from gpuyard.agent.api import Object

    Verdict = tuple[str, str]
    """The phase in which a run ends, and why."""

SPARE_SECONDS, LONGEST_PAUSE = 900, 7200
"""How long a run that has lost a node holds the others while it waits for one, and the most that it then stays away."""
_BACKOFF_SECONDS = 30
"""Kubernetes waits twice as long after each lost pod, up to ten minutes. Past this, a new job is quicker."""


class Watch:
    """One run. All that it knows is in the run's history, which it stores before it acts."""

    def __init__(self, submission: Submission, index: int) -> None:
        self.submission, self._index = submission, index
        self._name = history_name(submission.runs[index])
        found = unless(404, submission.api, "GET", path_of("ConfigMap", submission.namespace, self._name))
        history = history_in(found) or History()
        self._stored = (stored(history), found["metadata"].get("labels", {}).get(STATE)) if found else None
        resumed = submission.resumed.get(index)
        if not history.attempts or history.resumed != (resumed.at if resumed else 0):
            # The client's clock may be ahead of the cluster's.
            began = min(resumed.at if resumed else int(submission.about.submitted), submission.made[index].at - 2)
            earlier, tried = [each for each in history.attempts if each.ended], [t for t in history.tries if t.ended]
            history = History([*earlier, Attempt(began)], history.earlier, resumed.at if resumed else 0, tries=tried)
        self._attempts, self._history = Attempts(submission.api, history), history
        self._moves = Moves(self._attempts)

    def step(self, job: Object, pods: list[Object], now: int, over_budget: str) -> Verdict | None:
        """Returns how the run has ended, if it has. `job` is the run's own, or empty."""
        again, is_staying = self._history.again, bool(job) and "deletionTimestamp" not in job["metadata"]
        if again and again.to and is_staying and job["metadata"]["uid"] == again.uid:
            self._history.again = None  # its nodes may have come since, so a move that has not begun is weighed anew
        elif again:
            return self._go_on(again, job, pods, now)
        if not job:
            return "stopped", "it was deleted"
        self._attempts.observe(job, [pod for pod in pods if created(pod) >= created(job)], now)
        text, ending = kube.annotations_of(templates_of(job)[0]).get(LIMITS), ending_of(job)
        if text and ENDED_FOR not in kube.annotations_of(job) and is_staying:
            limits = read(Limits, text)
            to = self._moves.step(self.submission, self._index, job, limits, now)
            why_not = self._why_not(job, limits, now) or over_budget
            if to and not why_not:
                return self._begin_again(job, limits, self._moves.words(to), 0, now, to)
            why_again = self._why_again(job, pods, limits, now) if not why_not else None
            if why_again and not (why_not := self._past_cap()):
                return self._begin_again(job, limits, *why_again, now)
            if why_not and (not ending or self._is_cut_short(job, limits)):
                return self._end(job, why_not)
        self._store()
        return ending and (ending[0], self._explained(job, *ending))

    def finish(self, phase: str, detail: str, now: int) -> None:
        cause, _, rest = detail.partition(": ")
        is_named = phase == FAILED and cause in (LATE, NEVER_STARTED, OVER_BUDGET, TOO_MANY)
        self._attempts.finish(*((cause, rest) if is_named else (phase, detail)), now)
        self._moves.finish(now)
        self._store("closed")

    def _why_not(self, job: Object, limits: Limits, now: int) -> str:
        """Returns why the run must end, or nothing."""
        attempts, last = self._attempts, self._attempts.previous
        if last and attempts.current.started and self._history.failures > limits.retries:
            return last.why
        if stuck := [pod for pod in attempts.live if not attempts.current.started and lacks_image(pod, now)]:
            return f"{NEVER_STARTED}: {why_waiting(stuck[0])}"
        lacks_node = self._moves.is_waiting or self._lacks_node(job)
        if attempts.held(now) >= limits.start and not attempts.is_whole and not lacks_node:
            said = next(filter(None, map(why_waiting, attempts.live)), "not all of its pods have started")
            return f"{NEVER_STARTED}: startTimeout is up, and {said}"
        return self._past_cap()

    def _past_cap(self) -> str:
        history, last = self._history, self._attempts.previous
        if last and (history.free > MOST_FREE or history.stalls > MOST_STALLS):
            count = f"{history.stalls} stalls" if history.stalls > MOST_STALLS else f"{history.free} interruptions"
            return f"{TOO_MANY}: it had {count}, the last of them: {last.detail}"
        return ""

    def _why_again(self, job: Object, pods: list[Object], limits: Limits, now: int) -> tuple[str, int] | None:
        """Returns why the run needs a new job, and for how many seconds it first stays away."""
        attempts, last = self._attempts, self._attempts.previous
        if last and (attempts.must_move or self._is_cut_short(job, limits)):
            return last.why, 0
        if not last or ending_of(job) or kube.true_condition(job, "FailureTarget") or job["spec"].get("suspend"):
            return None
        patience = min(limits.start, SPARE_SECONDS)
        # With no node left it still holds its quota, and nodes that were granted through a queue are not replaced.
        holds_turn = (
            QUEUE in job["metadata"]["labels"] and created(job) < attempts.current.at and not attempts.current.started
        )
        waited = now - attempts.current.at if holds_turn and last.detail != QUEUE_TOOK else attempts.held(now)
        if waited >= patience and self._lacks_node(job) and not self._moves.is_waiting:
            attempts.close(Ending("", now, NO_NODE, "it got no node in place of a lost one, and gave the others back"))
            return "it lost a node and got no other", min(patience * 2 ** (self._in_a_row(NO_NODE) - 1), LONGEST_PAUSE)
        is_missing = job["kind"] == "Job" and len(attempts.live) < job["spec"].get("completions", 1)
        leaving = [
            epoch(each) for pod in pods if kube.is_active(pod) and (each := pod["metadata"].get("deletionTimestamp"))
        ]
        is_slow = now - max([attempts.current.at, *leaving]) > _BACKOFF_SECONDS and not attempts.current.started
        # A new job would lose its place in a queue.
        if is_missing and is_slow and last.cause in FREE and QUEUE not in job["metadata"]["labels"]:
            return (last.why, 0) if created(job) < attempts.current.at else None
        return None

    def _is_cut_short(self, job: Object, limits: Limits) -> bool:
        """Tells whether a job has ended through no fault or merit of the user's program."""
        last, ending = self._attempts.previous, ending_of(job)
        if not ending or not last or self._attempts.current.started or created(job) > self._attempts.current.at:
            return False
        if ending[0] == "succeeded":  # a program that saves at SIGTERM may exit with 0
            return job["kind"] == "Job" and job["spec"].get("completions", 1) == 1 and last.cause == PREEMPTED
        # KubeRay uses a retry for any failure, so it may have run out before the user has.
        has_retries = job["kind"] == "RayJob" and self._history.free > 0 and self._history.failures <= limits.retries
        return ending[0] == FAILED and (last.cause in FREE or has_retries)

    def _lacks_node(self, job: Object) -> bool:
        """Tells whether a run that has been running now has a rank with no node."""
        live, has_run = self._attempts.live, any(each.started for each in self._history.attempts)
        return has_run and (len(live) < job["spec"].get("completions", 1) or not all(map(node_of, live)))

    def _in_a_row(self, cause: str) -> int:
        earlier = [each.cause == cause for each in reversed(self._history.attempts[:-1])]
        return [*earlier, False].index(False)

    def _explained(self, job: Object, phase: str, detail: str) -> str:
        last = self._attempts.previous
        if phase != FAILED or ENDED_FOR in kube.annotations_of(job) or not last or last.cause in FREE:
            return detail
        return last.why

    def _end(self, job: Object, why: str) -> Verdict | None:
        """Ends the run. Pulumi would make a deleted job again, so one from `up` is made to fail instead."""
        self._store()
        if not self.submission.is_from_up or ending_of(job):
            return FAILED, why[:500]
        patch = {"metadata": {"annotations": {ENDED_FOR: why[:500]}}, "spec": {"activeDeadlineSeconds": 1}}
        self.submission.api.call("PATCH", self._path(job), patch)
        return None

    def _begin_again(
        self, job: Object, limits: Limits, why: str, pause: int, now: int, to: Entry | None = None
    ) -> Verdict | None:
        about, history = self.submission.about, self._history
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "name": about.account, "uid": about.account_uid}
        model = moved(self.submission, self._index, job, to, history.one_zone) if to else job
        retries = max(limits.retries - history.failures, 0)
        body = remade(model, retries, history.avoided, [account] if about.account_uid else [])
        history.again = Again(now + pause, why, job["metadata"]["uid"], packed(json.dumps(body).encode()), to)
        history.pods, history.held, history.holding = {}, 0, None
        self._store()
        return self._go_on(history.again, job, [], now) if "resourceVersion" in job["metadata"] else None

    def _go_on(self, again: Again, job: Object, pods: list[Object], now: int) -> Verdict | None:
        """Takes the next step in making the job again. The old pods go first, so that no rank runs twice."""
        submission = self.submission
        if job and job["metadata"]["uid"] == again.uid:
            clear_away(submission.api, job, pods, now, if_unchanged=bool(again.to))
        elif job or (now >= again.at and have_gone(pods, now) and not is_being_replaced(submission, now)):
            body = json.loads(unpacked(again.body))
            if again.to and not job:
                note_place(submission, self._index, again.to, now)
            try:
                submission.make(self._index, body)
            except OSError as error:
                if getattr(error, "status", None) not in REFUSALS:
                    raise
                return self._go_past(again, body, str(error), now)
            if again.to:
                self._moves.arrive(again.to, now)
            self._history.again, self._history.made_again = None, now
            self._store()
        return None

    def _go_past(self, again: Again, body: Object, refusal: str, now: int) -> Verdict | None:
        """Goes on to the next entry when the cluster has refused the job of one, and ends the run if there is none."""
        if again.to and not self.submission.job(self._index):
            self._moves.arrive(again.to, now)
            if to := self._moves.past(self.submission, self._index, refusal):
                limits = read(Limits, kube.annotations_of(templates_of(body)[0])[LIMITS])
                body["metadata"]["uid"] = again.uid
                return self._begin_again(body, limits, self._moves.words(to), 0, now, to)
        return FAILED, f"it could not start again: {refusal}"[:500]

    def _path(self, job: Object) -> str:
        return path_of(job["kind"], self.submission.namespace, job["metadata"]["name"])

    def _store(self, state: str = "open") -> None:
        submission, wanted = self.submission, (stored(self._history), state)
        if wanted == self._stored:
            return
        labels = {STACK: submission.record["metadata"]["labels"][STACK], SUBMISSION: submission.name}
        labels |= {PART: "attempts", WORKLOAD: submission.key(self._index), STATE: state}
        metadata = {"name": self._name, "labels": labels, "ownerReferences": kube.owned_by(submission.record)}
        body, path = {"metadata": metadata, "data": {"history": wanted[0]}}, path_of("ConfigMap", submission.namespace)
        if not self._stored or not unless(404, submission.api, "PATCH", f"{path}/{self._name}", body):
            submission.api.call("POST", path, body)
        self._stored = wanted
