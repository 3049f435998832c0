"""A Pulumi program that uses gpuyard's components directly, on a network and a bucket of its own."""

import os

import pulumi
import pulumi_gcp as gcp

from gpuyard.plan import plan_stack
from pulumi_gpuyard import Claim, GkeCluster, GoogleIdentity, GpuNodePool, KubeTarget, Operator, RayJob

REGION = "europe-west4"

network = gcp.compute.Network("lab", auto_create_subnetworks=False)
subnet = gcp.compute.Subnetwork("lab", network=network.id, region=REGION, ip_cidr_range="10.0.0.0/20")
bucket = gcp.storage.Bucket("results", location=REGION, uniform_bucket_level_access=True)

# The plan holds plain data and is checked like a stack file. Outputs go to the components, in place of its names.
plan = plan_stack(
    {
        "gcp:project": pulumi.Config("gcp").require("project"),
        "cluster": {"location": REGION, "network": {"name": "lab", "subnet": "lab"}, "privateNodes": False},
        "operators": {"kuberay": {"chart": os.environ.get("KUBERAY_CHART")}},  # a mirror, if you have one
        "pools": {"l4": {"gpu": "l4", "maxNodes": 2}},
        "volumes": {"data": {"kind": "bucket", "name": "results", "existing": True}},
        "workloads": {
            "train": {
                "kind": "ray-job",
                "image": "rayproject/ray:2.54.0-py311",
                "command": "ray status > /data/status.txt",
                "nodes": 2,
                "volumes": ["data"],
            }
        },
    },
    project=pulumi.get_project(),
    stack=pulumi.get_stack(),
)

cluster = GkeCluster("cluster", plan.cluster, network=network.id, subnet=subnet.id)
pools: list[pulumi.Resource] = []
for key, pool in plan.pools.items():  # the system pool comes first: GKE taints GPU nodes only if it exists
    pools.append(GpuNodePool(key, pool, cluster=cluster, opts=pulumi.ResourceOptions(depends_on=pools[:1])))
target = KubeTarget("main", plan, cluster=cluster)
after_system_pool = pulumi.ResourceOptions(depends_on=pools[:1])
kuberay = Operator("kuberay", plan.operators["kuberay"], target=target, opts=after_system_pool)
claim = Claim("data", plan, "data", target=target, source=bucket.name)
identity = GoogleIdentity("train", plan.workloads["train"], cluster=cluster, buckets={"results": bucket.name})
job = RayJob("train", plan.workloads["train"], target=target, identity=identity, needs=[*pools, kuberay, claim])

pulumi.export("connect", target.connect)
pulumi.export("job", job.name)
