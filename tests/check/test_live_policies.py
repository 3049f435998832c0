"""`check --live` on an organisation's policies. The names and values are those of Google's own landing zones."""

import json

import pytest

from gpuyard.base.keys import dotted
from gpuyard.lifecycle.stack_file import check_live
from tests.check.live_google import google as google
from tests.support import BASE, checked, edited, gpuyard, write_stack

ON, NONE = {"enforce": True}, {"denyAll": True}
ACCOUNT = "ml@my-project.iam.gserviceaccount.com"
KEY = {"cluster.kmsKey": "projects/our-keys/locations/europe-west4/keyRings/r/cryptoKeys/k"}
SHARED = {"cluster.network": {"name": "projects/net-host/global/networks/vpc", "subnet": "gke", "podRange": "pods"}}
GIVEN = {"cluster.network": {"name": "vpc", "subnet": "gke"}}
SUBNET = "projects/net-host/regions/europe-west4/subnetworks/"
PUBLIC = {"cluster.privateNodes": False}
SHARE = {"volumes.data": {"kind": "filestore", "onDestroy": "delete"}}
LUSTRE = {"volumes.data": {"kind": "lustre", "onDestroy": "delete"}}
LAB = {"workloads.lab": {"kind": "workspace", "image": "x", "gpus": 0, "expose": "public"}}
ACCOUNTS = {"cluster.nodeAccount": ACCOUNT, "workloads.train.googleAccount": ACCOUNT}
COPY = ACCOUNTS | SHARE | {"volumes.data.copyFrom": "gs://data/set"}
PATCH, GKE, CMEK = "cluster.patch", "container.managed.", "gcp.restrictNonCmekServices"


def allow(*values):
    return {"values": {"allowedValues": list(values)}}


def deny(*values):
    return {"values": {"deniedValues": list(values)}}


def policy(*rules):
    return {"spec": {"rules": list(rules)}}


def live(edits=None):
    found = check_live(checked(edited(BASE, edits or {}))).findings
    return [each for each in found if each.rule in ("org-policy", "custom-policy", "not-checked", "live")]


def severities(edits=None):
    return [each.severity for each in live(edits)]


# The last column is what the fix asks for in words. Without it, the finding's own edit must do.
BREACHES = [
    ("compute.requireShieldedVm", ON, {}, "cluster.secureBoot", None),
    ("compute.vmExternalIpAccess", NONE, PUBLIC, "cluster.privateNodes", None),
    ("compute.vmExternalIpAccess", allow("projects/p/zones/z/instances/vpn"), PUBLIC, "cluster.privateNodes", None),
    ("compute.managed.vmExternalIpAccess", ON, PUBLIC, "cluster.privateNodes", None),
    (GKE + "enablePrivateNodes", ON, PUBLIC, "cluster.privateNodes", None),
    (GKE + "enableSecretsEncryption", ON, {}, "cluster.kmsKey", KEY),
    (GKE + "enableBinaryAuthorization", ON, {}, PATCH, None),
    (GKE + "disableRBACSystemBindings", ON, {}, PATCH, None),
    (GKE + "enableGoogleGroupsRBAC", ON, {}, PATCH, {PATCH + ".authenticator_groups_config.security_group": "g@a.b"}),
    (
        GKE + "enableSecurityBulletinNotifications",
        ON,
        {},
        PATCH,
        {PATCH + ".notificationConfig.pubsub": {"enabled": True, "topic": "projects/p/topics/t"}},
    ),
    (
        "compute.restrictNonConfidentialComputing",
        deny("container.googleapis.com"),
        {},
        PATCH,
        {PATCH + ".confidentialNodes.enabled": True},
    ),
    (CMEK, deny("container.googleapis.com"), {}, "cluster.kmsKey", KEY),
    (CMEK, deny("is:storage.googleapis.com"), {}, "cluster.kmsKey", KEY),
    (CMEK, deny("file.googleapis.com"), KEY | SHARE, "volumes.data.tier", None),
    ("gcp.restrictCmekCryptoKeyProjects", allow("under:folders/8"), KEY, "cluster.kmsKey", {"cluster.kmsKey": None}),
    (
        "iam.disableServiceAccountCreation",
        ON,
        {"cluster.nodeAccount": ACCOUNT},
        "workloads.train.googleAccount",
        ACCOUNTS,
    ),
    ("iam.disableServiceAccountCreation", ON, COPY, "volumes.data.copyAs", {"volumes.data.copyAs": ACCOUNT}),
    (
        "iam.managed.disableServiceAccountCreation",
        ON,
        {"workloads": None},
        "cluster.nodeAccount",
        {"cluster.nodeAccount": ACCOUNT},
    ),
    ("compute.restrictCloudNATUsage", allow("under:folders/8"), {}, "cluster.network", GIVEN),
    ("compute.requireVpcFlowLogs", allow("ESSENTIAL"), {}, "cluster.network", GIVEN),
    (
        "compute.restrictSharedVpcSubnetworks",
        allow(SUBNET + "ml"),
        SHARED,
        "cluster.network.subnet",
        {"cluster.network.subnet": "ml"},
    ),
    ("compute.restrictVpcPeering", allow("under:organizations/1", "under:folders/7"), LUSTRE, "volumes.data", SHARED),
    ("compute.restrictLoadBalancerCreationForTypes", allow("in:INTERNAL"), LAB, "workloads.lab.expose", None),
    (
        "compute.restrictLoadBalancerCreationForTypes",
        deny("EXTERNAL_NETWORK_TCP_UDP"),
        LAB,
        "workloads.lab.expose",
        {"workloads.lab.expose": "internal"},
    ),
    (
        "gcp.restrictServiceUsage",
        deny("file.googleapis.com"),
        SHARE,
        "volumes.data",
        {"volumes.data": {"kind": "bucket"}},
    ),
    (
        "storage.softDeletePolicySeconds",
        allow("604800"),
        {},
        "volumes.data.softDelete",
        {"volumes.data.softDelete": "7d"},
    ),
    (
        "storage.retentionPolicySeconds",
        allow("3600"),
        {"volumes.data.patch.retentionPolicy.retentionPeriod": "60"},
        "volumes.data.patch",
        {"volumes.data.patch.retentionPolicy.retentionPeriod": "3600"},
    ),
]


@pytest.mark.parametrize(("name", "rule", "edits", "key", "mend"), BREACHES, ids=[row[0] for row in BREACHES])
def test_a_breach_is_refused_at_the_key_that_mends_it(google, name, rule, edits, key, mend):
    google.policies[name] = policy(rule)
    (finding,) = live(edits)
    assert (finding.rule, finding.severity, dotted(finding.path)) == ("org-policy", "error", key)
    assert name in finding.message
    assert live(edits | (mend or finding.edit)) == []


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([allow("in:europe-west4-locations")], []),
        ([allow("in:us-locations"), allow("in:eu-locations")], []),
        ([allow("in:europe-locations")], []),
        ([allow("europe-west4", "europe-west4-a", "europe-west4-locations")], []),
        ([deny("in:asia-locations", "us-east1")], []),
        ([allow("us-east1"), {"allowAll": True}], []),
        ([allow("in:us-locations", "in:europe-west1-locations", "EU")], ["error"]),
        ([allow("germany-locations", "europe-west3")], ["error"]),
        ([allow("in:eu-locations"), deny("is:europe-west4")], ["error"]),
        ([deny("europe-west4-a")], ["error"]),
        ([allow("in:germany-locations")], ["warning"]),
    ],
)
def test_locations_and_their_groups(google, rules, expected):
    google.policies["gcp.resourceLocations"] = policy(*rules)
    assert severities() == expected


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (allow("under:organizations/1"), []),
        (allow("under:folders/8"), []),
        (allow("under:projects/our-keys"), []),
        (allow("is:projects/33"), []),
        (deny("under:folders/7"), []),
        (allow("under:folders/7"), ["error"]),
        (allow("projects/11", "under:projects/our-keys-2"), ["error"]),
        (deny("under:organizations/1"), ["error"]),
    ],
)
def test_a_project_is_found_by_its_folders_and_its_number(google, rule, expected):
    google.above["our-keys"] = [("folder", "8"), ("organization", "1")]
    google.policies["gcp.restrictCmekCryptoKeyProjects"] = policy(rule)
    assert severities(KEY) == expected


def test_folders_that_cannot_be_read_refuse_nothing(google):
    google.policies["gcp.restrictCmekCryptoKeyProjects"] = policy(allow("under:folders/8"))
    google.forbidden = ["cloudresourcemanager.projects.getAncestry"]
    found = {each.rule: each for each in live(KEY)}
    assert [each.severity for each in found.values()] == ["warning", "warning"]
    assert "may forbid" in found["org-policy"].message
    assert "roles/browser on our-keys" in found["not-checked"].fix


def test_conditions_dry_runs_and_a_deployed_stack_only_warn(google):
    name, tagged = "compute.requireShieldedVm", {"condition": {"expression": "resource.matchTag('1/env', 'dev')"}}
    google.policies[name] = policy({"enforce": False})
    assert live() == []
    for written, words in (
        (policy({"enforce": False} | tagged, ON), "may forbid"),
        (policy({"enforce": False}) | {"dryRunSpec": {"rules": [ON]}}, "dry run"),
        (policy(ON), "What the stack has made stays"),
    ):
        google.policies[name] = written
        google.cluster = {"currentMasterVersion": "1.35.1-gke.900"} if written == policy(ON) else None
        (finding,) = live()
        assert (finding.severity, words in finding.message) == ("warning", True)


@pytest.mark.parametrize(
    ("name", "rule", "edits"),
    [
        ("compute.restrictSharedVpcHostProjects", allow("projects/other"), SHARED),
        ("compute.restrictVpcPeering", NONE, SHARE),
        (GKE + "disableInsecureKubeletReadOnlyPort", ON, {}),
        (GKE + "disableABAC", ON, {PATCH + ".enableLegacyAbac": True}),
    ],
)
def test_what_google_may_let_pass_is_a_warning(google, name, rule, edits):
    google.policies[name] = policy(rule)
    assert severities(edits) == ["warning"]


def test_accounts_of_other_projects_and_organisations(google):
    edits = {"cluster.nodeAccount": "nodes@central.iam.gserviceaccount.com"}
    google.policies["iam.allowedPolicyMemberDomains"] = policy(allow("is:C01abcdef"))
    google.policies["iam.disableCrossProjectServiceAccountUsage"] = policy(ON)
    assert live(edits) == []  # it is the account's own project whose policy counts
    google.above["central"] = [("organization", "2")]
    assert severities(edits) == ["warning"]
    google.policies["central", "iam.disableCrossProjectServiceAccountUsage"] = policy(ON)
    assert severities(edits) == ["error", "warning"]
    google.policies["iam.allowedPolicyMemberDomains"] = policy(NONE)
    assert severities() == ["error"]


def test_a_hardened_stack_meets_a_hardened_organisation(google):
    switched_on = """compute.requireShieldedVm compute.requireOsLogin iam.disableServiceAccountCreation
        storage.uniformBucketLevelAccess storage.publicAccessPrevention container.managed.enableShieldedNodes
        container.managed.enableNetworkPolicy container.managed.enableControlPlaneDNSOnlyAccess
        container.managed.enableSecretsEncryption container.managed.enablePrivateNodes"""
    google.policies = dict.fromkeys(switched_on.split(), policy(ON)) | {
        CMEK: policy(deny("compute.googleapis.com", "storage.googleapis.com")),
        "compute.vmExternalIpAccess": policy(NONE),
        "compute.restrictCloudNATUsage": policy(NONE),
        "compute.restrictSharedVpcHostProjects": policy(allow("under:folders/7")),
        "compute.restrictSharedVpcSubnetworks": policy(allow("under:projects/net-host")),
    }
    keys = "cluster.secureBoot cluster.kmsKey cluster.nodeAccount cluster.network workloads.train.googleAccount"
    assert {dotted(each.path) for each in live()} == set(keys.split())
    assert live(KEY | SHARED | ACCOUNTS | {"cluster.secureBoot": True}) == []


def test_autopilot_has_secure_boot_already(google):
    google.policies["compute.requireShieldedVm"] = policy(ON)
    assert live({"cluster.kind": "autopilot"}) == []


def test_custom_constraints_on_what_the_stack_makes_are_named(google):
    pools = {"resourceTypes": ["container.googleapis.com/NodePool"], "actionType": "DENY"}
    google.custom = {
        "custom.gkeSandbox": pools | {"condition": "has(resource.config.sandboxConfig) == false\n"},
        "custom.switchedOff": pools,
        "custom.sqlBackups": {"resourceTypes": ["sqladmin.googleapis.com/Instance"]},
    }
    google.policies = dict.fromkeys(("custom.gkeSandbox", "custom.sqlBackups", GKE + "brandNew"), policy(ON))
    google.policies["custom.switchedOff"] = policy({"enforce": False})
    (finding,) = live()
    assert (finding.rule, finding.severity) == ("custom-policy", "warning")
    assert [line.strip() for line in finding.message.splitlines()[1:]] == [
        GKE + "brandNew",
        "custom.gkeSandbox: (refuses has(resource.config.sandboxConfig) == false)",
    ]
    google.forbidden = ["orgpolicy.organizations.customConstraints.list"]
    assert "custom.sqlBackups" in live()[0].message


def test_the_command_fails_on_a_breach_unless_that_is_ignored(google, tmp_path):
    google.policies["compute.requireShieldedVm"] = policy(ON)
    result = gpuyard("check", "--live", "--json", write_stack(tmp_path, BASE))
    (finding,) = json.loads(result.stdout)["findings"]
    assert (result.returncode, finding["edit"]) == (1, [{"path": "cluster.secureBoot", "value": True}])
    assert live({"checks.ignore": ["org-policy"]}) == []
