"""A GKE cluster, Standard or Autopilot, with no node pool of its own."""

import json
from typing import Any

import pulumi
import pulumi_gcp as gcp

from gpuyard.platforms.gke.catalog.zones import is_zone
from gpuyard.platforms.gke.patch import patch_of
from gpuyard.stack.model.cluster_facts import gke_kubeconfig
from gpuyard.stack.model.google_paths import subnet_in
from gpuyard.stack.model.google_types import CLUSTER
from gpuyard.stack.model.plan import ClusterPlan
from pulumi_gpuyard.base.component import Component
from pulumi_gpuyard.base.lookups import for_the_state, lookups
from pulumi_gpuyard.gcp.agents import Agents
from pulumi_gpuyard.gcp.monitoring import monitoring
from pulumi_gpuyard.gcp.node_account import NodeAccount
from pulumi_gpuyard.gcp.patch import patched

SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class GkeCluster(Component):
    """A GKE cluster with workload identity and the FUSE driver, reached only through its IAM-guarded DNS endpoint.

    `network` and `subnet` are names or ids. Without `node_account`, an e-mail address, the cluster makes its own.
    """

    token = "gpuyard:index:GkeCluster"

    def __init__(
        self,
        name: str,
        plan: ClusterPlan,
        *,
        network: pulumi.Input[str],
        subnet: pulumi.Input[str],
        node_account: pulumi.Input[str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(name, opts)
        self.plan = plan
        self.node_account = node_account or NodeAccount(name, plan, opts=self.child()).email
        self.identity_pool = f"{'.'.join(reversed(plan.project.split(':')))}.svc.id.goog"
        given, autopilot = plan.spec.network, plan.kind == "autopilot"
        # These describe what GKE fills in itself, or the default pool that is removed at once. A difference in any
        # of them would replace the cluster.
        ignored = ["dnsConfig"] if autopilot else ["nodeConfig", "initialNodeCount"]
        # It stays on once it is on, since the pool that uses it is deleted only after the cluster's update.
        patch = patch_of("cluster", plan.spec.patch)
        ignored += [] if "multi-network" in plan.features else ["enableMultiNetworking"]
        ignored = [each for each in ignored if each in ("nodeConfig", "initialNodeCount") or each not in patch]
        agents = Agents.of(plan, self)
        arguments = patched(
            "cluster",
            plan.spec.patch,
            gcp.container.ClusterArgs,
            name=plan.name,
            project=plan.project,
            location=plan.location,
            network=network,
            subnetwork=pulumi.Output.all(network, subnet).apply(
                lambda both: subnet_in(both[0], both[1], plan.project, plan.region)
            )
            if given
            else subnet,
            database_encryption=self._secrets_encryption(),
            resource_labels=plan.labels,
            cost_management_config={"enabled": plan.spec.cost_allocation},
            monitoring_config=monitoring(plan, patch),
            deletion_protection=False,
            release_channel={"channel": plan.spec.release_channel.upper()},
            min_master_version=plan.spec.version,
            maintenance_policy=_MAINTENANCE[plan.spec.maintenance],
            ip_allocation_policy=gcp.container.ClusterIpAllocationPolicyArgs(
                cluster_secondary_range_name=given.pod_range if given else "pods",
                services_secondary_range_name=given.service_range if given else "services",
            ),
            private_cluster_config={"enable_private_nodes": plan.spec.private_nodes},
            control_plane_endpoints_config={
                "dns_endpoint_config": {"allow_external_traffic": True},
                "ip_endpoints_config": {"enabled": False},
            },
            **(self._autopilot() if autopilot else self._standard()),
        )
        opts = self.child(agents.may_use_key("compute"), agents.may_use_key("container"), ignore_changes=ignored)
        self.resource = gcp.container.Cluster(name, **arguments, opts=opts)
        self.name = self.resource.name
        self.endpoint = self.resource.control_plane_endpoints_config.apply(
            lambda config: str(config and config.dns_endpoint_config and config.dns_endpoint_config.endpoint)
        )
        self.kubeconfig = self.endpoint.apply(lambda endpoint: for_the_state(gke_kubeconfig(plan.name, endpoint)))
        # The guards tell from this record which of the cluster's inputs an earlier patch gave it.
        self.register_outputs({"endpoint": self.endpoint, **({"patch": json.dumps(patch)} if patch else {})})

    def _secrets_encryption(self) -> gcp.container.ClusterDatabaseEncryptionArgsDict | None:
        """Returns how etcd keeps secrets. If this were only left out, the provider would keep a key that has gone."""
        plan = self.plan
        if plan.spec.kms_key:
            return {"state": "ENCRYPTED", "key_name": plan.spec.kms_key}
        deployed = (each.inputs for each in lookups().state.of_type(CLUSTER) if each.inputs.get("name") == plan.name)
        return {"state": "DECRYPTED"} if any(each.get("databaseEncryption") for each in deployed) else None

    def _standard(self) -> dict[str, Any]:
        plan = self.plan
        fuse = {"gcs_fuse_csi_driver_config": {"enabled": True}}
        filestore = {"gcp_filestore_csi_driver_config": {"enabled": True}} if "filestore" in plan.features else {}
        return {
            "remove_default_node_pool": True,
            "initial_node_count": 1,
            "node_locations": None if is_zone(plan.location) else [plan.zone],
            "node_config": {
                "service_account": self.node_account,
                "oauth_scopes": SCOPES,
                "disk_size_gb": 20,
                # An organisation's policies hold for this pool too, short as its life is.
                "boot_disk_kms_key": plan.spec.kms_key,
                "shielded_instance_config": shielded(True) if plan.spec.secure_boot else None,
            },
            "workload_identity_config": {"workload_pool": self.identity_pool},
            # On from the start, since a fast network needs it and adding it later would replace the cluster.
            "datapath_provider": "ADVANCED_DATAPATH",
            "enable_multi_networking": "multi-network" in plan.features or None,
            "cluster_autoscaling": {"autoscaling_profile": "OPTIMIZE_UTILIZATION"},
            "addons_config": fuse | filestore | self._addons(),
        }

    def _autopilot(self) -> dict[str, Any]:
        """Returns an Autopilot cluster's arguments.

        Workload identity, Secure Boot and the FUSE and Filestore drivers are always on.
        """
        defaults = {
            "service_account": self.node_account,
            "oauth_scopes": SCOPES,
            "boot_disk_kms_key": self.plan.spec.kms_key,
        }
        return {
            "enable_autopilot": True,
            "cluster_autoscaling": {"auto_provisioning_defaults": defaults},
            "addons_config": self._addons() or None,
        }

    def _addons(self) -> dict[str, Any]:
        addons: dict[str, Any] = {}
        if "lustre" in self.plan.features:
            addons["lustre_csi_driver_config"] = {"enabled": True}
        if "ray" in self.plan.features:
            addons["ray_operator_configs"] = [{"enabled": True}]
        return addons


_HOLD: gcp.container.ClusterMaintenancePolicyMaintenanceExclusionArgsDict = {
    "exclusion_name": "spare-running-jobs",
    "start_time": "2026-12-01T00:00:00Z",
    "exclusion_options": {"scope": "NO_MINOR_OR_NODE_UPGRADES", "end_time_behavior": "UNTIL_END_OF_SUPPORT"},
}
# The provider demands a window in any policy. `auto` needs a policy too: without one, an old exclusion would stay.
_MAINTENANCE: dict[str, gcp.container.ClusterMaintenancePolicyArgsDict] = {
    "hold": {"daily_maintenance_window": {"start_time": "03:00"}, "maintenance_exclusions": [_HOLD]},
    "auto": {"daily_maintenance_window": {"start_time": "03:00"}},
}


def shielded(secure_boot: bool) -> dict[str, bool]:
    """Returns a pool's Shielded VM settings. Integrity monitoring is on in GKE's default ones too."""
    return {"enable_secure_boot": secure_boot, "enable_integrity_monitoring": True}
