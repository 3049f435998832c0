"""What a stack asks of the policies on nodes and on GKE clusters."""

from collections.abc import Iterator
from typing import Any

from gpuyard.platforms.gke.preflight.policies.demand import Demand, exactly, patched
from gpuyard.stack.model.accounts import has_own_nodes
from gpuyard.stack.model.plan import Draft

MANAGED = "container.managed."
_BY_PATCH: dict[str, tuple[str, dict[str, Any], str]] = {
    # What the cluster lacks, the fields that add it, and any value that only the user knows.
    "enableBinaryAuthorization": (
        "without Binary Authorization",
        {"binaryAuthorization.evaluationMode": "PROJECT_SINGLETON_POLICY_ENFORCE"},
        "",
    ),
    "disableRBACSystemBindings": (
        "in which roles can be bound to everyone",
        {
            "rbacBindingConfig.enableInsecureBindingSystemAuthenticated": False,
            "rbacBindingConfig.enableInsecureBindingSystemUnauthenticated": False,
        },
        "",
    ),
    "enableGoogleGroupsRBAC": (
        "without Google Groups for RBAC",
        {"authenticatorGroupsConfig.securityGroup": None},
        "set cluster.patch.authenticatorGroupsConfig.securityGroup to gke-security-groups@YOUR_DOMAIN",
    ),
    "enableSecurityBulletinNotifications": (
        "that sends no security bulletins",
        {"notificationConfig.pubsub.topic": None},
        "set cluster.patch.notificationConfig.pubsub: {enabled: true, topic: projects/PROJECT/topics/TOPIC}",
    ),
}
_MET = {
    # Every cluster of gpuyard's meets these, unless its patch sets this field.
    "denyServiceExternalIPs": "serviceExternalIpsConfig",
    "disableABAC": "enableLegacyAbac",
    "disableLegacyClientCertificateIssuance": "masterAuth",
    "disallowDefaultComputeServiceAccount": "nodeConfig.serviceAccount",
    "enableCloudLogging": "loggingConfig",
    "enableControlPlaneDNSOnlyAccess": "controlPlaneEndpointsConfig",
    "enableNetworkPolicy": "datapathProvider",
    "enableShieldedNodes": "enableShieldedNodes",
    "enableWorkloadIdentityFederation": "workloadIdentityConfig",
}
_KUBELET = "disableInsecureKubeletReadOnlyPort"
JUDGED = {MANAGED + name for name in (*_BY_PATCH, *_MET, _KUBELET, "enablePrivateNodes", "enableSecretsEncryption")}
"""GKE's managed constraints that gpuyard knows."""
NAME_A_KEY = "set cluster.kmsKey to a Cloud KMS key in the cluster's region"


def demands(plan: Draft) -> Iterator[Demand]:
    if has_own_nodes(plan.cluster):
        yield from _machines(plan)
    if plan.cluster.owned:
        yield from _cluster(plan)


def is_patched(plan: Draft, field: str) -> bool:
    """Tells whether the cluster's patch or a pool's sets a field of the nodes."""
    patches = [plan.cluster.spec.patch, *(pool.spec.patch for pool in plan.own_pools())]
    return any(patched(patch, path) is not None for patch in patches for path in (field, f"nodeConfig.{field}"))


def _machines(plan: Draft) -> Iterator[Demand]:
    cluster, spec = plan.cluster, plan.cluster.spec
    if cluster.kind == "standard" and not spec.secure_boot:
        # A patch cannot stand in for the key, since none reaches the system and CPU pools.
        at = ("cluster", "secureBoot")
        yield Demand("compute.requireShieldedVm", at, "nodes without Secure Boot", edit={at: True})
    if not spec.private_nodes:
        at, what = ("cluster", "privateNodes" if cluster.owned else "existing"), "nodes with public addresses"
        fix, edit = ("", {at: True}) if cluster.owned else ("use a cluster whose nodes are private", {})
        # Its list names single machines, and GKE makes up the names of nodes.
        yield Demand("compute.vmExternalIpAccess", at, what, fix, dict(edit.items()), covers=lambda _: False)
        for name in ("compute.managed.vmExternalIpAccess", *[f"{MANAGED}enablePrivateNodes"] * cluster.owned):
            yield Demand(name, at, what, fix, dict(edit.items()))
    if not patched(spec.patch, "confidentialNodes.enabled"):
        fix = "set cluster.patch.confidentialNodes.enabled: true, with machine types that support it in every pool"
        for api in ("compute", "container"):
            yield Demand(
                "compute.restrictNonConfidentialComputing",
                ("cluster", "patch" if cluster.owned else "existing"),
                "nodes that are not Confidential VMs",
                fix if cluster.owned else "use a cluster with Confidential GKE Nodes, and machines that support them",
                covers=exactly(f"{api}.googleapis.com"),
                sure=cluster.owned and not is_patched(plan, "confidentialNodes"),
            )


def _cluster(plan: Draft) -> Iterator[Demand]:
    spec, at = plan.cluster.spec, ("cluster", "patch")
    if not spec.kms_key and not patched(spec.patch, "databaseEncryption.keyName"):
        what = "a cluster that keeps its secrets under Google's own key"
        yield Demand(f"{MANAGED}enableSecretsEncryption", ("cluster", "kmsKey"), what, NAME_A_KEY)
    for name, (lack, fields, fix) in _BY_PATCH.items():
        has = {field: patched(spec.patch, field) for field in fields}
        if any(has[field] is None or wanted not in (None, has[field]) for field, wanted in fields.items()):
            edit = {(*at, *field.split(".")): value for field, value in fields.items() if value is not None}
            yield Demand(MANAGED + name, at, f"a cluster {lack}", fix, dict(edit.items()))
    for name, field in _MET.items():
        if patched(spec.patch, field) is not None:
            what, fix = f"what this patch sets in {field}", "take that field out, unless it meets the policy"
            yield Demand(MANAGED + name, at, what, fix, sure=False)
    above = "nodePoolDefaults.nodeConfigDefaults" if spec.kind == "standard" else "nodePoolAutoConfig.nodeKubeletConfig"
    if str(patched(spec.patch, port := f"{above}.insecureKubeletReadonlyPortEnabled")).upper() != "FALSE":
        what = "a cluster that does not say that the kubelet's read-only port is closed"
        yield Demand(MANAGED + _KUBELET, at, what, edit={(*at, *port.split(".")): "FALSE"}, sure=False)
