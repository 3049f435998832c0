"""A PersistentVolume that points at a bucket or a file system, and the claim that is bound to it. Neither holds data.

A PersistentVolume's source cannot change, and it cannot be deleted while any pod mounts its claim. So it stays as
it was made. If its source is out of date, a second pair stands in under another name, and the pods move to that.
"""

from dataclasses import dataclass
from typing import Any

import pulumi

from gpuyard.platforms.gke.volumes import mount_options
from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.manifests.merge import pruned
from gpuyard.stack.model.names import REPLACES_CLAIM_LABEL, STATIC_CLASS, digest
from gpuyard.stack.model.plan import VolumePlan, WorkloadPlan
from pulumi_gpuyard.base.component import Component
from pulumi_gpuyard.kube.target import KubeObject, KubeTarget

UNAWAITED = {"annotations": {"pulumi.com/skipAwait": "true"}}
"""A claim may bind only once a pod uses it."""
_BOTH: Manifest = {"accessModes": ["ReadWriteMany"], "storageClassName": STATIC_CLASS}
_SOURCE_KEYS = ("driver", "volumeHandle", "volumeAttributes")


@dataclass(frozen=True)
class Binding:
    claim: KubeObject
    """The claim under the planned name."""
    replacement: pulumi.Output[str | None]
    """The name of the claim that stands in for it, if there is one."""
    name: pulumi.Output[str]
    """The name of the claim to mount."""


Claims = dict[str, Binding]
"""By the planned name of the claim."""


def bind(
    parent: Component,
    target: KubeTarget,
    volume: VolumePlan,
    source: Manifest,
    cache_gib: int,
    late: pulumi.Output[VolumePlan] | None,
) -> Binding:
    """Registers the pair that mounts a volume with a file cache of this size, and a replacement if it needs one."""
    name = volume.claim_for(cache_gib)
    planned: Any = late.apply(lambda each: each.claim_for(cache_gib)) if late else name
    if volume.spec.profile == "training":
        source = source | {"volumeAttributes": {"gcsfuseMetadataPrefetchOnMount": "true"}}

    def source_for(claim: Any) -> Manifest:
        # The driver ignores the suffix; the kubelet would take two volumes with one handle for the same.
        handle = {"volumeHandle": pulumi.Output.concat(source["volumeHandle"], ":", claim)}
        return source | handle if volume.traits.object_store else source

    def pair(urn_name: str, claim: Any, metadata: Manifest) -> tuple[KubeObject, KubeObject]:
        options = list(mount_options(volume, cache_gib))
        return _pair(
            parent, target, urn_name, claim, metadata, {"csi": source_for(claim), "mountOptions": options or None}
        )

    def replacement_if_changed(made: Manifest, wanted: Manifest, claim: str) -> pulumi.Input[str | None]:
        if all((made.get(key) or None) == (wanted.get(key) or None) for key in _SOURCE_KEYS):
            return None
        suffix = digest(wanted)
        _, second = pair(f"{name}.{suffix}", f"{claim}-{suffix}", {"labels": {REPLACES_CLAIM_LABEL: claim}})
        return _reported(second.metadata).apply(lambda _: f"{claim}-{suffix}")

    def compared(spec: Manifest) -> pulumi.Input[str | None]:
        if not spec.get("csi"):  # it is yet to be made, from today's source
            return None
        wanted = pulumi.Output.all(source_for(planned), planned)
        return wanted.apply(lambda both: replacement_if_changed(spec["csi"], pruned(both[0]), both[1]))

    backing, first = pair(name, planned, {})
    replacement: pulumi.Output[str | None] = _reported(backing.spec).apply(compared)
    binding = Binding(first, replacement, replacement.apply(lambda other: other or planned))
    _bindings(target)[name] = binding
    return binding


def claims_in_use(target: KubeTarget, workload: WorkloadPlan) -> Claims:
    """Returns the bindings that a workload's pods mount."""
    known = _bindings(target)
    return {mount.claim: known[mount.claim] for pod in workload.pods for mount in pod.mounts if mount.claim in known}


def _bindings(target: KubeTarget) -> Claims:
    return target.once("bindings", dict)


def _pair(
    parent: Component, target: KubeTarget, name: str, claim: Any, metadata: Manifest, mounting: Manifest
) -> tuple[KubeObject, KubeObject]:
    """Makes a volume and a claim that name each other, so neither waits for a provisioner. The size is unused."""
    namespace = target.plan.namespace
    own: Any = pulumi.Output.concat(namespace, ".", claim)
    spec = _BOTH | mounting
    spec |= {
        "capacity": {"storage": "1Ti"},
        "persistentVolumeReclaimPolicy": "Retain",
        "claimRef": {"namespace": namespace, "name": claim},
    }
    # Only a new name replaces either, and the old ones cannot go until the pods have moved to the new ones.
    body = manifest("v1", "PersistentVolume", own, UNAWAITED, spec=spec)
    # Pulumi gives even a replacement the old value of an ignored path, and a late bucket's handle follows its name.
    fixed = "spec.csi" if isinstance(claim, str) else "spec.csi.volumeAttributes"
    backing = target.add(parent, name, body, delete_before_replace=False, ignore_changes=[fixed])
    spec = _BOTH | {"volumeName": own, "resources": {"requests": {"storage": "1Ti"}}}
    body = manifest("v1", "PersistentVolumeClaim", claim, UNAWAITED | metadata, spec=spec)
    bound = target.add(parent, name, body, [backing], delete_before_replace=False)

    def rebind(found: list[Any]) -> None:
        """Points the volume at a claim that was made again. Kubernetes would hold it for the deleted one for ever."""
        held_for, uid = found[0].get("claimRef", {}).get("uid"), found[1].get("uid")
        if held_for and uid and held_for != uid:
            forced = {"annotations": {"pulumi.com/patchForce": "true"}}
            patch = manifest("v1", "PersistentVolume", own, forced, spec={"claimRef": {"uid": uid}})
            # Deleting a patch would take its field away again.
            opts = target.options(parent, backing, bound, retain_on_delete=True)
            pulumi.CustomResource("kubernetes:core/v1:PersistentVolumePatch", name, patch, opts)

    pulumi.Output.all(_reported(backing.spec), _reported(bound.metadata)).apply(rebind)
    return backing, bound


def _reported(part: pulumi.Output[Any]) -> pulumi.Output[Manifest]:
    """Returns an object's `metadata` or `spec` as the cluster last reported it; empty if a preview cannot know."""

    def known(value: Any) -> Manifest:
        return value if isinstance(value, dict) and not pulumi.contains_unknowns(value) else {}

    return part.apply(known, run_with_unknowns=True)
