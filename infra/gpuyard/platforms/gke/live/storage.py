"""Finds, measures and prices what stacks have left in a Google project."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.base.units import GIB
from gpuyard.clients.kube import Kube
from gpuyard.platforms.gke.catalog import prices
from gpuyard.platforms.gke.client.clusters import read_cluster
from gpuyard.platforms.gke.client.login import GoogleLogin
from gpuyard.platforms.gke.client.project import GoogleProject
from gpuyard.platforms.gke.client.rest import GoogleError, GoogleRest
from gpuyard.stack.model.assets import FILE_SYSTEMS, Asset, AssetKind
from gpuyard.stack.model.cluster_facts import ClusterAddress
from gpuyard.stack.model.google_sign_in import sign_in_of
from gpuyard.stack.model.google_types import NETWORK
from gpuyard.stack.model.hardware import region_of
from gpuyard.stack.model.money import Money
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.model.state import StackState
from gpuyard.stack.spec.config import StackConfig

_KINDS: tuple[AssetKind, ...] = ("bucket", *FILE_SYSTEMS, "repository", "network", "claim")


class ProjectStorage:
    """All that a project holds. `failed` has the kinds that could not be listed.

    Without `needs_disks`, a user who may not list disks is taken to have kept none: no update of theirs could have.
    """

    def __init__(self, config: StackConfig, project: str, needs_disks: bool) -> None:
        self._google = GoogleProject(project, GoogleRest(GoogleLogin(sign_in_of(config)), project))
        self.assets: list[Asset] = []
        self.failed: dict[str, GpuyardError] = {}
        self.delete = self._google.delete
        with ThreadPoolExecutor(len(_KINDS)) as threads:
            lists = {kind: threads.submit(self._google.everywhere, kind) for kind in _KINDS}
        for kind, answer in lists.items():
            try:
                self.assets += answer.result()
            except GpuyardError as error:
                self.failed[kind] = error
        if len(self.failed) == len(lists):
            raise self.failed["bucket"]
        if not needs_disks and isinstance(refusal := self.failed.get("claim"), GoogleError) and refusal.status == 403:
            del self.failed["claim"]

    def measured(self, assets: list[Asset]) -> list[tuple[Asset, bool]]:
        """Returns each asset with its size, and whether that counts all of it."""
        with ThreadPoolExecutor(len(_KINDS)) as threads:
            return list(threads.map(self._measured, assets))

    def _measured(self, asset: Asset) -> tuple[Asset, bool]:
        if asset.kind == "bucket":
            with contextlib.suppress(GpuyardError):  # the user may not list its objects
                size, whole = self._google.measure(asset.name)
                return replace(asset, size=size), whole
        return asset, True

    def why_it_stays(self, asset: Asset) -> str | None:
        """Says why a network may not be deleted yet."""
        if asset.kind != "network":
            return None
        if attached := [each for each in self.assets if each.network == asset.name]:
            return f"{asset} still has {listing(attached, 'and')}. Delete that first."
        unsure = self.failed.keys() & FILE_SYSTEMS
        return f"a {min(unsure)} may still be on {asset}. {' '.join(self.problems)}" if unsure else None

    @property
    def problems(self) -> list[str]:
        return [f"Cannot look for a kept {kind}: {error}" for kind, error in self.failed.items()]


def networks_in(state: StackState) -> list[Asset]:
    return [Asset("network", each.physical_name) for each in state.of_type(NETWORK)]


def per_month(asset: Asset, counted_whole: bool) -> Money:
    if asset.kind == "network":
        return Money()
    item = asset.tier if asset.disk else "-".join(filter(None, (asset.kind, asset.tier)))
    rate = prices.gib_per_month(item, region_of(asset.location))
    if rate is None or asset.size is None:
        return Money.of(None, str(asset))
    return Money(rate * asset.size / GIB, frozenset() if counted_whole else frozenset({str(asset)}))


def borrowed_cluster(plan: Draft) -> Kube | None:
    """Connects to the cluster that a stack names with `existing`, unless it has gone."""
    facts = read_cluster(GoogleRest(GoogleLogin(sign_in_of(plan.config))), ClusterAddress.of(plan.cluster))
    return Kube(json.loads(facts.kubeconfig)) if facts.body else None
