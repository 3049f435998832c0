"""Merges a `patch` over the arguments that gpuyard gives a Google resource."""

import inspect
from typing import Any

from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import fold
from gpuyard.platforms.gke.patch import RESOURCES, Patch, patch_of
from gpuyard.stack.model.fields import Field
from gpuyard.stack.model.plan import VolumePlan

_ITS_ADDRESS = ("name", "instanceId", "project", "zone")


def patched(kind: str, written: Patch, model: type, **arguments: Any) -> dict[str, Any]:
    """Returns keyword arguments for a resource whose Args class is `model`."""
    if not written:
        return arguments
    known = {fold(name): name for name in inspect.signature(model).parameters}
    merged = _merged(arguments, patch_of(kind, written), RESOURCES[kind])
    if unknown := [name for name in merged if fold(name) not in known]:
        raise GpuyardError(f"The installed pulumi-gcp has no field {unknown[0]} for a {kind}. Correct the patch.")
    return {known[fold(name)]: value for name, value in merged.items()}


def fixed_fields(volume: VolumePlan) -> list[str]:
    """Returns every field whose change would replace a volume's storage. An update ignores them, patched or not."""
    schema = RESOURCES[volume.spec.kind]
    fixed = [name for name, field in schema.fields.items() if _is_fixed(field) and name not in _ITS_ADDRESS]
    share = schema.fields.get("fileShares")
    return fixed + [f"fileShares.{name}" for name, field in (share.fields if share else {}).items() if _is_fixed(field)]


def patched_inputs(volume: VolumePlan) -> list[str]:
    """Returns the inputs that a volume's patch sets."""
    return list(patch_of(volume.spec.kind, volume.spec.patch))


def _is_fixed(field: Field) -> bool:
    return field.change == "replaces" or (bool(field.fields) and all(map(_is_fixed, field.fields.values())))


def _merged(base: Any, patch: Any, schema: Field | None) -> Any:
    """Mappings merge, None removes a key, and anything else is replaced."""
    if not isinstance(patch, dict):
        return patch
    is_args = type(base).__module__.startswith("pulumi_gcp.")
    result = dict(vars(base) if is_args else base if isinstance(base, dict) else {})
    fields = schema.fields if schema else {}
    for name, value in patch.items():
        own = next((key for key in result if fold(key) == fold(name)), name) if fields else name
        result[own] = _merged(result.get(own), value, fields.get(name))
    return {key: value for key, value in result.items() if value is not None}
