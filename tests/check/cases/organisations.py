"""Keys, accounts, Shared VPCs and clusters that the stack only uses."""

from tests.check.cases import AUTOPILOT, EXISTING, SHARE, P, V, W
from tests.check.cases.google import FOUND, KEY, RESERVED, N

HOST = "projects/host-project/"
SHARED = {"cluster.network": {"name": HOST + "global/networks/shared", "subnet": "ml", "podRange": "pods"}}
ACCOUNT = "trainer@my-project.iam.gserviceaccount.com"
FOREIGN = {W + "image": "europe-west4-docker.pkg.dev/other-project/ml/train:1"}
THEIR_BUCKET = {V + "existing": True, V + "name": "their-data"}

REFUSED = [
    (KEY | {P + "localSsds": 2}, "not-under-key", P + "localSsds"),
    ({W + "roles": ["roles/editor"]}, "role", W + "roles"),
    ({"cluster.kmsKey": KEY["cluster.kmsKey"].replace("europe-west4", "global")}, "key-location", "cluster.kmsKey"),
    ({"cluster.kmsKey": "data"}, "bad-value", "cluster.kmsKey"),
    (KEY | SHARE, "not-under-key", V + "tier"),
    (EXISTING | {"cluster.secureBoot": True}, "cluster-kind", "cluster.secureBoot"),
    (EXISTING | {W + "roles": ["roles/viewer"]}, "cluster-kind", W + "roles"),
    ({"cluster.nodeAccount": "nodes"}, "bad-value", "cluster.nodeAccount"),
    ({W + "googleAccount": ACCOUNT, W + "roles": ["roles/viewer"]}, "bad-value", W + "roles"),
    ({W + "roles": ["projects/other-project/roles/reader"]}, "role", W + "roles"),
    ({V + "copyAs": ACCOUNT}, "bad-value", V + "copyAs"),
    (
        RESERVED | {P + "reservation": {"name": "r", "placementPolicy": "near"}, P + "compact": False},
        "placement-policy",
        P + "compact",
    ),
    (SHARED | {N + "podRange": None}, "shared-vpc", N + "podRange"),
    (SHARED | SHARE | {V + "ipRange": "10.9.0.0/29"}, "shared-vpc", V + "ipRange"),
    (SHARE | {V + "ipRange": "allocated"}, "shared-vpc", V + "ipRange"),
    (SHARED | {N + "subnet": HOST + "regions/us-east4/subnetworks/ml"}, "subnet", N + "subnet"),
    (SHARED | {N + "subnet": "projects/third-project/regions/europe-west4/subnetworks/ml"}, "subnet", N + "subnet"),
    (SHARED | {N + "name": "shared", N + "subnet": HOST + "regions/europe-west4/subnetworks/ml"}, "subnet", N + "name"),
    ({"cluster.existing": True}, "missing-key", "cluster.name"),
    (EXISTING | {"cluster.existing": True}, "cluster-kind", "cluster.existing"),
    (FOUND | {"cluster.version": "1.35"}, "cluster-kind", "cluster.version"),
    (FOUND | SHARED, "cluster-kind", "cluster.network"),
    (FOUND | {"cluster.patch": {"description": "ours"}}, "cluster-kind", "cluster.patch"),
    (FOUND | AUTOPILOT | {"cluster.secureBoot": True}, "cluster-kind", "cluster.secureBoot"),
    (FOUND | {"cluster.namespace": "kube-system"}, "name", "cluster.namespace"),
]
WARNED = [
    ({"cluster.secureBoot": True, P + "driver": "none"}, "secure-boot"),
    (FOREIGN, "outside-grant"),
    (THEIR_BUCKET | {W + "googleAccount": ACCOUNT}, "outside-grant"),
]
ACCEPTED = [
    SHARED,
    SHARED | SHARE | {V + "ipRange": "allocated"},
    KEY | SHARE | {V + "tier": "zonal", "cluster.secureBoot": True, "cluster.nodeAccount": ACCOUNT},
    RESERVED | {P + "reservation": {"name": "r", "placementPolicy": "near"}},
    {W + "roles": ["roles/monitoring.metricWriter", "projects/my-project/roles/reader"]},
    FOUND | {"cluster.namespace": "default"},
    FOUND | {"volumes.data": {"kind": "claim", "name": "theirs", "existing": True}},
]
