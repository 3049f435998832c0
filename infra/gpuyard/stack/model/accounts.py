"""The Google accounts that act for a stack: its nodes', its workloads', and Google's own service agents."""

from typing import Any

from gpuyard.stack.model.plan import ClusterPlan, Draft, WorkloadPlan

PROJECT_NUMBER = "${PROJECT_NUMBER}"
"""Stands for the project's number where Google cannot be asked. It is a shell variable, so a command can be pasted."""
KEY_ROLE = "roles/cloudkms.cryptoKeyEncrypterDecrypter"
NETWORK_ROLE = "roles/compute.networkUser"
NETWORK_AGENTS = ("container", "cloudservices")
"""The agents that attach nodes to a subnet of another project."""
STORAGE_APIS = {"bucket": "storage", "filestore": "file", "lustre": "lustre", "repository": "artifactregistry"}

# From the list of service agents in Google's Cloud Foundation Fabric.
_AGENTS = {
    "artifactregistry": "service-{}@gcp-sa-artifactregistry.iam",
    "cloudservices": "{}@cloudservices",
    "compute": "service-{}@compute-system.iam",
    "container": "service-{}@container-engine-robot.iam",
    "file": "service-{}@cloud-filer.iam",
    "lustre": "service-{}@gcp-sa-lustre.iam",
    "storage": "service-{}@gs-project-accounts.iam",
}


def agent_email(api: str, project_number: str = PROJECT_NUMBER) -> str:
    """Returns the account as which one of Google's services acts in a project."""
    return f"{_AGENTS[api].format(project_number)}.gserviceaccount.com"


def node_email(cluster: ClusterPlan) -> str:
    return cluster.spec.node_account or _own(cluster, cluster.node_account)


def workload_email(cluster: ClusterPlan, workload: WorkloadPlan) -> str:
    return workload.spec.google_account or _own(cluster, workload.google_account or "")


def node_roles(cluster: ClusterPlan) -> list[str]:
    """Returns the roles that nodes need on the project. Without the first they cannot register."""
    streams = cluster.spec.image_streaming or cluster.kind == "autopilot"
    return ["roles/container.defaultNodeServiceAccount", *["roles/serviceusage.serviceUsageConsumer"] * streams]


def has_own_nodes(cluster: ClusterPlan) -> bool:
    """Tells whether the stack decides which account nodes have. Someone else's Autopilot cluster has decided that."""
    return cluster.owned or cluster.kind == "standard"


def accounts_of(plan: Draft) -> dict[str, Any]:
    """Returns the address of the nodes' account and of each workload's. Only a stack on GKE has any."""
    cluster = plan.cluster
    if not cluster.on_gke:
        return {}
    here = {key: each for key, each in plan.workloads.items() if cluster.team or not each.is_only_in_teams}
    workloads = {key: workload_email(cluster, each) for key, each in here.items()}
    return {"nodes": node_email(cluster) if has_own_nodes(cluster) else None, "workloads": workloads}


def _own(cluster: ClusterPlan, account_id: str) -> str:
    """A project `example.com:ml` has its accounts under `ml.example.com`."""
    return f"{account_id}@{'.'.join(reversed(cluster.project.split(':')))}.iam.gserviceaccount.com"
