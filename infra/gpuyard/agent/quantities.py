"""Reads Kubernetes' quantities, and adds up what a pod asks for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

_UNITS = {"n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1.0}
_UNITS |= {letter: 1000.0**power for power, letter in enumerate("kMGTPE", 1)}
_UNITS |= {f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTPE", 1)}


def quantity(text: object) -> float:
    """Returns the number that a quantity stands for. Anything else counts as nothing."""
    found = re.fullmatch(r"\+?((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)([A-Za-z]*)", str(text))
    return float(found[1]) * _UNITS.get(found[2], 0) if found else 0


def requested(spec: Mapping[str, Any], name: str) -> float:
    """Returns how much of a resource the scheduler sets aside for a pod. A limit stands in for a missing request."""

    def of(holder: Mapping[str, Any]) -> float:
        resources = holder.get("resources", {})
        return quantity(resources.get("requests", {}).get(name, resources.get("limits", {}).get(name)))

    sidecars = peak = 0.0
    for each in spec.get("initContainers", ()):  # each runs beside the sidecars that have started before it
        peak = max(peak, sidecars + of(each))
        sidecars += of(each) if each.get("restartPolicy") == "Always" else 0
    return max(peak, sidecars + sum(map(of, spec["containers"])), of(spec))
