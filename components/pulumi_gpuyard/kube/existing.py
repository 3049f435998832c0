"""Looks at what an existing cluster already holds, so that the stack neither adopts nor deletes what is not its own."""

from collections.abc import Iterable, Iterator
from typing import Any

from gpuyard.base.errors import GpuyardError
from gpuyard.plan import Plan
from gpuyard.plan.guards.storage_edits import edit_notices, elsewhere, is_claim_of, taken_back_unchanged
from gpuyard.stack.model import retention
from gpuyard.stack.model.assets import Asset, stored_assets
from gpuyard.stack.model.names import OWNER_LABEL, STATIC_CLASS
from gpuyard.stack.model.notices import Notice
from gpuyard.stack.model.plan import VolumePlan
from gpuyard.stack.model.state import Resource
from gpuyard.stack.resolve.operators import SELECTORS
from pulumi_gpuyard.base.kept import ExistingResource
from pulumi_gpuyard.base.lookups import lookups
from pulumi_gpuyard.kube.own_cluster import own_kube

_CLAIMS = "persistentvolumeclaims"


class ExistingCluster:
    """Questions to the plan's existing cluster.

    One that the stack creates is asked only about claims that the state lacks, such as a kept one that left the file.
    """

    def __init__(self, plan: Plan) -> None:
        self._cluster, self._stack = plan.cluster, plan.config.address
        self._kube = lookups().existing_cluster(plan)

    def is_foreign(self, plural: str, name: str, namespace: str | None = None) -> bool:
        """Tells whether the object exists without being this stack's. What the user may not read counts as foreign."""
        found = self._ask(plural, name, namespace)
        return found is not None and not self._is_ours(found)

    def find_own(self, token: str, plural: str, name: str, namespace: str | None = None) -> ExistingResource | None:
        """Returns an object that this stack made and that is still there, such as one that a destroy kept."""
        found = self._ask(plural, name, namespace)
        if not found or not self._is_ours(found):
            return None
        return ExistingResource.labelled(token, f"{namespace}/{name}" if namespace else name, _labels(found))

    def is_missing(self, plural: str, name: str, namespace: str | None = None) -> bool:
        return self._kube is not None and self._ask(plural, name, namespace) is None

    def is_claim_to_delete(self, name: str) -> bool:
        """Tells whether the stack made this claim with `onDestroy: delete`."""
        claim = self._ask(_CLAIMS, name, self._cluster.namespace) or {}
        return self._is_ours(claim) and retention.is_labelled_for_deletion(_labels(claim))

    def annotations_of_claim(self, name: str) -> dict[str, str]:
        claim = self._ask(_CLAIMS, name, self._cluster.namespace) or {}
        return dict(claim.get("metadata", {}).get("annotations", {}))

    def holds_kept_claim(self) -> bool:
        """Tells whether the namespace has a claim that must survive, even one that the stack file does not name."""
        claims = self._ask(_CLAIMS, None, self._cluster.namespace, labelSelector=retention.KEPT_SELECTOR)
        return bool(claims and claims.get("items"))

    def claims(self, namespace: str | None = None) -> list[dict[str, Any]]:
        """Returns the claims that hold data: those of one namespace, or else the stack's own in all that it may see."""
        if namespace:
            listed = self._ask(_CLAIMS, None, namespace)
        else:
            ours = {"labelSelector": f"{OWNER_LABEL}={self._cluster.names.owner}"}
            listed = self._ask(_CLAIMS, None, None, **ours) or self._ask(_CLAIMS, None, self._cluster.namespace, **ours)
        return [
            each
            for each in (listed or {}).get("items", [])
            if each["spec"].get("storageClassName") != STATIC_CLASS
            and not each["metadata"].keys() & {"deletionTimestamp", "ownerReferences"}
        ]

    def claim_notices(self, volumes: Iterable[VolumePlan]) -> Iterator[Notice]:
        """Compares volumes with the claims that a destroy kept, in any namespace that the user may look into."""
        cluster, held = self._cluster, {asset.id for asset, _ in stored_assets(lookups().state)}
        own = [each for each in volumes if each.traits.in_cluster and not each.spec.existing]
        own = [each for each in own if each.namespace_in(cluster) == cluster.namespace]
        if not (new := [each for each in own if f"{cluster.namespace}/{each.name}" not in held]):
            return
        kept = [each for each in map(Asset.from_claim, self.claims()) if each.id not in held]
        for volume in new:
            matches = [each for each in kept if is_claim_of(volume, cluster, each)]
            if not (here := next((each for each in matches if each.location == cluster.namespace), None)):
                yield from (elsewhere(volume, each, self._stack, own_cluster=cluster.owned) for each in matches)
                continue
            yield from edit_notices(volume, here)
            if here.size != volume.size and not lookups().imports_with_edits:
                yield taken_back_unchanged(here.id)

    def refuse_second_operator(self, key: str) -> None:
        for deployment in (self._ask("deployments", None, labelSelector=SELECTORS[key]) or {}).get("items", []):
            namespace = deployment["metadata"]["namespace"]
            if self.is_foreign("namespaces", namespace):
                raise GpuyardError(
                    f"This cluster already runs {key}, in the namespace {namespace}, and two would fight. "
                    f"Set operators.{key}.install: existing, and operators.{key}.version to its version."
                )

    def _is_ours(self, found: dict[str, Any]) -> bool:
        return _labels(found).get(OWNER_LABEL) == self._cluster.names.owner

    def _ask(self, plural: str, name: str | None, namespace: str | None = None, **query: str) -> dict[str, Any] | None:
        """Returns an object: None if there is none, and an empty one if the user may not read it."""
        kube = self._kube
        if self._cluster.owned and plural == _CLAIMS:
            if held := held_claim(namespace, name):
                return {**held.inputs, **held.outputs}
            kube = own_kube(self._cluster)
        if kube is None:
            return None
        from gpuyard.clients.kube import KubeError  # already loaded, if there is a cluster to ask

        try:
            return kube.get(plural, name, namespace, **query)
        except KubeError as error:
            if error.status == 403:
                return {}
            raise


def held_claim(namespace: str | None, name: str | None) -> Resource | None:
    claims = lookups().state.of_type(retention.CLAIM)
    place = (namespace, name)
    return next((each for each in claims if (each.metadata.get("namespace"), each.physical_name) == place), None)


def _labels(found: dict[str, Any]) -> dict[str, str]:
    return dict(found.get("metadata", {}).get("labels", {}))
