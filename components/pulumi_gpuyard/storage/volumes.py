"""The four kinds of volume, as typed components."""

from typing import Any

import pulumi

from gpuyard.base.errors import GpuyardError
from gpuyard.plan.guards.guards import volume_notices
from gpuyard.stack.model.names import digest
from gpuyard.stack.model.plan import Plan, VolumePlan
from gpuyard.stack.model.retention import keeps_network
from gpuyard.stack.model.state import ROOT_TYPE
from pulumi_gpuyard.assembly.arguments import keys_of, later, merged, when_known
from pulumi_gpuyard.assembly.departures import Departures
from pulumi_gpuyard.assembly.site import Site, TypedComponent, after_all, wired
from pulumi_gpuyard.base.component import as_message
from pulumi_gpuyard.base.kept import report
from pulumi_gpuyard.base.lookups import lookups
from pulumi_gpuyard.gcp.bucket import Bucket
from pulumi_gpuyard.gke import Cluster
from pulumi_gpuyard.kube.aliases import Lineage
from pulumi_gpuyard.kube.existing import held_claim
from pulumi_gpuyard.storage.args import (
    BucketVolumeArgs,
    ClaimVolumeArgs,
    FilestoreVolumeArgs,
    LustreVolumeArgs,
    VolumeArgs,
)


class Volume(TypedComponent):
    """Storage, and the claim through which pods mount it. Use one of the four subclasses."""

    name: pulumi.Output[str]
    """The bucket's, instance's or claim's own name."""
    claim: pulumi.Output[str]
    """The PersistentVolumeClaim in the cluster's namespace, for pods of your own."""

    @as_message()
    def __init__(self, name: str, args: VolumeArgs, keys: dict[str, Any], opts: pulumi.ResourceOptions | None) -> None:
        self.cluster = wired(args.cluster, Cluster, name, "cluster")
        site, own = self.cluster.site, {"volumes": {name: keys}}
        self.sections = merged(self.cluster.sections, own)
        plan = site.planner.now(self.sections, own=("volumes", name))
        if name in plan.deleted_volumes:
            self._delete(site, name, plan, opts)
            self.finish(own, name=self.name, claim=self.claim)
            return
        volume, wiring = plan.volumes[name], site.wiring
        _require_support(site, volume)
        # Another volume may own what this one only uses. `Departures` sees to it if that one has left.
        stored = lookups().state.held().under(self.token, name) if volume.spec.existing else site.stored
        report(volume_notices(volume, plan, stored, wiring.cloud.network_name if wiring.cloud else None))
        report(wiring.target.existing.claim_notices([volume]))
        _refuse_new_parent(site, volume, opts or pulumi.ResourceOptions())
        self.join(site, "volumes", name)
        # Under another kind, the job that `copy_from` asks for has the same name.
        kinds = (each.token for each in (BucketVolume, FilestoreVolume, LustreVolume, ClaimVolume))
        super().__init__(name, Lineage(name, self.token, kinds, opts).options())

        known = site.planner.later(self.sections)
        late = known.apply(lambda each: each.volumes[name]) if known else None
        Departures.watch().add(plan.cluster, late or volume)
        if late:
            site.buckets[volume.name] = late.apply(lambda each: each.name)
        elif wiring.cloud and volume.spec.kind != "claim":
            wiring.cloud.add_storage(volume, self)
        wiring.add_claim(plan, name, self, late)
        for key in plan.workloads:  # the job that `copy_from` asks for
            site.add_workload(self, plan, key, None, [])
            site.members["workloads", key] = self

        ready = after_all(wiring.claims[name].resources, "").apply(lambda _: late or volume)
        storage = wiring.cloud.storage.get(name) if wiring.cloud else None
        self.name = storage.name if isinstance(storage, Bucket) else ready.apply(lambda each: each.name)
        self.claim = ready.apply(lambda _: wiring.claims[name].name)
        self.finish(when_known(own) or own, name=self.name, claim=self.claim)

    def _delete(self, site: Site, name: str, plan: Plan, opts: pulumi.ResourceOptions | None) -> None:
        """Registers a volume with `delete`, which has no children."""
        volume = plan.deleted_volumes[name]
        self.join(site, "volumes", name)
        super().__init__(name, opts)
        Departures.watch().add(plan.cluster, volume)
        Departures.watch().delete(plan, site.stored, self)
        self.name, self.claim = pulumi.Output.from_input(volume.name), pulumi.Output.from_input(volume.claim)


class BucketVolume(Volume):
    """A bucket, mounted through Cloud Storage FUSE."""

    token = "gpuyard:storage:BucketVolume"
    url: pulumi.Output[str]

    @as_message()
    def __init__(self, name: str, args: BucketVolumeArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        keys = keys_of(args, "cluster", "bucket", kind="bucket")
        if args.bucket is not None and args.name is not None:
            raise GpuyardError(f"{name} got both `bucket`, for one that exists, and `name`, for a new one. Give one.")
        if args.bucket is not None:
            keys |= {"name": later(args.bucket, f"given-{digest(name)}"), "existing": True}
        super().__init__(name, args, keys, opts)
        self.url = pulumi.Output.concat("gs://", self.name)


class FilestoreVolume(Volume):
    """A Filestore share on the cluster's network."""

    token = "gpuyard:storage:FilestoreVolume"

    def __init__(self, name: str, args: FilestoreVolumeArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, args, keys_of(args, "cluster", kind="filestore"), opts)


class LustreVolume(Volume):
    """A Managed Lustre instance on the cluster's network. A network of your own needs private services access."""

    token = "gpuyard:storage:LustreVolume"

    def __init__(self, name: str, args: LustreVolumeArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, args, keys_of(args, "cluster", kind="lustre"), opts)


class ClaimVolume(Volume):
    """A PersistentVolumeClaim, from a storage class or already there."""

    token = "gpuyard:storage:ClaimVolume"

    def __init__(self, name: str, args: ClaimVolumeArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(name, args, keys_of(args, "cluster", kind="claim"), opts)


def _refuse_new_parent(site: Site, volume: VolumePlan, opts: pulumi.ResourceOptions) -> None:
    """Refuses a new parent for a claim that is not kept. Pulumi would apply it again, then delete it as the old one."""
    held = held_claim(site.plan.cluster.namespace, volume.name) if volume.spec.kind == "claim" else None
    if not held or held.retained or held not in site.stored.resources or volume.spec.existing or opts.aliases:
        return
    parent = opts.parent.pulumi_resource_type if opts.parent else ROOT_TYPE
    if [ROOT_TYPE, *held.types][-4] != parent:
        raise GpuyardError(
            f"The volume {volume.key} has another parent, so this update would delete its claim and its data.",
            "Give it `aliases=[pulumi.Alias(parent=...)]` with the parent that it had.",
        )


def _require_support(site: Site, volume: VolumePlan) -> None:
    """Refuses a volume that needs something which its cluster was not given."""
    cluster, lacking = site.plan.cluster, None
    if volume.spec.kind == "lustre" and "lustre" not in cluster.features:
        lacking = "needs the Lustre driver", "lustre"
    elif keeps_network([volume]) and not cluster.spec.network and not site.keeps_network:
        lacking = "is kept at destroy, so its network must be too", "keep_network"
    elif volume.spec.kind == "claim" and volume.keep and not volume.spec.existing and not site.keeps_namespace:
        lacking = "is kept at destroy, so its namespace must be too", "keep_namespace"
    if lacking:
        raise GpuyardError(f"The volume {volume.key} {lacking[0]}. Give the cluster {site.name} {lacking[1]}=True.")
