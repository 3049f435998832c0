"""The id that a provider gives to a resource of gpuyard's, worked out from the resource's properties."""

from collections import defaultdict
from urllib.parse import quote

from gpuyard.stack.model import google_types as types
from gpuyard.stack.model.state import Resource

_GLOBAL = "projects/{project}/global"
_REGIONAL = "projects/{project}/regions/{region}"
_LOCATED = "projects/{project}/locations/{location}"
_FORMATS = {
    types.SERVICE: "{project}/{service}",
    types.BUCKET: "{name}",
    types.NETWORK: _GLOBAL + "/networks/{name}",
    types.SUBNET: _REGIONAL + "/subnetworks/{name}",
    types.ADDRESS: _GLOBAL + "/addresses/{name}",
    types.FIREWALL: _GLOBAL + "/firewalls/{name}",
    types.ROUTER: _REGIONAL + "/routers/{name}",
    types.NAT: "{project}/{region}/{router}/{name}",
    types.PEERING: "{network}:{service}",
    types.CLUSTER: _LOCATED + "/clusters/{name}",
    types.NODE_POOL: _LOCATED + "/clusters/{cluster}/nodePools/{name}",
    types.FILESTORE: _LOCATED + "/instances/{name}",
    types.LUSTRE: _LOCATED + "/instances/{instanceId}",
    types.REPOSITORY: _LOCATED + "/repositories/{repositoryId}",
    types.ACCOUNT: "projects/{project}/serviceAccounts/{accountId}@{project}.iam.gserviceaccount.com",
    types.BINDING: "{serviceAccountId}/{role}/{member}",
    types.PROJECT_GRANT: "{project}/{role}/{member}",
    types.BUCKET_GRANT: "b/{bucket}/{role}/{member}",
    types.KEY_GRANT: "{cryptoKeyId}/{role}/{member}",
    types.SUBNET_GRANT: _REGIONAL + "/subnetworks/{subnetwork}/{role}/{member}",
    types.AGENT: "projects/{project}/services/{service}",
    types.REPOSITORY_GRANT: _LOCATED + "/repositories/{repository}/{role}/{member}",
}


def id_of(resource: Resource) -> str | None:
    """Returns the id, or None for a type that gpuyard does not make."""
    if resource.token.startswith("kubernetes:"):
        return "/".join(filter(None, (resource.metadata.get("namespace"), resource.metadata.get("name")))) or None
    form = _FORMATS.get(resource.token)
    fields = defaultdict(str, resource.metadata)
    if resource.token == types.PEERING:
        fields["network"] = quote(fields["network"], safe="")
    return form.format_map(fields) if form else None
