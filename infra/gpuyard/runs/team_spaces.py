"""The teams' namespaces as an administrator finds them: what members have left there, and clearing that away."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from gpuyard.agent.api import JOB_KINDS, ending_of, is_active, listed, unless
from gpuyard.agent.record import PART, SUBMISSION
from gpuyard.agent.submission import readable
from gpuyard.clients.kube import Kube, Object, label, name_of, url
from gpuyard.kinds.controllers import CONTROLLERS
from gpuyard.plan.guards.team_guard import History
from gpuyard.runs.connections import user_of
from gpuyard.runs.listing import RunStatus
from gpuyard.runs.stop import stop
from gpuyard.stack.manifests.queues import QUEUE_LABEL
from gpuyard.stack.manifests.team_queues import HELPER_QUEUE, KEEPER_QUEUE
from gpuyard.stack.model.names import KEEPER, TEAM_LABEL
from gpuyard.stack.model.state import Resource, StackState

NAMESPACE = "kubernetes:core/v1:Namespace"
_WRITTEN_BY_MEMBERS = ("jobs", "rayjobs", "rayclusters", "workloads", "pods", "configmaps", "secrets", "services")
"""What a member can make, or have a controller make."""
_RELEASED_IN_TIME = ("batch.kubernetes.io/job-tracking", "service.kubernetes.io/load-balancer-cleanup")
"""Kubernetes takes these finalizers off whatever it has put them on."""
_LONGEST_GRACE = 480
"""Seconds. Pulumi waits ten minutes for a namespace to go."""


@dataclass(frozen=True)
class TeamSpace:
    kube: Kube
    team: str
    namespace: str

    def by_hand(self, runs: Collection[str]) -> list[Object]:
        """Returns the unfinished jobs that are none of these runs, and the pods whose job has gone without them."""
        jobs = [each for each in self._jobs() if not ending_of(each) and name_of(each) not in runs]
        pods = [each for each in self._list("Pod") if is_active(each) and not each["metadata"].get("ownerReferences")]
        return [*jobs, *pods]

    def history(self) -> History:
        records = readable(self.kube, self.kube.list("configmaps", self.namespace, labelSelector=f"{PART}=record"))
        jobs = [name_of(each) for each in self._jobs() if ending_of(each) and not label(each, SUBMISSION)]
        return History(sum(len(each.runs) for each in records), jobs)

    def clear(self, unfinished: Collection[RunStatus]) -> None:
        """Ends all work, and takes off the finalizers that would keep the namespace, a queue or a claim from going."""
        ours = [each for each in unfinished if each.submission.namespace == self.namespace]
        for submission in dict.fromkeys(each.submission for each in ours):
            indexes = [each.index for each in ours if each.submission is submission]
            stop(self.kube, submission, indexes, user_of(self.kube))
        for plural in ("rayjobs", "rayclusters", "jobs", "workloads"):
            for each in self._all(plural):
                self._send("DELETE", plural, each, {"propagationPolicy": "Background"})
        for pod in self._all("pods"):
            grace = pod["spec"].get("terminationGracePeriodSeconds", 0)
            if grace > _LONGEST_GRACE or not pod["metadata"].get("ownerReferences"):
                self._send("DELETE", "pods", pod, {"gracePeriodSeconds": min(grace, _LONGEST_GRACE)})
        for plural in _WRITTEN_BY_MEMBERS:
            for each in (each for each in self._all(plural) if _is_held(plural, each)):
                self._send("PATCH", plural, each, {"metadata": {"finalizers": None}})

    def _jobs(self) -> list[Object]:
        """Returns the jobs that are someone's work, unlike gpuyard's helpers and a RayJob's own."""
        found = [each for kind in JOB_KINDS for each in self._list(kind)]
        makers = {each["metadata"]["uid"] for each in found if CONTROLLERS[each["kind"]].makes_jobs}
        return [
            each
            for each in found
            if not _is_helper(each) and not makers & {it["uid"] for it in each["metadata"].get("ownerReferences", ())}
        ]

    def _list(self, kind: str) -> list[Object]:
        found = listed(self.kube, kind, self.namespace, "")
        return [each for each in found if "deletionTimestamp" not in each["metadata"]]

    def _all(self, plural: str) -> Iterator[Object]:
        """Yields a page at a time, since the saved logs can be large."""
        more: dict[str, str] | None = {}
        while more is not None:
            page = self.kube.get(plural, None, self.namespace, limit="100", **more) or {}
            yield from page.get("items") or ()
            more = {"continue": token} if (token := page.get("metadata", {}).get("continue")) else None

    def _send(self, method: str, plural: str, item: Object, body: Object) -> None:
        unless(404, self.kube, method, url(plural, self.namespace, name_of(item)), body)


def team_namespaces(state: StackState, provider: Resource | None = None) -> dict[str, str]:
    """Returns the namespace of each team in a state, or of those on one provider's cluster."""
    found = (each for each in state.of_type(NAMESPACE) if not provider or each.provider == provider.urn)
    return {each.labels[TEAM_LABEL]: each.physical_name for each in found if TEAM_LABEL in each.labels}


def _is_helper(job: Object) -> bool:
    """Tells whether a job is the keeper, or one of `cp` or `open`. Only small ones get into their queues."""
    queue = label(job, QUEUE_LABEL)
    return queue in (KEEPER_QUEUE, HELPER_QUEUE) if queue else name_of(job).startswith(KEEPER)


def _is_held(plural: str, item: Object) -> bool:
    is_watched = plural == "pods" or item.get("spec", {}).get("type") == "LoadBalancer"
    return any(not (is_watched and each in _RELEASED_IN_TIME) for each in item["metadata"].get("finalizers", ()))
