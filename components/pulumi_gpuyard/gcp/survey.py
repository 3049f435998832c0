"""Looks in a cluster's Google project for what an earlier destroy kept, in every location."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pulumi

from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.plan.guards.storage_edits import edit_notices, elsewhere, not_ours
from gpuyard.platforms.gke.guards.storage_edits import network_notices
from gpuyard.stack.model import google_types
from gpuyard.stack.model.assets import FILE_SYSTEMS, Asset, AssetKind, own_network, plain, stored_assets
from gpuyard.stack.model.google_sign_in import LOG_IN
from gpuyard.stack.model.names import OWNER_LABEL, history_bucket
from gpuyard.stack.model.notices import Notice, refusal
from gpuyard.stack.model.plan import ClusterPlan, Plan, RegistryPlan, VolumePlan
from gpuyard.stack.model.retention import disk_labels
from gpuyard.stack.model.state import Resource
from pulumi_gpuyard.base.kept import ExistingResource, report
from pulumi_gpuyard.base.lookups import lookups, once, provider_login

if TYPE_CHECKING:
    from gpuyard.platforms.gke.client.project import GoogleProject

_TOKENS = {
    "bucket": google_types.BUCKET,
    "filestore": google_types.FILESTORE,
    "lustre": google_types.LUSTRE,
    "repository": google_types.REPOSITORY,
    "network": google_types.NETWORK,
    "range": google_types.ADDRESS,
}


def as_existing(asset: Asset | None) -> ExistingResource | None:
    return ExistingResource.labelled(_TOKENS[asset.kind], asset.id, asset.labels) if asset else None


class Survey:
    """Asks Google each question once, and none that the state answers. A question that fails refuses the update."""

    def __init__(self, cluster: ClusterPlan, parent: pulumi.Resource) -> None:
        self._cluster, self._parent, self._stack = cluster, parent, pulumi.get_stack()
        self._threads = ThreadPoolExecutor(16)
        self._answers: dict[tuple[str, ...], Future[Any]] = {}
        self._range = f"{cluster.names.prefix}-lustre"

    @classmethod
    def of(cls, cluster: ClusterPlan, parent: pulumi.Resource) -> "Survey":
        """Returns a cluster's survey. It asks with the login of the first `parent`'s Google provider."""
        return once(("survey", cluster.names.owner, cluster.region), lambda: cls(cluster, parent))

    def volume(self, volume: VolumePlan) -> Asset | None:
        """Returns a volume's storage, if it exists and the state does not already say all about it."""
        kind = volume.spec.kind
        if not self._must_ask(volume):
            return None
        if kind == "bucket":
            return self._find(kind, volume.name)
        named = [each for each in self._everywhere(kind) if each.name == volume.name]
        held = self._held(kind, volume.name)
        here = [each for each in named if each.location == (held.inputs.get("location") if held else volume.location)]
        return next(iter([*filter(self._is_ours, [*here, *named]), *here]), None)

    def own(self, kind: AssetKind) -> list[Asset]:
        """Returns all of a kind that carries the stack's label. Its claims are the kept disks."""
        return list(filter(self._is_ours, self._everywhere(kind)))

    def delete(self, asset: Asset) -> None:
        if self._google:
            self._google.delete(asset)

    def keep_disk(self, name: str) -> None:
        """Labels a claim's disk, so that it is found after a destroy. A preview only looks for it."""
        disks = [each for each in self._answer(f"the disk {name}", "disks") or () if each.disk == name]
        if self._google and len(disks) != 1:
            cause = f"Cannot keep the disk {name}: {self._cluster.project} has no single zonal disk of that name."
            raise GpuyardError(cause, "Leave its volume at `onDestroy: delete`, and copy the data with gpuyard cp.")
        if self._google and lookups().deploying:
            self._google.label_disk(disks[0], disk_labels(self._cluster))

    def repository(self, registry: RegistryPlan) -> Asset | None:
        held = self._held("repository", registry.name)
        return None if _has_labels(held) else self._find("repository", registry.name, self._cluster.region)

    def network(self) -> Asset | None:
        """Returns the stack's own network, if it exists and the state does not have it."""
        name = self._cluster.names.prefix
        return None if self._cluster.spec.network or self._held("network", name) else self._find("network", name)

    def lustre_range(self) -> Asset | None:
        """Returns the addresses for Managed Lustre. A range has no owner's label: it belongs to its network's owner."""
        names = self._cluster.names
        if self._held("range", self._range):
            found: Asset | None = Asset("range", self._range, project=self._cluster.project, network=names.prefix)
        else:
            found = self._find("range", self._range)
        return found and replace(found, labels={OWNER_LABEL: names.owner if found.network == names.prefix else ""})

    def plan_notices(self, plan: Plan) -> Iterator[Notice]:
        """Compares a whole plan with what exists, so that a refusal comes before anything is registered."""
        volumes = list(filter(self._must_ask, plan.volumes.values()))
        for volume in volumes:
            kind = volume.spec.kind
            self._start(*(("find", kind, volume.name, "") if kind == "bucket" else ("everywhere", kind)))
        if (network := self.network()) and not self._is_ours(network):
            yield refusal(
                f"The network {network.name} exists and is not this stack's: its description is not "
                f"{self._cluster.names.owner}. Nothing was changed. Delete it, or use it through cluster.network."
            )
        for volume in volumes:
            yield from self.volume_notices(volume, own_network(self._cluster))
        for registry in (each for each in plan.registries.values() if each.spec.kind == "artifact-registry"):
            yield from self.registry_notices(registry)
        yield from self._renamed(plan, [each for each in volumes if not self.volume(each)])

    def volume_notices(self, volume: VolumePlan, network: str | None = None) -> Iterator[Notice]:
        """Compares a volume with the storage that would be taken back. `network` is the cluster's, if it is known."""
        if self._held(volume.spec.kind, volume.name) or not (found := self.volume(volume)):
            return
        if not self._is_ours(found):
            yield refusal(not_ours(found.id, self._cluster))
            return
        yield from edit_notices(volume, found)
        yield from network_notices(volume, found, network, self._stack) if network else ()

    def registry_notices(self, registry: RegistryPlan) -> Iterator[Notice]:
        if self._held("repository", registry.name):
            return
        if not (found := self.repository(registry)):
            twins = (each for each in self._everywhere("repository") if each.name == registry.name)
            yield from (elsewhere(registry, each, self._stack) for each in twins if self._is_ours(each))
        elif not self._is_ours(found):
            yield refusal(not_ours(found.id, self._cluster))

    def holds_kept_file_system(self, volumes: Collection[VolumePlan]) -> bool:
        """Tells whether a file system that will outlive a destroy is on the stack's own network, whoever made it."""
        name = self._cluster.names.prefix
        network = self._held("network", name)
        if self._cluster.spec.network or not (network or self.network()):
            return False
        wanted: dict[tuple[str, str], bool] = {
            (each.spec.kind, each.name): each.keep for each in volumes if not each.spec.existing
        }
        deleted = {(each.spec.kind, each.name) for each in volumes if each.spec.delete}

        def stays(asset: Asset) -> bool:
            found, keep = as_existing(asset), wanted.get((asset.kind, asset.name))
            assert found
            if (asset.kind, asset.name) in deleted and self._is_ours(asset):
                return False
            if held := found.in_state:
                return held.retained if keep is None else keep
            return keep is None or not self._is_ours(asset) or found.stays(keep)

        for kind in FILE_SYSTEMS:
            self._start("everywhere", kind)
        if not self._held("range", self._range):
            self._start("find", "range", self._range, "")
        attached, unsure = [asset for asset, _ in stored_assets(lookups().state) if asset.kind in FILE_SYSTEMS], False
        for kind in FILE_SYSTEMS:
            try:
                attached += self._everywhere(kind)
            except GpuyardError as error:
                unsure = True
                report([Notice(f"Cannot tell whether a {kind} is on the network {name}. {error.cause}")])
        was_kept = not network or network.retained
        return (unsure and was_kept) or any(stays(each) for each in attached if each.network == name)

    def has_spare_range(self, keep_network: bool) -> bool:
        """Tells whether the network has a range and a peering that the stack must hold even with no Lustre volume.

        They would block its deletion. They go in an update only together with the last instance that uses them.
        """
        if held := self._held("range", self._range):
            with_lustre = any(asset.kind == "lustre" for asset, _ in stored_assets(lookups().state))
            return keep_network or held.retained or not with_lustre
        if self._cluster.spec.network or not (self._held("network", self._cluster.names.prefix) or self.network()):
            return False
        try:
            return bool((found := self.lustre_range()) and self._is_ours(found))
        except GpuyardError as error:
            report([Notice(f"Cannot tell whether the range {self._range} exists. {error.cause}")])
            return False

    def _renamed(self, plan: Plan, new: list[VolumePlan]) -> Iterator[Notice]:
        """Warns of a volume that starts empty while the stack has left storage of its kind that nothing names."""
        named = {(each.spec.kind, each.name) for each in (plan.volumes | plan.deleted_volumes).values()}
        named.add(("bucket", history_bucket(self._cluster.names.prefix)))
        for volume in new:
            kind = volume.spec.kind
            try:
                ours = [each.name for each in self._everywhere(kind) if self._is_ours(each)]
            except GpuyardError:  # only a hint is lost
                continue
            if left := [name for name in ours if (kind, name) not in named and not self._held(kind, name)]:
                yield Notice(
                    f"volumes.{volume.key} starts empty, and this stack has kept the {kind} {listing(left, 'and')}. "
                    f"If you only renamed its key, add `name: {left[0]}`. See gpuyard kept -s {self._stack}."
                )

    def _must_ask(self, volume: VolumePlan) -> bool:
        kind = volume.spec.kind
        return kind != "claim" and not volume.spec.existing and not _has_labels(self._held(kind, volume.name))

    def _held(self, kind: AssetKind, name: str) -> Resource | None:
        """Returns the state's entry. A bucket's name is unique among all projects."""
        for each in lookups().state.of_type(_TOKENS[kind]):
            in_project = kind == "bucket" or plain(each.inputs.get("project")) in ("", self._cluster.project)
            if each.physical_name == name and in_project and not each.external:
                return each
        return None

    def _is_ours(self, asset: Asset) -> bool:
        return asset.owner == self._cluster.names.owner

    def _find(self, kind: AssetKind, name: str, location: str = "") -> Asset | None:
        return self._answer(f"the {kind} {name}", "find", kind, name, location)  # type: ignore[no-any-return]

    def _everywhere(self, kind: AssetKind) -> list[Asset]:
        return self._answer(f"a kept {kind} in {self._cluster.project}", "everywhere", kind) or []

    def _answer(self, what: str, *question: str) -> Any:
        self._start(*question)
        try:
            return self._answers[question].result() if question in self._answers else None
        except GpuyardError as error:
            raise GpuyardError(f"Cannot look for {what}: {error.cause}", error.fix) from None

    def _start(self, *question: str) -> None:
        """Sends a question, which is a method of `GoogleProject` and its arguments, without waiting for the answer."""
        if question not in self._answers and (google := self._google):
            ask: Callable[..., object] = getattr(google, question[0])
            self._answers[question] = self._threads.submit(ask, *question[1:])

    @cached_property
    def _google(self) -> "GoogleProject | None":
        """The project, by the provider's login. None if there is no engine."""
        if not (rest := provider_login(self._parent)):
            if lookups().deploying:
                raise GpuyardError("Google's provider has no access token, so kept data cannot be looked for.", LOG_IN)
            return None
        from gpuyard.platforms.gke.client.project import GoogleProject  # the HTTP library takes time to load

        return GoogleProject(self._cluster.project, rest)


def _has_labels(held: Resource | None) -> bool:
    """Tells whether the state knows a resource's labels. After an import it does not."""
    return bool(held and held.inputs.get("labels"))
