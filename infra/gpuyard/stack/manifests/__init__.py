"""Kubernetes objects as plain data, made from a plan by pure functions. The components only register them."""

from typing import Any

Manifest = dict[str, Any]


def manifest(api_version: str, kind: str, name: str, metadata: Manifest | None = None, **body: Any) -> Manifest:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **body}
