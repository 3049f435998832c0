"""What `pulumi up` prepares for submitted runs, and what one run uses of that.

A run starts only if all that it uses is there, and an update may not take away what an unfinished run uses. Each
thing has a key: its sort, and then its names. Records and states hold these keys, so they never change.
"""

from collections.abc import Iterable, Iterator

from gpuyard.stack.model.accounts import workload_email
from gpuyard.stack.model.names import digest
from gpuyard.stack.model.plan import Draft, PoolPlan, WorkloadPlan
from gpuyard.stack.resolve.teams import team_view

Provisions = dict[str, str]
"""Each thing, with a hash that changes when an update can interrupt the runs that use it."""

_WORDS = {
    "account": "the Google account {0}",
    "server": "the Ray cluster {0}",
    "volume": "the volume {0} (as the claim {1})",
    "read": "the right of {0} to read the bucket {1}",
    "write": "the right of {0} to write to the bucket {1}",
    "code": "a bucket for the large code of {0}",
}
_LIVE_POOL_KEYS = ("minNodes", "maxNodes", "labels")
_NODE_KEYS = ("private_nodes", "image_streaming", "secure_boot", "kms_key", "node_account", "cpu_pool")


def in_words(keys: Iterable[str]) -> list[str]:
    parts = (key.split(" ") for key in keys)
    return [_WORDS.get(sort, "the {sort} {0}").format(*names, "", "", sort=sort) for sort, *names in parts]


def templates_of(plan: Draft) -> dict[str, WorkloadPlan]:
    """Returns the jobs and templates that can be submitted into a plan's namespace."""
    jobs = (each for each in plan.workloads.values() if each.ends and each.path[0] == "workloads")
    return {each.key: each for each in jobs if plan.cluster.team or not each.is_only_in_teams}


def used_by(plan: Draft, workload: WorkloadPlan) -> list[str]:
    return sorted({each for entry in workload.entries for each in _used(plan, entry)})


def provided_by(plan: Draft) -> Provisions:
    """Returns what there is in a plan's namespace."""
    found = [f"secret {name}" for name in plan.spec.declared("secrets") if not plan.cluster.team]
    found += [f"queue {key}" for key, each in plan.queues.items() if plan.cluster.team or not each.team]
    found += [
        _claim(key, each.claim)
        for key, each in plan.volumes.items()
        if each.namespace_in(plan.cluster) == plan.cluster.namespace
    ]
    for each in templates_of(plan).values():
        found += [*used_by(plan, each), *(_access(each, name, False) for name in each.grants)]
        found += [_code_bucket(each)] if each.run_store and each.run_store.bucket else []
    standing = {f"server {key}": each.run for key, each in plan.workloads.items() if each.spec.takes_guests}
    standing |= {f"service {key}": plan.workloads[key].run for key in _needed_services(plan)}
    return dict.fromkeys(found, "") | standing | {f"pool {key}": _nodes(plan, each) for key, each in plan.pools.items()}


def provisions(plan: Draft) -> dict[str, Provisions]:
    """Returns what there is in each of a stack's namespaces."""
    views = [team_view(plan, key) for key in (None, *plan.teams)]
    return {each.cluster.namespace: provided_by(each) for each in views}


def _used(plan: Draft, workload: WorkloadPlan) -> Iterator[str]:
    cluster, spec = plan.cluster, workload.spec.as_run
    yield f"template {workload.key}"
    if cluster.has_cloud:
        yield f"account {workload_email(cluster, workload)}"
    for pod in workload.pods:
        if cluster.makes_pools or not pod.pool.built_in:
            yield f"pool {pod.pool.key}"
        yield from (_claim(mount.volume.key, mount.claim) for mount in pod.mounts)
        yield from (f"secret {name}" for name in pod.spec.secret_env.values())
    yield from (_access(workload, name, writes) for name, writes in workload.grants.items())
    if workload.queue:
        yield f"queue {workload.queue.key}"
    if workload.queue and spec and spec.priority:
        yield f"priority {spec.priority}"
    if workload.ray_cluster:
        yield f"server {workload.ray_cluster}"
    yield from (f"service {key}" for key in workload.services)
    if workload.code_store and workload.code_store.bucket:
        yield _code_bucket(workload)


def _needed_services(plan: Draft) -> set[str]:
    return {key for each in templates_of(plan).values() for key in each.services if key in plan.workloads}


def _claim(key: str, claim: str) -> str:
    return f"volume {key} {claim}"


def _access(workload: WorkloadPlan, bucket: str, writes: bool) -> str:
    return f"{'write' if writes else 'read'} {workload.key} {bucket}"


def _code_bucket(workload: WorkloadPlan) -> str:
    return f"code {workload.key}"


def _nodes(plan: Draft, pool: PoolPlan) -> str:
    if not plan.cluster.makes_pools:
        return ""
    own = {key: value for key, value in pool.spec.written().items() if key not in _LIVE_POOL_KEYS}
    return digest(own, plan.cluster.spec.written(*_NODE_KEYS), plan.cluster.location)
