"""The JSON Schema and the reference page, both made from the models and the docstrings under their fields."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from gpuyard.findings import as_yaml
from gpuyard.spec import cluster, policies, pools, volumes, workloads
from gpuyard.spec.base import DNS_LABEL, Model
from gpuyard.spec.stack import NAMED, SINGLE

_SECRET = "A Pulumi `secure:` value. Set one with `pulumi config set --secret --path gpuyard:secrets.NAME`."
_PAGE: dict[str, type[Model]] = {
    "cluster": cluster.Cluster,
    "cluster.network": cluster.Network,
    "cluster.systemPool": cluster.SystemPool,
    "cluster.cpuPool": cluster.CpuPool,
    "pools.NAME": pools.Pool,
    "pools.NAME.reservation": pools.Reservation,
    "pools.NAME.sharing": pools.Sharing,
    "pools.NAME.taints": pools.Taint,
    "pools.NAME.tolerations": pools.Toleration,
    "volumes.NAME": volumes.Volume,
    "workloads.NAME": workloads.Workload,
    "The pod keys": workloads.Pod,
    "workloads.NAME.volumes": volumes.Mount,
    "Jobs": workloads.Run,
    "job": workloads.Job,
    "torch-job": workloads.TorchJob,
    "Ray": workloads.Ray,
    "ray-job": workloads.RayJob,
    "head": workloads.RayHead,
    "workerGroups.NAME": workloads.RayGroup,
    "faultTolerance": workloads.FaultTolerance,
    "Services": workloads.Service,
    "workspace": workloads.Workspace,
    "mlflow": workloads.Mlflow,
    "registries.NAME": policies.Registry,
    "operators": policies.Operators,
    "operators.NAME": policies.Operator,
    "queues.NAME": policies.Queue,
    "budget": policies.Budget,
    "teardown": policies.Teardown,
    "checks": policies.Checks,
}


def own_descriptions(model: type) -> dict[str, str]:
    """Read here rather than by pydantic, which would parse the source at every start of `check`."""
    definition = ast.parse(inspect.getsource(model)).body[0]
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(text.value).split())
        for field, text in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


class _Generator(GenerateJsonSchema):
    """Adds the descriptions, and the shorthands that the models accept."""

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        result, model = super().model_schema(schema), schema["cls"]
        for base in (each for each in reversed(model.__mro__) if issubclass(each, Model)):
            for name, text in own_descriptions(base).items():
                result["properties"][model.model_fields[name].alias]["description"] = text
        if kind := next((name for name, each in workloads.KINDS.items() if each is model), None):
            result["properties"]["kind"]["const"] = kind
        shorthand = {volumes.Mount: "string", pools.Reservation: "string", workloads.FaultTolerance: "boolean"}
        return result | ({"type": ["object", shorthand[model]]} if model in shorthand else {})

    def list_schema(self, schema: Any) -> JsonSchemaValue:
        result = super().list_schema(schema)
        return {"anyOf": [result, result["items"]]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    models = [
        *SINGLE.values(),
        *(each for each in NAMED.values() if each is not workloads.Workload),
        *workloads.KINDS.values(),
    ]
    refs, schema = models_json_schema([(model, "validation") for model in models], schema_generator=_Generator)
    ref = {model: reference for (model, _), reference in refs.items()}
    ref[workloads.Workload] = {"anyOf": [ref[kind] for kind in workloads.KINDS.values()]}
    names = {"type": ["object", "null"], "propertyNames": {"pattern": f"^{DNS_LABEL}$"}}
    sections = {key: {"anyOf": [ref[model], {"type": "null"}]} for key, model in SINGLE.items()}
    sections |= {key: names | {"additionalProperties": ref[model]} for key, model in NAMED.items()}
    secret = {"type": "object", "required": ["secure"], "description": _SECRET}
    config = {
        "type": "object",
        "properties": {f"gpuyard:{key}": value for key, value in sections.items()}
        | {"gpuyard:secrets": {"additionalProperties": secret}, "gcp:project": {"type": "string"}},
        "patternProperties": {"^(?!gpuyard:)": True},
        "additionalProperties": False,
    }
    head = {"$schema": _Generator.schema_dialect, "title": "A gpuyard stack file", "type": "object"}
    return head | {"properties": {"config": config}, **schema}


def reference_sections() -> Iterator[str]:
    for title, model in _PAGE.items():
        yield f"## {title}\n\n{inspect.getdoc(model)}\n\n| Key | Default | Meaning |\n|---|---|---|"
        properties = model.model_json_schema(schema_generator=_Generator)["properties"]
        for name, text in own_descriptions(model).items():
            field = model.model_fields[name]
            described = properties[field.alias]
            default = described.get("default")
            shown = (
                "required" if field.is_required() else "" if default in (None, "", [], {}) else f"`{as_yaml(default)}`"
            )
            choices = (
                " One of " + ", ".join(f"`{each}`" for each in described["enum"]) + "." if "enum" in described else ""
            )
            yield f"| `{field.alias}` | {shown} | {text}{choices} |"
        yield ""
    yield f"## secrets.NAME\n\n{_SECRET}"
