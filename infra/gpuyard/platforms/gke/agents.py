"""Google's own service agents, and the roles that they and the nodes need."""

from gpuyard.stack.model.plan import ClusterPlan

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


def node_roles(cluster: ClusterPlan) -> list[str]:
    """Returns the roles that nodes need on the project. Without the first they cannot register."""
    streams = cluster.spec.image_streaming or cluster.kind == "autopilot"
    return ["roles/container.defaultNodeServiceAccount", *["roles/serviceusage.serviceUsageConsumer"] * streams]
