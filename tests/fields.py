"""Writes the tables that `gpuyard.stack.model.fields` reads: `python -m tests.fields`.

Names and types are those of the installed SDKs. Whether an edit replaces a resource is asked of Google's provider.
"""

import collections.abc
import csv
import importlib
import inspect
import io
import re
import tempfile
import types
import typing
from pathlib import Path

from kubernetes import client
from pulumi import _types as sdk

from gpuyard.platforms.gke.catalog.tables import DATA
from gpuyard.sandbox.bridge.schema import UNKNOWN
from gpuyard.sandbox.bridge.terraform import State
from gpuyard.sandbox.google.cloud import Google
from gpuyard.stack.model import google_types
from gpuyard.stack.model.fields import POD_TEMPLATE
from tests.google.conftest import NoControlPlanes, provider_on
from tests.google.test_provider import START, config_of, create_all, google_resources
from tests.support import checked

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}
_PATCHED = (
    google_types.CLUSTER,
    google_types.NODE_POOL,
    google_types.BUCKET,
    google_types.FILESTORE,
    google_types.LUSTRE,
)
_QUANTITIES = ("limits", "requests", "overhead", "sizeLimit", "divisor")
_CHOICES = {
    # Kubernetes's client has these only in prose.
    "Container.imagePullPolicy": "Always IfNotPresent Never",
    "Container.terminationMessagePolicy": "File FallbackToLogsOnError",
    "ContainerPort.protocol": "TCP UDP SCTP",
    "NodeSelectorRequirement.operator": "In NotIn Exists DoesNotExist Gt Lt",
    "LabelSelectorRequirement.operator": "In NotIn Exists DoesNotExist",
    "PodSecurityContext.fsGroupChangePolicy": "OnRootMismatch Always",
    "PodSpec.dnsPolicy": "ClusterFirstWithHostNet ClusterFirst Default None",
    "PodSpec.restartPolicy": "Always OnFailure Never",
    "SeccompProfile.type": "Localhost RuntimeDefault Unconfined",
    "Toleration.effect": "NoSchedule PreferNoSchedule NoExecute",
    "TopologySpreadConstraint.whenUnsatisfiable": "DoNotSchedule ScheduleAnyway",
    "VolumeMount.mountPropagation": "None HostToContainer Bidirectional",
}


def pod_table():
    found, waiting = {}, ["V1PodTemplateSpec"]

    def holds(text, field):
        if inner := re.fullmatch(r"(?i:list)\[(.*)\]", text):
            return f"[{holds(inner[1], field)}]"
        if inner := re.fullmatch(r"(?i:dict)[\[(]str, (.*)[\])]", text):
            return f"{{{holds(inner[1], field)}}}"
        if text.startswith("V1"):
            waiting.append(text)
            return text.removeprefix("V1")
        scalars = {each.__name__: name for each, name in _SCALARS.items()}
        return "quantity" if field in _QUANTITIES else scalars.get(text, "any")

    while waiting:
        if (name := (model := getattr(client, waiting.pop())).__name__.removeprefix("V1")) not in found:
            required = {
                each.serialization_alias or key for key, each in model.model_fields.items() if each.is_required()
            }
            found[name] = [
                (field, holds(model.openapi_types[key], field), field in required, "", _CHOICES.get(f"{name}.{field}"))
                for key, field in model.attribute_map.items()
            ]
    return _as_csv(found)


def google_table(terraform):
    start = google_resources(checked(START).plan())
    states, found = create_all(terraform, start), {}
    for token in _PATCHED:
        urn = next(urn for urn, each in start.items() if each[0] == token)
        package, name = token[4:].partition("/")[0], token.rpartition(":")[2]
        kind, config = config_of(terraform, *start[urn])
        replacing = _replacing(terraform, kind, states[urn], config)
        model = getattr(importlib.import_module(f"pulumi_gcp.{package}"), f"{name}Args")
        _describe(package, model, terraform.resources[kind], "", replacing, found)
    return _as_csv(found)


def _describe(package, model, schema, prefix, replacing, found):
    """Adds the rows of one of the SDK's input types, and of those inside it. `schema` is the provider's, or None."""
    title, rows = f"{package}.{model.__name__.removesuffix('Args')}", []
    parameters = inspect.signature(model.__init__).parameters
    python_names = {name: key for key, name in sdk.input_type_py_to_pulumi_names(model).items()}
    for name, hint in sorted(sdk.input_type_types(model).items()):
        known = schema.by_pulumi_name.get(name) if schema else None
        path = prefix + (known.name if known else name)

        def holds(hint, known=known, path=path):
            hint = sdk.unwrap_type(hint)
            if typing.get_origin(hint) in (collections.abc.Sequence, list):
                return f"[{holds(typing.get_args(hint)[0])}]"
            if typing.get_origin(hint) in (collections.abc.Mapping, dict):
                return f"{{{holds(typing.get_args(hint)[1])}}}"
            if not sdk.is_input_type(hint) or isinstance(hint, types.UnionType):
                return _SCALARS.get(hint, "any")
            if path == "node_pool":  # `patch` refuses pools inside the cluster
                return "any"
            return _describe(package, hint, known and known.fields, f"{path}.", replacing, found)

        text = holds(hint)
        verdicts = (verdict for verdict, paths in replacing.items() if _is_among(path, paths, text[0] == "["))
        required = parameters[python_names[name]].default is inspect.Parameter.empty
        rows.append((name, text, required, next(verdicts, "updates" if known else ""), ""))
    found[title] = rows
    return title


def _is_among(path, paths, is_list):
    return any(f"{path}.".startswith(f"{each}.") or (is_list and each.startswith(f"{path}.")) for each in paths)


def _replacing(terraform, kind, made, config):
    """The paths for which the provider plans a replacement: when a field is first set, and when it is changed."""
    found = {"replaces": set(), "once": set()}

    for name, field in terraform.resources[kind].fields.items():
        if field.settable and name not in ("id", "node_pool"):
            for one, other in ((0, 1), (1, 0)):
                found["replaces"] |= terraform.plan(kind, made, config | {name: _sample(field, one)}).replaces
                prior = State(made.values | {name: _sample(field, one)}, made.private)
                found["once"] |= terraform.plan(kind, prior, config | {name: _sample(field, other)}).replaces
    return found


def _sample(field, which):
    if not field.settable:
        return None
    if field.name == "upgrade_settings":  # the provider refuses made-up ones, and none of them replaces
        return []
    if field.fields:
        inner = {name: _sample(each, which) for name, each in field.fields.fields.items()}
        return [inner | dict.fromkeys(field.fields.unused)]
    return _of_type(field.kind, which)


def _of_type(kind, which):
    if isinstance(kind, list):
        item = _of_type(kind[1], which)
        return {"key": item} if kind[0] == "map" else [item]
    return {"string": f"sample{which}", "number": 7 + which, "bool": bool(which)}.get(kind, UNKNOWN)


def _as_csv(found):
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(("type", "field", "holds", "required", "change", "choices"))
    for name, rows in sorted(found.items()):
        writer.writerows((name, field, holds, "yes" * required, *rest) for field, holds, required, *rest in rows)
    return text.getvalue()


if __name__ == "__main__":
    POD_TEMPLATE.table.write_text(pod_table())
    with tempfile.TemporaryDirectory() as scratch:
        (buckets := Path(scratch, "buckets")).mkdir()
        with provider_on(Google(NoControlPlanes(), buckets), Path(scratch)) as running:
            (DATA / "google-fields.csv").write_text(google_table(running))
