"""A `patch` of the cluster, a pool or a volume: fields of the Google resource, merged over gpuyard's."""

from collections.abc import Iterator, Mapping
from typing import Any

from gpuyard.platforms.gke.catalog.tables import DATA
from gpuyard.stack.model.fields import Field
from gpuyard.stack.resolve.fields import read

Patch = dict[str, Any]
_FIELDS = DATA / "google-fields.csv"
RESOURCES = {
    "cluster": Field(_FIELDS, "container.Cluster"),
    "pool": Field(_FIELDS, "container.NodePool"),
    "bucket": Field(_FIELDS, "storage.Bucket"),
    "filestore": Field(_FIELDS, "filestore.Instance"),
    "lustre": Field(_FIELDS, "lustre.Instance"),
}


def patch_of(kind: str, written: Patch) -> Patch:
    """Returns a patch under the SDK's camelCase names and types. A claim has no Google resource, and so no patch."""
    return read(written, RESOURCES[kind]).value if kind in RESOURCES else {}


def value_at(properties: Mapping[str, Any], path: str) -> Any:
    """Returns the value at a dotted path, or None."""
    value: Any = properties
    for key in path.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def fixed_changes(kind: str, patch: Patch, *known: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Yields the path, old value and new value wherever a patch asks for what only a new resource can have.

    `known` are the resource's inputs and outputs. Google may report a value in another form than it was given, so
    either of them can vouch for it.
    """
    for path, field, new in RESOURCES[kind].leaves(patch):
        olds = [value_at(each, path) for each in known]
        old = next(filter(None, olds), None)
        same = new in olds or not (old or new)
        if not same and (field.change == "replaces" or (field.change == "once" and old)):
            yield path, old, new
