"""The cloud accounts that act for a stack: its nodes' and its workloads'."""

from typing import Any

from gpuyard.stack.model.plan import ClusterPlan, Draft, WorkloadPlan


def node_email(cluster: ClusterPlan) -> str:
    return cluster.spec.node_account or _own(cluster, cluster.node_account)


def workload_email(cluster: ClusterPlan, workload: WorkloadPlan) -> str:
    return workload.spec.google_account or _own(cluster, workload.google_account or "")


def has_own_nodes(cluster: ClusterPlan) -> bool:
    """Tells whether the stack decides which account nodes have. Someone else's Autopilot cluster has decided that."""
    return cluster.owned or cluster.makes_pools


def accounts_of(plan: Draft) -> dict[str, Any]:
    """Returns the address of the nodes' account and of each workload's. Only a stack with a cloud has any."""
    cluster = plan.cluster
    if not cluster.has_cloud:
        return {}
    here = {key: each for key, each in plan.workloads.items() if cluster.team or not each.is_only_in_teams}
    workloads = {key: workload_email(cluster, each) for key, each in here.items()}
    return {"nodes": node_email(cluster) if has_own_nodes(cluster) else None, "workloads": workloads}


def _own(cluster: ClusterPlan, account_id: str) -> str:
    """A project `example.com:ml` has its accounts under `ml.example.com`."""
    return f"{account_id}@{'.'.join(reversed(cluster.project.split(':')))}.iam.gserviceaccount.com"
