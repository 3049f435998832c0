"""Kubernetes' strategic merge, for a pod template."""

from typing import Any

from gpuyard.stack.resolve.pod_patch import MERGE_KEYS


def merge(base: Any, patch: Any, field: str = "") -> Any:
    """Applies a patch.

    Mappings merge and `null` removes a key. Lists with a merge key merge by it, and the rest are replaced.
    """
    if isinstance(patch, dict):
        merged = dict(base) if isinstance(base, dict) and patch.get("$patch") != "replace" else {}
        for key, value in patch.items():
            if value is None:
                merged.pop(key, None)
            elif key != "$patch":
                merged[key] = merge(merged.get(key), value, key)
        return merged
    key = MERGE_KEYS.get(field)
    if not (key and isinstance(patch, list) and all(isinstance(item, dict) for item in patch)):
        return patch
    replaced = {"$patch": "replace"} in patch
    items = {str(item.get(key)): item for item in (base if base and not replaced else [])}
    for item in patch:
        if item.get("$patch") == "delete":
            items.pop(str(item.get(key)), None)
        elif item != {"$patch": "replace"}:
            items[str(item.get(key))] = merge(items.get(str(item.get(key))), item)
    return list(items.values())


def pruned(value: Any) -> Any:
    """Returns a value without the None values and empty lists that stand for "not set"."""
    if isinstance(value, dict):
        return {key: pruned(item) for key, item in value.items() if item is not None and item != []}
    return [pruned(item) for item in value] if isinstance(value, list) else value
