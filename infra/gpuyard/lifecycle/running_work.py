"""The work on a stack's cluster, and which of it a change ends. `up`, `down`, `run` and `reap` all go by this.

Work is a job that is running or waiting, whoever started it, or a workspace that is awake.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from gpuyard.access.connection import kube_of, providers_in
from gpuyard.access.phases import RUNNING, STALLED
from gpuyard.agent.api import ending_of, is_active
from gpuyard.base.text import printable
from gpuyard.clients.kube import Kube, KubeError, Object, label, name_of
from gpuyard.kinds.controllers import BY_TOKEN, CONTROLLERS, JOB_TOKENS
from gpuyard.platforms.live import live_platform_in
from gpuyard.runs.unfinished import ACCOUNT, by_hand_in, spaces_on, unfinished_on
from gpuyard.stack.model.names import ROLE_LABEL, WORKLOAD_LABEL
from gpuyard.stack.model.state import Resource, StackState, Step

LOSS = "Unsaved work is lost: running kernels and terminals, and every file that is not on a volume."
_DEPLOYMENT = CONTROLLERS["Deployment"].token
_NAMESPACE, _POD = "kubernetes:core/v1:Namespace", "kubernetes:core/v1:Pod"
_SYSTEM_NAMESPACES = ("kube-", "gke-", "gmp-")


@dataclass(frozen=True)
class Work:
    name: str
    """Its key in someone's stack file, or else its namespace and name."""
    uid: str
    token: str
    id: str
    """Its id in a state."""
    started: bool
    pools: frozenset[str] = frozenset()
    """The node pools that its pods are on."""
    host: str | None = None
    """The id of the standing cluster that it runs on."""
    account: str | None = None
    """For a submitted run: the id of its template's account, with which it is deleted."""
    team: str | None = None
    """Set for what a team's member made with kubectl. It is ended with the team, also if its namespace stays."""

    @property
    def is_workspace(self) -> bool:
        return self.token == _DEPLOYMENT

    def __str__(self) -> str:
        if self.is_workspace:
            return f"the workspace {self.name} is awake"
        return f"{printable(self.name)} is {'running' if self.started else 'waiting'}"


@dataclass(frozen=True)
class Loss:
    work: Work
    how: str

    def __str__(self) -> str:
        return f"{self.work}, and {self.how}" + (f". {LOSS.rstrip('.')}" if self.work.is_workspace else "")


def running_work(state: StackState) -> list[Work]:
    """Returns the work: on the stack's own cluster all jobs, and on an existing one those in its namespaces."""
    found: list[Work] = []
    for provider in providers_in(state):
        jobs = {(job.token, job.id): job for job in _work_on(provider, state)}
        runs = unfinished_on(provider, state)
        for space in spaces_on(provider, state):
            for item in by_hand_in(space, runs):  # whatever its labels say that it is
                token, id_ = JOB_TOKENS.get(f"{item['kind'].lower()}s", _POD), f"{space.namespace}/{name_of(item)}"
                is_on = bool((status := item.get("status", {})).get("active") or status.get("phase") == "Running")
                job = jobs.get((token, id_)) or Work("", item["metadata"]["uid"], token, id_, is_on)
                name = f"the {item['kind']} {name_of(item)} of the team {space.team}"
                jobs[token, id_] = replace(job, name=name, team=space.team)
        for run in runs:
            about, namespace = run.submission.about, run.submission.namespace
            token, id_ = JOB_TOKENS[f"{about.kind.lower()}s"], f"{namespace}/{run.name}"
            job = jobs.get((token, id_)) or Work("", "", token, id_, run.phase in (RUNNING, STALLED))
            # Its name stands for its uid, since a run that waits for its turn has none yet.
            jobs[token, id_] = replace(
                job,
                name=f"the run {run.name} of {about.user}",
                uid=run.name,
                account=f"{namespace}/{about.account}",
            )
        found += jobs.values()
    return found


def _work_on(provider: Resource, state: StackState) -> list[Work]:
    kube, objects = kube_of(provider), [each for each in state.resources if each.provider == provider.urn]
    if (pools := live_platform_in(provider).node_pools(kube)) is not None:
        return [*_jobs_in(kube, None, pools, objects), *_awake(kube, objects, pools)]
    namespaces = {each.metadata["namespace"] for each in objects if each.token in JOB_TOKENS.values()}
    namespaces |= {each.physical_name for each in objects if each.token == _NAMESPACE and not each.retained}
    jobs = [job for namespace in sorted(namespaces) for job in _jobs_in(kube, namespace, {}, objects)]
    return [*jobs, *_awake(kube, objects, {})]


def _awake(kube: Kube, objects: Iterable[Resource], pools: dict[str, str]) -> Iterator[Work]:
    for each in filter(is_workspace, objects):
        namespace, key = each.metadata["namespace"], each.labels[WORKLOAD_LABEL]
        if (found := kube.get("deployments", each.physical_name, namespace)) and found["spec"]["replicas"]:
            pods = (
                kube.list("pods", namespace, labelSelector=f"{WORKLOAD_LABEL}={key},{ROLE_LABEL}=main") if pools else []
            )
            on = frozenset(filter(None, (pools.get(pod["spec"].get("nodeName")) for pod in pods)))
            yield Work(key, found["metadata"]["uid"], _DEPLOYMENT, f"{namespace}/{each.physical_name}", True, on)


def ended_by(steps: Sequence[Step], jobs: Iterable[Work]) -> list[Loss]:
    """Returns the work that an update would end."""
    losses = (next((Loss(job, how) for step in steps if (how := _effect(step, job))), None) for job in jobs)
    return list(filter(None, losses))


def ended_by_destroy(state: StackState, jobs: Iterable[Work]) -> list[Loss]:
    """Returns the work that a destroy would end."""
    return ended_by([Step("delete", each, Resource(each.urn)) for each in reversed(state.resources)], jobs)


def _effect(step: Step, job: Work) -> str | None:
    if how := live_platform_in(old := step.old).effect_on_nodes(step, job.pools):
        return how
    if job.team and (step.op, old.token, old.id) == ("delete", _NAMESPACE, job.id.partition("/")[0]):
        return "would be deleted"
    if step.op not in ("delete", "replace") or old.retained:
        return None
    if (old.token, old.id) == (job.token, job.id):
        again = "would be restarted" if job.is_workspace else "would start again from the beginning"
        return "would be deleted" if step.op == "delete" else again
    if (host := BY_TOKEN.get(old.token)) and host.serves and job.host and old.id == job.host:
        return f"its {host.noun} would be {step.op}d"
    holders = {
        "template": (old.token, old.id) == (ACCOUNT, job.account),
        "namespace": (old.token, old.id) == (_NAMESPACE, job.id.partition("/")[0]),
    }
    return next((f"its {what} would be {step.op}d" for what, holds in holders.items() if holds), None)


def _jobs_in(kube: Kube, namespace: str | None, pools: dict[str, str], objects: Collection[Resource]) -> Iterator[Work]:
    pods: dict[tuple[str, str | None], list[Object]] = defaultdict(list)
    for pod in filter(is_active, kube.list("pods", namespace)):
        for owner in filter(None, (label(pod, each.pod_label) for each in CONTROLLERS.values())):
            pods[pod["metadata"]["namespace"], owner].append(pod)
    for plural, token in JOB_TOKENS.items():
        for job in _listed(kube, plural, namespace, needed=any(each.token == token for each in objects)):
            if not _is_work(job) or ending_of(job | {"kind": token.rpartition(":")[2]}):
                continue
            home, standing = job["metadata"]["namespace"], BY_TOKEN[token].host(job)
            its_pods = pods[home, BY_TOKEN[token].own(job) or name_of(job)]
            yield Work(
                label(job, WORKLOAD_LABEL) or f"{home}/{name_of(job)}",
                job["metadata"]["uid"],
                token,
                f"{home}/{name_of(job)}",
                any(pod["status"]["phase"] == "Running" for pod in its_pods),
                frozenset(filter(None, (pools.get(pod["spec"].get("nodeName")) for pod in its_pods))),
                standing and f"{home}/{standing}",
            )


def _listed(kube: Kube, plural: str, namespace: str | None, needed: bool) -> list[Object]:
    try:
        return kube.list(plural, namespace)
    except KubeError as error:
        if error.status != 403 or needed or plural == "jobs":
            raise
        return []


def _is_work(job: Object) -> bool:
    """Tells whether a job is someone's work, unlike GKE's own, one being deleted, or one that serves another."""
    metadata = job["metadata"]
    owners = (CONTROLLERS.get(each["kind"]) for each in metadata.get("ownerReferences", []))
    submits = any(each and each.makes_jobs for each in owners)
    left_out = submits or metadata.get("deletionTimestamp") or metadata["namespace"].startswith(_SYSTEM_NAMESPACES)
    return not left_out and label(job, ROLE_LABEL) in (None, "main")


def is_workspace(resource: Resource) -> bool:
    is_main = resource.token == _DEPLOYMENT and resource.labels.get(ROLE_LABEL, "main") == "main"
    return is_main and resource.types[-2:][0].endswith(":Workspace")
