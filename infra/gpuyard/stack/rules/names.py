"""Names must stay within their limits once gpuyard, Kubernetes and the operators have added to them."""

import re
from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.stack.model.names import RESERVED_PREFIX
from gpuyard.stack.model.plan import Draft, PoolPlan, VolumePlan, WorkloadPlan
from gpuyard.stack.spec.base import DNS_LABEL, Model
from gpuyard.stack.spec.entries import BAD_VALUE
from gpuyard.stack.spec.workloads import Ray, Service

NAME = Rule("name", "A name must be valid, free, and short enough with every suffix that is added to it.", fatal=True)
DOMAIN = Rule("bucket-domain", "A new bucket's name may have dots only if it is a domain that you have verified.")

_MOST_LABELS = 61


def check(plan: Draft) -> Iterator[Finding]:
    cluster = plan.cluster
    yield from _length(("cluster", "name"), cluster.name, cluster.name, 40, "a cluster's name")
    yield from _length(("cluster", "namespace"), cluster.namespace, cluster.namespace, 63, "a namespace")
    of_gke = cluster.on_gke and re.match(r"kube-|gke-|gmp-|kuberay-system$|kueue-system$", cluster.namespace)
    if of_gke or (cluster.owned and cluster.namespace == "default"):
        at = ("cluster", "namespace")
        yield NAME.error(at, f"{cluster.namespace} belongs to the cluster itself", edit={at: None})
    for section in ("pools", "volumes", "workloads"):
        for key in plan.spec.declared(section):
            if key.startswith(RESERVED_PREFIX) or (section, key) == ("pools", "default-pool"):
                yield NAME.error((section, key), "this name is reserved", "rename it")
    yield from _given_names(plan)
    yield from _labels(plan)
    taken: dict[str, KeyPath] = {}
    for pool in plan.own_pools():
        yield from _pool(pool, taken)
    for volume in plan.volumes.values():
        yield from _volume(volume, taken)
    for workload in plan.workloads.values():
        yield from _workload(workload, taken)
    for queue in plan.queues.values():
        written = queue.key.split(".")[0]
        yield from _length(("teams" if queue.team else "queues", written), written, queue.name, 63, "a queue's name")
    for key, registry in plan.registries.items():
        yield from _length(("registries", key), key, registry.name, 63, "its name")
        yield from _unique(taken, f"registry {registry.name}", ("registries", key))
    for name in plan.spec.declared("secrets"):
        if not re.fullmatch(r"[-._a-zA-Z0-9]{1,253}", name):
            message = "a secret's name has only letters, digits, '-', '_' and '.'"
            yield NAME.error(("secrets", name), message, "rename it")


def _given_names(plan: Draft) -> Iterator[Finding]:
    """Refuses a name that no Compute Engine network, range, reservation or policy can have."""
    network = plan.cluster.spec.network
    sections: dict[KeyPath, Model | None] = {("cluster", "network"): network}
    sections |= {(*pool.path, "reservation"): pool.spec.reservation for pool in plan.own_pools()}
    for path, section in sections.items():
        for key, text in (section.written() if section else {}).items():
            name = text.rpartition("/")[2]
            if key != "project" and not (re.fullmatch(DNS_LABEL, name) and len(name) <= 63):
                message = (
                    f"{name!r} is not a valid Google name, which has up to 63 lower-case letters, "
                    "digits and inner hyphens"
                )
                yield NAME.error((*path, key), message, "copy the name as gcloud lists it")


def _labels(plan: Draft) -> Iterator[Finding]:
    if (count := len(plan.cluster.spec.labels)) > _MOST_LABELS:
        message = f"there is room for {_MOST_LABELS} labels, not {count}: gpuyard and Pulumi take 3 of Google's 64"
        yield BAD_VALUE.error(("cluster", "labels"), message, f"remove {count - _MOST_LABELS} of them")


def _length(path: KeyPath, written: str, final: str, limit: int, what: str) -> Iterator[Finding]:
    if len(final) > limit:
        added = f" as {final}" if final != written else ""
        message = f"{what} has at most {limit} characters, and this has {len(final)}{added}"
        yield NAME.error(path, message, f"shorten it to {max(limit - len(final) + len(written), 1)} characters")


def _unique(taken: dict[str, KeyPath], thing: str, path: KeyPath) -> Iterator[Finding]:
    if taken.setdefault(thing, path) != path:
        yield NAME.error(path, f"{'.'.join(map(str, taken[thing]))} also makes the {thing}", "rename one of them")


def _pool(pool: PoolPlan, taken: dict[str, KeyPath]) -> Iterator[Finding]:
    for name in dict.fromkeys(map(pool.node_pool_name, pool.capacities)):
        yield from _length(pool.path, pool.key, name, 39, "a node pool's name")
        yield from _unique(taken, f"node pool {name}", pool.path)
    if pool.compute_class and re.match("gke|autopilot", pool.key):
        message = "with a fallback this names a ComputeClass, and GKE reserves the prefix"
        yield NAME.error(pool.path, message, "rename it")


def _volume(volume: VolumePlan, taken: dict[str, KeyPath]) -> Iterator[Finding]:
    path, name, kind = ("volumes", volume.key), volume.name, volume.spec.kind
    yield from _length(path, volume.key, f"volume-{volume.key}", 63, "a pod's name for a volume")
    if not volume.spec.existing:
        yield from _unique(taken, f"{kind} {name}", path)
    if volume.spec.name and (problem := _name_problem(kind, name, volume.spec.existing)):
        at, bare = (*path, "name"), name.removeprefix("gs://").rstrip("/").lower()
        message = f"{name} is not a {kind} name: {problem}"
        if kind == "bucket" and bare != name and not _name_problem(kind, bare, existing=True):
            yield NAME.error(at, message, edit={at: bare})
        elif kind == "bucket" and re.match(r"(s3a?|r2|az|abfss?|wasbs?|oci|cos)://", bare):
            message = f"{name} is in another cloud, and only Google's buckets can be mounted"
            yield NAME.error(at, message, "copy it to a Google bucket and name that, or download the files in setup")
        else:
            yield NAME.error(at, message, "rename it")
    elif kind == "bucket" and "." in name and not volume.spec.existing:
        at, message = (*path, "name"), "Google makes a bucket with dots in its name only for the owner of that domain"
        yield DOMAIN.warning(at, message, f"rename it, or if the domain is yours, add {DOMAIN.name} to checks.ignore")


def _name_problem(kind: str, name: str, existing: bool) -> str | None:
    if kind == "claim":
        valid = re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", name)
        return None if valid and not re.search(r"[-.]\.|\.-", name) else "lower-case letters, digits, '-', '.'"
    if kind != "bucket":
        return None if re.fullmatch(DNS_LABEL, name) and len(name) <= 63 else "up to 63 lower-case letters, digits, '-'"
    if not re.fullmatch(r"[a-z0-9][-a-z0-9_.]{1,220}[a-z0-9]", name) or any(len(part) > 63 for part in name.split(".")):
        return "3 to 63 lower-case letters, digits and inner '-', '_' or '.'"
    if re.fullmatch(r"(\d+\.){3}\d+", name):
        return "it may not look like an IP address"
    if re.search(r"^goog|g[o0]{2}g[l1]e", name) and not existing:
        return "it may not start with goog or spell google"
    return None


def _workload(workload: WorkloadPlan, taken: dict[str, KeyPath]) -> Iterator[Finding]:
    kind, path = workload.spec.kind, workload.path
    # With its longest suffix, the name must still be a DNS label.
    limit = workload.kind.name_limit or 63 - max(len("-after"), len(f"-{workload.pods[0].replicas}"))
    spec = workload.spec
    exposed = isinstance(spec, Service) and (spec.needs_login or (isinstance(spec, Ray) and spec.expose != "none"))
    limit = min(limit, 63 - exposed * len("-exposed"), 63 - len(workload.account) + len(workload.name))
    yield from _length(path, str(path[1]), workload.name, limit, f"the name of a {kind}")
    for name in (workload.key, *([f"{workload.key}-after"] if workload.waits and workload.ends else [])):
        yield from _unique(taken, f"job {name}", path)
    if exposed:
        yield from _unique(taken, f"job {workload.key}-exposed", path)
    if any(pod.role == "redis" for pod in workload.pods):
        yield from _unique(taken, f"job {workload.key}-redis", path)
    for group in getattr(workload.spec, "worker_groups", {}):
        at = (*path, "workerGroups", group)
        yield from _length(at, group, group, 63, "a group's name")
        if group in ("head", "headgroup", "submitter", "after", "redis"):
            yield NAME.error(at, "this name is reserved", "rename the group")
