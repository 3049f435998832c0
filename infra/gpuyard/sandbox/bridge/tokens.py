"""The Terraform type behind each Pulumi type and function that the model of Google's APIs can serve."""

from gpuyard.stack.model import google_types as types

RESOURCES = {
    types.SERVICE: "google_project_service",
    types.NETWORK: "google_compute_network",
    types.SUBNET: "google_compute_subnetwork",
    types.ADDRESS: "google_compute_global_address",
    types.FIREWALL: "google_compute_firewall",
    types.ROUTER: "google_compute_router",
    types.NAT: "google_compute_router_nat",
    types.PEERING: "google_service_networking_connection",
    types.CLUSTER: "google_container_cluster",
    types.NODE_POOL: "google_container_node_pool",
    types.BUCKET: "google_storage_bucket",
    types.FILESTORE: "google_filestore_instance",
    types.LUSTRE: "google_lustre_instance",
    types.REPOSITORY: "google_artifact_registry_repository",
    types.ACCOUNT: "google_service_account",
    types.BINDING: "google_service_account_iam_member",
    types.PROJECT_GRANT: "google_project_iam_member",
    types.BUCKET_GRANT: "google_storage_bucket_iam_member",
    types.KEY_GRANT: "google_kms_crypto_key_iam_member",
    types.SUBNET_GRANT: "google_compute_subnetwork_iam_member",
    types.REPOSITORY_GRANT: "google_artifact_registry_repository_iam_member",
}
DATA_SOURCES = {
    "gcp:organizations/getClientConfig:getClientConfig": "google_client_config",
    "gcp:organizations/getProject:getProject": "google_project",
    "gcp:compute/getNetwork:getNetwork": "google_compute_network",
    "gcp:compute/getSubnetwork:getSubnetwork": "google_compute_subnetwork",
    "gcp:compute/getGlobalAddress:getGlobalAddress": "google_compute_global_address",
    "gcp:container/getCluster:getCluster": "google_container_cluster",
    "gcp:storage/getBucket:getBucket": "google_storage_bucket",
    "gcp:storage/getBuckets:getBuckets": "google_storage_buckets",
    "gcp:storage/getProjectServiceAccount:getProjectServiceAccount": "google_storage_project_service_account",
    "gcp:filestore/getInstance:getInstance": "google_filestore_instance",
    "gcp:lustre/getInstance:getInstance": "google_lustre_instance",
    "gcp:artifactregistry/getRepository:getRepository": "google_artifact_registry_repository",
}
