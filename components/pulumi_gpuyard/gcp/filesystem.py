"""A Filestore or Managed Lustre instance on the cluster's network."""

from collections.abc import Sequence
from typing import Any

import pulumi
import pulumi_gcp as gcp

from gpuyard.base.errors import GpuyardError
from gpuyard.base.units import GIB
from gpuyard.platforms.gke.agents import STORAGE_APIS
from gpuyard.platforms.gke.guards.key_edits import key_notices
from gpuyard.platforms.gke.guards.storage_edits import network_notices
from gpuyard.stack.model.assets import last_step
from gpuyard.stack.model.google_paths import host_of
from gpuyard.stack.model.names import digest
from gpuyard.stack.model.plan import ClusterPlan, VolumePlan
from pulumi_gpuyard.base.component import Component, as_message
from pulumi_gpuyard.base.kept import report, retention_options
from pulumi_gpuyard.base.lookups import lookups
from pulumi_gpuyard.gcp.agents import Agents
from pulumi_gpuyard.gcp.deployed_storage import deployed
from pulumi_gpuyard.gcp.patch import fixed_fields, patched, patched_inputs
from pulumi_gpuyard.gcp.survey import Survey, as_existing

_FILESTORE_INPUTS = ["fileShares", "networks", "tier", "location", "name", "project"]
_LUSTRE_INPUTS = ["capacityGib", "filesystem", "network", "perUnitStorageThroughput", "project"]


class FileSystem(Component):
    """A Filestore or Managed Lustre instance.

    `network` is the VPC's id, and `needs` what else must exist first, such as Lustre's peering. `source` is the `csi`
    block of a PersistentVolume that mounts it.
    """

    token = "gpuyard:index:FileSystem"

    def __init__(
        self,
        name: str,
        plan: VolumePlan,
        cluster: ClusterPlan,
        *,
        network: pulumi.Input[str],
        needs: Sequence[pulumi.Resource] = (),
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(name, opts)
        self._name, self._plan, self._cluster, self._needs = name, plan, cluster, needs
        self._kept = None
        if not plan.spec.existing:
            survey = Survey.of(cluster, self)
            report(survey.volume_notices(plan))
            self._kept = survey.volume(plan)
            report(key_notices(self._kept or deployed(plan.spec.kind, plan.name), cluster, plan))
        self._network = pulumi.Output.from_input(network).apply(self._reachable)
        self.source = self._filestore() if plan.spec.kind == "filestore" else self._lustre()
        self.register_outputs({})

    def _filestore(self) -> dict[str, Any]:
        plan, cluster, invoke = self._plan, self._cluster, pulumi.InvokeOptions(parent=self)
        instance: Any
        if plan.spec.existing:
            instance = self._find(lambda: gcp.filestore.get_instance(plan.location, plan.name, cluster.project, invoke))
        else:
            network = self._network.apply(lambda id_: id_ if self._is_shared_vpc(id_) else id_.rpartition("/")[2])
            named_range = "/" not in (plan.ip_range or "/")
            mode = self._network.apply(
                lambda id_: "PRIVATE_SERVICE_ACCESS" if named_range or self._is_shared_vpc(id_) else "DIRECT_PEERING"
            )
            arguments = patched(
                "filestore",
                plan.spec.patch,
                gcp.filestore.InstanceArgs,
                name=plan.name,
                project=cluster.project,
                location=(self._kept or plan).location,
                tier=plan.tier.upper().replace("-", "_"),
                labels=cluster.storage_labels(plan.keep),
                kms_key_name=None if plan.tier.startswith("basic") else cluster.spec.kms_key,
                file_shares={"name": "share", "capacity_gb": plan.size // GIB},
                networks=[
                    gcp.filestore.InstanceNetworkArgs(
                        network=network,
                        modes=["MODE_IPV4"],
                        connect_mode=mode,
                        reserved_ip_range=plan.ip_range,
                    )
                ],
            )
            opts = self._options(_FILESTORE_INPUTS, fixed=["networks", "tier", "location", "kmsKeyName"])
            instance = gcp.filestore.Instance(self._name, **arguments, opts=opts)
        share = (instance.file_shares[0] if plan.spec.existing else instance.file_shares).name if instance else "share"
        return {
            "driver": "filestore.csi.storage.gke.io",
            "volumeHandle": pulumi.Output.concat("modeInstance/", self._location(instance), f"/{plan.name}/", share),
            "volumeAttributes": {"ip": instance and instance.networks[0].ip_addresses[0], "volume": share},
        }

    def _lustre(self) -> dict[str, Any]:
        plan, cluster, invoke = self._plan, self._cluster, pulumi.InvokeOptions(parent=self)
        instance: Any
        if plan.spec.existing:
            instance = self._find(lambda: gcp.lustre.get_instance(plan.name, cluster.project, plan.location, invoke))
        else:
            arguments = patched(
                "lustre",
                plan.spec.patch,
                gcp.lustre.InstanceArgs,
                instance_id=plan.name,
                project=cluster.project,
                location=(self._kept or plan).location,
                # A node cannot mount two instances whose file systems have the same name.
                filesystem=f"fs{digest(plan.name)}",
                capacity_gib=str(plan.size // GIB),
                per_unit_storage_throughput=plan.tier.removeprefix("mbps-"),
                network=self._network,
                kms_key=cluster.spec.kms_key,
                labels=cluster.storage_labels(plan.keep),
            )
            fixed = ["filesystem", "network", "perUnitStorageThroughput", "location", "kmsKey"]
            opts = self._options(_LUSTRE_INPUTS, fixed=fixed)
            instance = gcp.lustre.Instance(self._name, **arguments, opts=opts)
        mount_point = pulumi.Output.from_input(instance.mount_point if instance else "")
        return {
            "driver": "lustre.csi.storage.gke.io",
            "volumeHandle": pulumi.Output.concat(f"{cluster.project}/", self._location(instance), f"/{plan.name}"),
            "volumeAttributes": {
                "ip": mount_point.apply(lambda text: text.partition("@")[0]),
                "filesystem": mount_point.apply(lambda text: text.partition(":/")[2]),
            },
        }

    def _location(self, instance: Any) -> pulumi.Input[str]:
        """Returns where the instance is.

        An instance of the stack's stays where it was made, whatever the file says now.
        """
        return self._plan.location if self._plan.spec.existing else instance.location

    def _find(self, ask: Any) -> Any:
        plan, kind = self._plan, self._plan.spec.kind
        missing = GpuyardError(f"There is no {kind} {plan.name} in {plan.location}. Correct its name or zone.")
        return lookups().at_google(f"the {kind} {plan.name}", ask, missing)

    def _reachable(self, network: str) -> str:
        """Returns the network, unless the instance that would be taken back is on another."""
        if self._kept:
            with as_message():
                report(network_notices(self._plan, self._kept, last_step(network), pulumi.get_stack()))
        return network

    def _is_shared_vpc(self, network: str) -> bool:
        cluster = self._cluster
        return bool((cluster.spec.network or cluster.borrowed) and host_of(network, cluster.project))

    def _options(self, inputs: list[str], fixed: list[str]) -> pulumi.ResourceOptions:
        """Returns the instance's options.

        `fixed` inputs stay as they were created, since changing one would replace the instance and its data.
        """
        plan, kept = self._plan, self._kept
        resized = bool(kept and kept.size != plan.size)
        agents, cluster = Agents.of(self._cluster, self), self._cluster
        needs = [*self._needs, agents.may_use_key(STORAGE_APIS[plan.spec.kind])]
        needs += [agents.api("servicenetworking")] if cluster.host_project else []
        fixed = [*fixed, *(each for each in fixed_fields(plan) if each not in fixed)]
        return self.child(*needs, ignore_changes=fixed).merge(
            retention_options(cluster, plan.keep, as_existing(kept), [*inputs, *patched_inputs(plan)], resized)
        )
