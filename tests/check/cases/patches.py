"""`patch` and `charts`."""

from tests.check.cases import AUTOPILOT, SHARE, P, V
from tests.check.cases.google import CLAIM

CLUSTER, POOL, VOLUME, C = "cluster.patch", P + "patch", V + "patch", "charts.dcgm."
CHART = {"charts.dcgm": {"chart": "dcgm-exporter", "repository": "https://charts.example.com", "version": "4.0.0"}}
EXPIRY = {"lifecycleRules": [{"action": {"type": "Delete"}, "condition": {"age": 30}}]}

REFUSED = [
    ({CLUSTER: {"binaryAuthorisation": {}}}, "patch-field", CLUSTER + ".binaryAuthorisation"),
    ({POOL: {"nodeConfig": {"kubeletConfg": {}}}}, "patch-field", POOL + ".nodeConfig.kubeletConfg"),
    ({POOL: {"maxPodsPerNode": "many"}}, "patch", POOL + ".maxPodsPerNode"),
    ({VOLUME: {"versioning": True}}, "patch", VOLUME + ".versioning"),
    ({VOLUME: {"lifecycleRules": [{"condition": {"age": 1}}]}}, "patch", VOLUME + ".lifecycleRules[0]"),
    ({VOLUME: {"forceDestroy": True}}, "patch-guard", VOLUME + ".forceDestroy"),
    ({VOLUME: {"force_destroy": True}}, "patch-guard", VOLUME + ".force_destroy"),
    ({VOLUME: {"labels": {"gpuyard-stack": "other"}}}, "patch-guard", VOLUME + ".labels"),
    (SHARE | {VOLUME: {"fileShares": {"capacityGb": 2048}}}, "patch-guard", VOLUME + ".fileShares.capacityGb"),
    ({CLUSTER: {"location": "us-east4"}}, "patch-guard", CLUSTER + ".location"),
    ({POOL: {"name": "other"}}, "patch-guard", POOL + ".name"),
    (AUTOPILOT | {POOL: {"maxPodsPerNode": 32}}, "cluster-kind", POOL),
    (CLAIM | {VOLUME: {"labels": {"a": "b"}}}, "cluster-kind", VOLUME),
    (CHART | {C + "chart": "nvidia/dcgm-exporter"}, "chart", C + "chart"),
    (CHART | {C + "chart": "oci://registry.example.com/dcgm"}, "chart", C + "repository"),
    (CHART | {C + "repository": None}, "chart", C + "chart"),
    (CHART | AUTOPILOT | {C + "namespace": "kube-system"}, "chart", C + "namespace"),
    (CHART | {C + "chart": "kueue", "queues.all.gpus": {"a100": 4}}, "chart", C + "chart"),
    (CHART | {C + "values": {"adminPassword": "hunter22"}}, "credential", C + "values.adminPassword"),
    ({POOL: {"autoscaling": {"totalMaxNodeCount": 40}}}, "patch-own-key", POOL + ".autoscaling.totalMaxNodeCount"),
    ({POOL: {"node_config": {"disk_size_gb": 4000}}}, "patch-own-key", POOL + ".node_config.disk_size_gb"),
    (
        {POOL: {"nodeConfig": {"spot": False}}, "pools.a100.capacity": "spot"},
        "patch-own-key",
        POOL + ".nodeConfig.spot",
    ),
    ({CLUSTER: {"deletionProtection": True}, "teardown.after": "8h"}, "patch-risk", CLUSTER + ".deletionProtection"),
]
WARNED = [
    ({VOLUME: EXPIRY}, "patch-risk"),
    ({VOLUME: {"publicAccessPrevention": "inherited"}}, "patch-risk"),
    ({CLUSTER: {"deletionProtection": True}}, "patch-risk"),
    ({POOL: {"nodeConfig": {"spot": True}}}, "patch-own-key"),
    (CHART | {C + "version": None}, "chart-version"),
]
ACCEPTED = [
    {POOL: {"node_config": {"kubelet_config": {"cpu_manager_policy": "static"}}}},
    {CLUSTER: {"resourceLabels": {"team": "ml"}}},
    CHART | {C + "values": {"existingSecret": "login", "secretKey": "password"}},
]
