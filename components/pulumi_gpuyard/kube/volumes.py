"""The claims through which pods mount volumes."""

import pulumi

from gpuyard.base.errors import GpuyardError
from gpuyard.base.units import size
from gpuyard.plan import Plan
from gpuyard.plan.guards.storage_edits import existing_would_delete
from gpuyard.platforms.gke.claims import own_class, own_disks
from gpuyard.platforms.gke.storage_class import bucket_source, disk_volume, storage_class
from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.model.plan import VolumePlan
from gpuyard.stack.model.retention import CLAIM
from pulumi_gpuyard.base.component import Component
from pulumi_gpuyard.base.kept import retention_options
from pulumi_gpuyard.base.lookups import lookups
from pulumi_gpuyard.kube.binding import UNAWAITED, Binding, bind
from pulumi_gpuyard.kube.claim_edits import refuse_claim_edits, settled_class
from pulumi_gpuyard.kube.disks import kept_disk, start_keeping
from pulumi_gpuyard.kube.existing import held_claim
from pulumi_gpuyard.kube.target import KubeTarget

_CLAIMS = "persistentvolumeclaims"
_VOLUME = "kubernetes:core/v1:PersistentVolume"
_FIXED = ("spec.accessModes", "spec.storageClassName", "spec.volumeName", "spec.selector")
"""A change to any of these would replace a claim and its data."""
_FILLED_IN = ("spec.volumeMode", "spec.volumeAttributesClassName", "metadata.finalizers")
"""The cluster sets these, and an import records them as inputs."""


class Claim(Component):
    """The claim for the plan's volume `key`. `source` is a `Bucket`'s or `FileSystem`'s, or any bucket's name.

    `late` is the volume's plan once an Output has given its bucket's name, which the claim's own name follows.
    """

    token = "gpuyard:index:Claim"

    def __init__(
        self,
        name: str,
        plan: Plan,
        key: str,
        *,
        target: KubeTarget,
        source: Manifest | pulumi.Input[str] | None = None,
        late: pulumi.Output[VolumePlan] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        volume = self._volume = plan.volumes[key]
        if volume.traits.file_server and not isinstance(source, dict):
            raise GpuyardError(f"The volume {key} is a {volume.spec.kind}, so its Claim needs a FileSystem's `source`.")
        refuse_claim_edits(plan, volume)
        super().__init__(name, opts)
        self._target, self._late = target, late
        self._source = source if isinstance(source, dict) else bucket_source(source or volume.name)
        self.resources: list[pulumi.Resource] = []
        self._bound: dict[int, Binding] = {}
        if not volume.traits.in_cluster:
            mounts = (mount for _, pod in plan.pods() for mount in pod.mounts if mount.volume.key == key)
            for cache_gib in (0, *(mount.cache_gib for mount in mounts)):
                self.with_cache(cache_gib)
        elif volume.spec.existing:
            self._confirm(volume)
        else:
            self._provision(plan, volume)
        self.name = self._bound[0].name if self._bound else pulumi.Output.from_input(volume.claim)
        """The claim to mount, for pods of your own."""
        self.register_outputs({})

    def with_cache(self, cache_gib: int) -> pulumi.Resource:
        """Returns the claim that mounts the volume with a file cache of this size, and makes it at the first call."""
        if cache_gib not in self._bound:
            self._bound[cache_gib] = bind(self, self._target, self._volume, self._source, cache_gib, self._late)
            self.resources.append(self._bound[cache_gib].claim)
        return self._bound[cache_gib].claim

    def _confirm(self, volume: VolumePlan) -> None:
        existing, namespace = self._target.existing, self._target.plan.namespace
        if existing.is_missing(_CLAIMS, volume.name, namespace):
            raise GpuyardError(
                f"The namespace {namespace} has no claim {volume.name}. "
                f"Correct volumes.{volume.key}.name or cluster.namespace, or remove `existing` to create it."
            )
        if existing.is_claim_to_delete(volume.name):
            raise GpuyardError(existing_would_delete(volume.name))

    def _own_class(self, name: str | None) -> pulumi.Resource | None:
        """Returns the storage class of this name if it is the stack's own, and makes it at the first call."""
        target = self._target.root
        if not name or name not in own_disks(target.plan):
            return None
        return target.once(f"class {name}", lambda: target.add(target, name, storage_class(target.plan, name)))

    def _disk_volume(self, body: Manifest) -> pulumi.Resource:
        """Registers the volume of a disk that was taken back. Only its claim deletes it, as with any other disk."""
        return self._target.add(self, body["metadata"]["name"], body, retain_on_delete=True, ignore_changes=["spec"])

    def _provision(self, plan: Plan, volume: VolumePlan) -> None:
        cluster = self._target.plan
        if self._target.existing.is_foreign(_CLAIMS, volume.name, cluster.namespace):
            raise GpuyardError(
                f"The claim {volume.name} exists and is not this stack's. Nothing was changed. "
                f"Choose another volumes.{volume.key}.name, or use it without owning it (`existing: true`)."
            )
        class_name, room, backing = settled_class(plan, volume), volume.size, None
        start_keeping(plan, volume, self)
        if disk := kept_disk(plan, volume, self):
            pulumi.log.info(
                f"Taking back the disk {disk.disk} of the claim {volume.name}, which an earlier destroy kept."
            )
            class_name, room = own_class(cluster, disk.tier, kept=True), min(room, disk.size or room)
            backing = self._disk_volume(disk_volume(cluster, disk, class_name))
        elif held := held_claim(cluster.namespace, volume.name):
            for each in lookups().state.of_type(_VOLUME):
                if each.parent == held.parent and each.physical_name == held.inputs["spec"].get("volumeName"):
                    backing = self._disk_volume(dict(each.inputs))
        # After a take-back, its fields still belong to the field manager of the update that made it.
        annotations = {**UNAWAITED["annotations"], "pulumi.com/patchForce": "true"}
        spec = {
            "accessModes": ["ReadWriteOnce" if volume.one_node else "ReadWriteMany"],
            "storageClassName": class_name,
            "resources": {"requests": {"storage": size(room)}},
            "volumeName": disk.disk if disk else None,
        }
        metadata = {"labels": cluster.storage_labels(volume.keep), "annotations": annotations}
        found = self._target.existing.find_own(CLAIM, _CLAIMS, volume.name, cluster.namespace)
        kept = retention_options(cluster, volume.keep, found, ["metadata", "spec"])
        live = self._target.existing.annotations_of_claim(volume.name)
        added = [f'metadata.annotations["{key}"]' for key in sorted(live.keys() - annotations.keys())]
        claim = self._target.add(
            self,
            volume.name,
            manifest("v1", "PersistentVolumeClaim", volume.name, metadata, spec=spec),
            after=[self._own_class(class_name), backing],
            outlives_cluster=True,
            # A guard refuses whatever would replace it. Should one fail, the data is the last thing to go.
            delete_before_replace=False,
            retain_on_delete=kept.retain_on_delete,
            import_=kept.import_,
            ignore_changes=[*_FIXED, *_FILLED_IN, *added, *(kept.ignore_changes or ())],
        )
        self.resources.append(claim)
