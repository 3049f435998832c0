"""The sections of docs/reference.md, from the models. A new key, section or kind appears there by itself."""

import inspect
from typing import get_origin

from gpuyard.base.keys import as_yaml
from gpuyard.base.text import listing
from gpuyard.cli.scaffold.schema import SECRET, Generator, own_descriptions
from gpuyard.kinds import KINDS
from gpuyard.kinds.ray.keys import Ray
from gpuyard.stack.spec import workloads
from gpuyard.stack.spec.entries import model_in
from gpuyard.stack.spec.policies import Operator
from gpuyard.stack.spec.stack import NAMED, SINGLE
from gpuyard.stack.spec.templates import Submittable

_ORDER = ("cluster", "pools", "volumes", "workloads", "registries", "operators", "queues")
_SHARED = {
    workloads.Pod: "The pod keys",
    workloads.Program: "The command keys",
    workloads.Queued: "The queue keys",
    workloads.Run: "The job keys",
    Submittable: "The template keys",
    Ray: "The Ray keys",
    workloads.Service: "The address keys",
}


def reference_sections():
    sections = {key: (key, model) for key, model in SINGLE.items()}
    sections |= {key: (f"{key}.NAME", model) for key, model in NAMED.items()}
    for key in dict.fromkeys([*_ORDER, *sections]):
        title, model = sections[key]
        yield from _section(title, title, model)
        if key == "workloads":
            for shared, heading in _SHARED.items():
                yield from _section(heading, title, shared)
            for name, kind in KINDS.items():
                yield from _section(f"kind: {name}", title, kind.model)
    yield f"## secrets.NAME\n\n{SECRET}"


def _section(heading, path, model):
    """One model's own keys, then the models inside it."""
    bases = [title for each, title in _SHARED.items() if issubclass(model, each) and model not in _SHARED]
    links = [f"[the{title[3:]}](#{title.lower().replace(' ', '-')})" for title in bases]
    also = f" It also has {listing(links, 'and')}." if links else ""
    yield f"## {heading}\n\n{inspect.getdoc(model)}{also}\n"
    properties, inner = model.model_json_schema(schema_generator=Generator)["properties"], {}
    if own := own_descriptions(model):
        yield "| Key | Default | Meaning |\n|---|---|---|"
        for name in own:
            field = model.model_fields[name]
            yield _row(field, properties[field.alias])
            overrides = any(name in getattr(base, "model_fields", ()) for base in model.__bases__)
            if (nested := model_in(field.annotation)) and not overrides:
                named = ".NAME" if get_origin(field.annotation) is dict else ""
                inner[nested] = f"{path}.NAME" if nested is Operator else f"{path}.{field.alias}{named}"
        yield ""
    for nested, title in inner.items():
        yield from _section(title, title, nested)


def _row(field, described):
    default = described.get("default")
    shown = "required" if field.is_required() else "" if default in (None, "", [], {}) else f"`{as_yaml(default)}`"
    choices = " One of " + ", ".join(f"`{each}`" for each in described["enum"]) + "." if "enum" in described else ""
    return f"| `{field.alias}` | {shown} | {described['description']}{choices} |"
