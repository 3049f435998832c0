"""A plan as plain data: what `show` prints and `diff` compares. It holds no secret."""

from typing import Any

from gpuyard.base.units import GIB, MIB, Resources, cores, duration, size
from gpuyard.kinds import objects_of
from gpuyard.plan.cost import estimate, pods_per_hour
from gpuyard.platforms.choice import platform_of
from gpuyard.stack.manifests import Manifest
from gpuyard.stack.manifests.team_share import cpu_share
from gpuyard.stack.model.accounts import accounts_of
from gpuyard.stack.model.plan import Plan, PodPlan, PoolPlan, VolumePlan, WorkloadPlan
from gpuyard.stack.resolve.charts import charts_of
from gpuyard.stack.resolve.teams import team_view
from gpuyard.stack.source.code import Code


def summarise(plan: Plan) -> dict[str, Any]:
    cluster = plan.cluster
    place: dict[str, Any] = {"project": cluster.project, "location": cluster.location, "name": cluster.name}
    place |= {"hostProject": cluster.host_project, "kmsKey": cluster.spec.kms_key}
    place |= {"secureBoot": cluster.spec.secure_boot or cluster.sizes_nodes}
    return {
        "stack": plan.config.stack,
        "cluster": {
            "kind": cluster.kind,
            **({"context": cluster.spec.context} if cluster.uses_context else place),
            "namespace": cluster.namespace,
            "pools": {key: _pool(plan, pool) for key, pool in plan.pools.items() if pool.built_in},
        },
        "pools": {pool.key: _pool(plan, pool) for pool in plan.own_pools()},
        "volumes": {key: _volume(volume) for key, volume in plan.volumes.items()},
        "registries": {key: {"kind": each.spec.kind, "url": each.url} for key, each in plan.registries.items()},
        "queues": {key: {"pool": queue.pool.key, "gpus": queue.gpus} for key, queue in plan.queues.items()},
        "teams": {key: _team(plan, key) for key in plan.teams},
        "operators": {key: {"install": each.install, "version": each.version} for key, each in plan.operators.items()},
        "charts": {each.key: each.to_json() for each in charts_of(plan)},
        "workloads": {key: _workload(plan, workload) for key, workload in plan.workloads.items()},
        "accounts": accounts_of(plan),
        "outsideGrants": platform_of(cluster).grants(plan),
        "cost": estimate(plan).to_json(),
    }


def workload_manifests(plan: Plan) -> list[Manifest]:
    """Returns the objects that run the workloads, in their namespace. Code archives and secrets are left out."""
    parts = (part for each in plan.workloads.values() for part in objects_of(plan.cluster, each).parts)
    bodies = (part.body for part in parts if not part.is_code)
    return [body | {"metadata": body["metadata"] | {"namespace": plan.cluster.namespace}} for body in bodies]


def _team(plan: Plan, key: str) -> dict[str, Any]:
    team = plan.teams[key]
    accounts = accounts_of(team_view(plan, key)).get("workloads", {})
    keys = team.spec.model_dump(by_alias=True) | {"cpus": cpu_share(plan, team).size.cpu // 1000}
    return {"namespace": team.namespace, **keys, "accounts": accounts}


def _pool(plan: Plan, pool: PoolPlan) -> dict[str, Any]:
    node = pool.node_allocatable or Resources()
    return {
        "gpu": pool.gpu_type,
        "gpusPerNode": pool.gpus,
        "machineType": pool.machine_type if plan.cluster.makes_pools else None,
        "zones": list(pool.zones),
        "minNodes": pool.spec.min_nodes,
        "maxNodes": pool.max_nodes,
        "capacity": pool.spec.capacity,
        "fallback": pool.spec.fallback,
        "diskType": pool.machine.boot_disk if pool.machine and pool.disk_gib else None,
        "diskSize": size(pool.disk_gib * GIB) if pool.disk_gib else None,
        "localSsds": pool.local_ssds,
        "fastNetwork": pool.fast_network,
        "nodeSelector": pool.node_selector,
        "allocatable": Resources(node.cpu, node.memory // MIB * MIB, node.disk // MIB * MIB).quantities(),
        "nodePerHour": pods_per_hour(plan.cluster, pool, [], 1).to_json() if plan.cluster.makes_pools else None,
    }


def _volume(volume: VolumePlan) -> dict[str, Any]:
    return {
        "kind": volume.spec.kind,
        "name": volume.name,
        "existing": volume.spec.existing,
        "location": volume.location or None,
        "tier": volume.tier or None,
        "size": size(volume.size) if volume.size and not volume.spec.existing else None,
        "onDestroy": "keep" if volume.keep else "delete",
        "mountOptions": list(volume.mount_options),
    }


def _workload(plan: Plan, workload: WorkloadPlan) -> dict[str, Any]:
    spec = workload.spec
    return {
        "kind": spec.kind,
        "name": workload.name,
        **_pods(plan, workload),
        "serviceAccount": workload.account,
        "googleAccount": spec.google_account or workload.google_account,
        "roles": spec.roles,
        "buckets": {name: "write" if writes else "read" for name, writes in workload.grants.items()},
        "code": _code(workload, workload.code) if workload.code else None,
        "rayVersion": workload.ray_version,
        "tokenAuth": workload.token_auth,
        "start": run.start if (run := spec.as_run) else None,
        "after": list(workload.after),
        "needs": list(workload.services),
        "queue": workload.queue.key if workload.queue else None,
        "timeLimit": duration(run.time_limit) if run and run.time_limit else None,
        "moveAfter": duration(run.move_after) if run and workload.alternatives else None,
        "alternatives": [_alternative(plan, each) for each in workload.alternatives],
        "run": workload.run,
        "runId": None if spec.is_manual else workload.run_id or None,
    }


def _alternative(plan: Plan, entry: WorkloadPlan) -> dict[str, Any]:
    return {**_pods(plan, entry), "queue": entry.queue.key if entry.queue else None}


def _pods(plan: Plan, workload: WorkloadPlan) -> dict[str, Any]:
    main = next((pod for pod in workload.working_pods if pod.role != "head"), workload.pods[0])
    return {**_pod(plan, main), "pods": {pod.role: _pod(plan, pod) for pod in workload.pods}}


def _code(workload: WorkloadPlan, code: Code) -> dict[str, Any]:
    store = workload.code_store
    kept_in = f"{store.volume.key}:" if store and store.volume else ""
    return {
        "files": len(code.sizes),
        "hash": code.digest[:12],
        "bytes": code.total,
        "archive": kept_in + store.address(code) if store else "ConfigMap",
        "paths": list(code.sizes),
        "leftOut": code.left_out,
    }


def _pod(plan: Plan, pod: PodPlan) -> dict[str, Any]:
    return {
        "image": plan.cluster.pulled(pod.spec.reference) if pod.spec.image else None,
        "pool": pod.pool.key if pod.pool.node_selector or not pod.pool.built_in else None,
        "nodes": pod.replicas,
        "gpus": pod.gpus,
        "cpu": cores(pod.requests.cpu) if pod.requests.cpu else None,
        "memory": size(pod.requests.memory) if pod.requests.memory else None,
        "shm": size(pod.shm) if pod.shm else None,
        "disk": size(pod.requests.disk) if pod.requests.disk else None,
        "mounts": {mount.path: mount.volume.key for mount in pod.mounts},
    }
