"""The workspaces that are deployed. Only their volumes outlive their pods."""

from gpuyard.stack.model.state import Resource

LOSS = "Unsaved work is lost: running kernels and terminals, and every file that is not on a volume."


def is_workspace(resource: Resource) -> bool:
    return resource.token == "kubernetes:apps/v1:Deployment" and resource.types[-2:][0].endswith(":Workspace")
