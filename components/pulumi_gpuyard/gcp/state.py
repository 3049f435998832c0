"""The stack's own state, as the program can read it."""

from functools import cache
from typing import Any

import pulumi

from gpuyard.google_types import KINDS, id_of
from pulumi_gpuyard.component import under_mocks


@cache
def held() -> list[tuple[str, dict[str, Any]]]:
    """The type and outputs of the Google resources that this stack held before this update."""
    if under_mocks():
        return []
    name = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
    # The second call crashes the CLI on a stack that was never deployed, and such a stack has no outputs.
    if not (pulumi.runtime.invoke("pulumi:pulumi:readStackOutputs", {"name": name}).value or {}).get("outputs"):
        return []
    answer = pulumi.runtime.invoke("pulumi:pulumi:readStackResourceOutputs", {"stackName": name}).value
    entries = [(entry["type"], entry["outputs"] or {}) for entry in ((answer or {}).get("outputs") or {}).values()]
    return [(token, {"id": id_of(token, outputs), **outputs}) for token, outputs in entries if token in KINDS]
