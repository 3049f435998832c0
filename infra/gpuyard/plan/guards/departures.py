"""Keeps an update from deleting data that it was not told to delete."""

from collections.abc import Iterable, Iterator

from gpuyard.base.text import listing
from gpuyard.plan.guards.storage_edits import deleted_by, is_storage_of
from gpuyard.stack.model.assets import Asset, plain, stored_assets
from gpuyard.stack.model.names import history_bucket
from gpuyard.stack.model.notices import Notice, refusal
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.model.retention import history_of, stored_data
from gpuyard.stack.model.state import Properties, StackState
from gpuyard.stack.resolve.charts import charts_of

_NAMESPACE = "kubernetes:core/v1:Namespace"
_HOLDERS = ("gpuyard:index:KubeTarget", "gpuyard:team:")
_CHART, _RELEASE = "gpuyard:index:Chart", "kubernetes:helm.sh/v3:Release"
_OF_OPERATORS = ("kuberay-system", "kueue-system")


def departure_notices(plan: Draft, state: StackState) -> Iterator[Notice]:
    """Reports the storage that the stack holds and its file no longer names."""
    repositories = {each.name for each in plan.registries.values() if each.spec.kind == "artifact-registry"}
    for asset, kept in stored_assets(state):
        if deleted_by(plan, asset):
            yield from lock_notices(asset, state)
        elif asset.name == history_bucket(plan.cluster.names.prefix):
            if not history_of(plan):
                stays = f"The bucket {asset.name} stays, with the ledger and the logs of the teams' runs"
                yield Notice(f"{stays} (see gpuyard kept -s {plan.config.address}). Only a stack with teams reads it.")
        elif not (asset.name in repositories if asset.kind == "repository" else _has_volume(plan, asset)):
            yield departure(asset, kept, plan.config.address)


def departure(asset: Asset, kept: bool, stack: str, typed: bool = False) -> Notice:
    """Says that kept storage stays, and refuses to let any other go."""
    name, delete, keep = f"`name: {asset.name}`", "`delete: true`", "`onDestroy: keep`"
    if typed:
        name, delete, keep = f'name="{asset.name}"', "delete=True", 'on_destroy="keep"'
    gone = f"The {asset.kind} {asset.name} is no longer in the {'program' if typed else 'stack file'}"
    renamed = f"If you only renamed its key, add {name}."
    if kept:
        return Notice(f"{gone}: it stays, with its data, and goes on billing (see gpuyard kept -s {stack}). {renamed}")
    how = f"To delete it, put its volume back with {delete}."
    if asset.kind == "repository":
        how = f"gpuyard kept -s {stack} --delete {asset.name} then deletes it."
    return refusal(
        f"{gone}, and this update would delete it and its data. {renamed} "
        f"To leave it behind, first run pulumi up with {keep} on it. {how}"
    )


def lock_notices(asset: Asset, state: StackState) -> Iterator[Notice]:
    """Refuses to have Pulumi delete a bucket that it cannot empty."""
    for stored in filter(None, map(stored_data, state.resources)):
        if stored.locked and (stored.storage.kind, stored.storage.name) == (asset.kind, asset.name):
            yield refusal(
                f"Pulumi could not empty {asset}: it was kept from an earlier destroy, "
                "and no update has finished since the stack reused it. Run pulumi up once without `delete`."
            )


def leaving_namespaces(plan: Draft, state: StackState) -> list[str]:
    """Returns the namespaces that an update deletes, and with them every claim that they hold."""
    wanted = {plan.cluster.namespace, *(each.namespace for each in plan.teams.values()), *_OF_OPERATORS}
    own = (each for each in state.of_type(_NAMESPACE) if each.is_ours and each.types[-2].startswith(_HOLDERS))
    return sorted({each.physical_name for each in own if not each.retained} - wanted)


def namespace_notices(plan: Draft, namespace: str, claims: Iterable[Asset], state: StackState) -> Iterator[Notice]:
    """Refuses to delete a namespace that holds these claims. Those of volumes have guards of their own."""
    unkept = {asset.id for asset, kept in stored_assets(state) if not kept}
    at_risk = [
        each
        for each in claims
        if each.id not in unkept
        and not (each.owner == plan.cluster.names.owner and (_has_volume(plan, each) or deleted_by(plan, each)))
    ]
    if at_risk:
        down = f" gpuyard down -s {plan.config.address}, then pulumi up, leaves a kept volume's disk behind."
        yield refusal(
            f"This update would delete the namespace {namespace}, and with it {listing(at_risk, 'and')} and the data "
            "there. Put cluster.namespace or the team back as it was, or delete the claim first: a volume's with "
            f"`delete: true`, and any other with kubectl delete pvc -n {namespace} NAME.{down * plan.cluster.owned}"
        )


def leaving_charts(plan: Draft, state: StackState) -> list[tuple[str, str]]:
    """Returns the namespace and the name of each Helm release that an update uninstalls."""
    releases = (each.inputs for each in state.resources if each.types[-2:] == [_CHART, _RELEASE])
    deployed = {(plain(each.get("namespace")), plain(each.get("name"))) for each in releases}
    return sorted(deployed - {(each.namespace, each.release) for each in charts_of(plan)})


def chart_notices(namespace: str, release: str, claims: Iterable[Properties]) -> Iterator[Notice]:
    """Refuses to uninstall a chart that made one of these claims, which Helm would delete."""
    annotated = ((each, each["metadata"].get("annotations", {})) for each in claims)
    if at_risk := [
        Asset.from_claim(each)
        for each, notes in annotated
        if notes.get("meta.helm.sh/release-name") == release and notes.get("helm.sh/resource-policy") != "keep"
    ]:
        yield refusal(
            f"This update would uninstall the chart {release}, and with it {listing(at_risk, 'and')} and the data "
            "there. Put the chart and its namespace back as they were, or delete the claim first: "
            f"kubectl delete pvc -n {namespace} --wait=false {' '.join(each.name for each in at_risk)}"
        )


def held_namespace_notices(plan: Draft, state: StackState) -> Iterator[Notice]:
    """Does the same for the claims that the state has."""
    for namespace in leaving_namespaces(plan, state):
        claims = [asset for asset, _ in stored_assets(state) if asset.traits.in_cluster and asset.location == namespace]
        yield from namespace_notices(plan, namespace, claims, state)


def _has_volume(plan: Draft, asset: Asset) -> bool:
    """Tells whether a volume stands for this storage, or would if it were not for a change of namespace."""
    return any(
        is_storage_of(each, plan.cluster, asset)
        and (asset.name == each.name or asset.location != each.namespace_in(plan.cluster))
        for each in plan.volumes.values()
    )
