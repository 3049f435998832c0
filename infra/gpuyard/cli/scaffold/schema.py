"""The JSON Schema of a stack file, made from the models and the docstrings under their fields."""

import inspect
import sys
from functools import cache
from pathlib import Path
from typing import Any

import griffe
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from gpuyard.kinds import KINDS
from gpuyard.kinds.ray.keys import FaultTolerance
from gpuyard.stack.spec import pools, volumes, workloads
from gpuyard.stack.spec.base import DNS_LABEL, Model
from gpuyard.stack.spec.stack import NAMED, SINGLE

SECRET = "A Pulumi `secure:` value. Set one with `pulumi config set --secret --path gpuyard:secrets.NAME`."


def own_descriptions(model: type[Model]) -> dict[str, str]:
    """Returns the docstring under each field that a model itself declares.

    Pydantic can read these too, but it would do so at the start of every command.
    """
    found = _documented(model.__module__).classes.get(model.__name__)
    fields = {name: each for name, each in found.members.items() if name in model.model_fields} if found else {}
    return {name: " ".join(each.docstring.value.split()) for name, each in fields.items() if each.docstring}


@cache
def _documented(name: str) -> griffe.Module:
    module = sys.modules[name]
    return griffe.visit(name, Path(inspect.getfile(module)), inspect.getsource(module))


class Generator(GenerateJsonSchema):
    """Adds the descriptions, and the shorthands that the models accept."""

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        result, model = super().model_schema(schema), schema["cls"]
        for base in (each for each in reversed(model.__mro__) if issubclass(each, Model)):
            for name, text in own_descriptions(base).items():
                result["properties"][model.model_fields[name].alias]["description"] = text
        if kind := next((name for name, each in KINDS.items() if each.model is model), None):
            result["properties"]["kind"]["const"] = kind
            result["required"].remove("kind")
            result["anyOf"] = [{"required": ["kind"]}, {"required": ["extends"]}]
        shorthand = {volumes.Mount: "string", pools.Reservation: "string", FaultTolerance: "boolean"}
        shorthand |= {workloads.PoolEntry: "string"}
        return result | ({"type": ["object", shorthand[model]]} if model in shorthand else {})

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "integer", "boolean"]}

    def list_schema(self, schema: Any) -> JsonSchemaValue:
        result = super().list_schema(schema)
        is_pools = "PoolEntry" in result["items"].get("$ref", "")  # there one name is a form of its own
        return (
            result | {"minItems": 1, "maxItems": workloads.MOST_ENTRIES}
            if is_pools
            else {"anyOf": [result, result["items"]]}
        )

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    named = [each for each in NAMED.values() if each is not workloads.Workload]
    kinds = [kind.model for kind in KINDS.values()]
    models = [*SINGLE.values(), *named, *kinds]
    refs, schema = models_json_schema([(model, "validation") for model in models], schema_generator=Generator)
    ref = {model: reference for (model, _), reference in refs.items()}
    ref[workloads.Workload] = {"anyOf": [ref[kind] for kind in kinds]}
    names = {"type": ["object", "null"], "propertyNames": {"pattern": f"^{DNS_LABEL}$"}}
    sections = {key: {"anyOf": [ref[model], {"type": "null"}]} for key, model in SINGLE.items()}
    sections |= {key: names | {"additionalProperties": ref[model]} for key, model in NAMED.items()}
    secret = {"type": "object", "required": ["secure"], "description": SECRET}
    config = {
        "type": "object",
        "properties": {f"gpuyard:{key}": value for key, value in sections.items()}
        | {"gpuyard:secrets": {"additionalProperties": secret}, "gcp:project": {"type": "string"}},
        "patternProperties": {"^(?!gpuyard:)": True},
        "additionalProperties": False,
    }
    head = {"$schema": Generator.schema_dialect, "title": "A gpuyard stack file", "type": "object"}
    return head | {"properties": {"config": config}, **schema}
