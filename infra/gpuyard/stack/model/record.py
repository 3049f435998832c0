"""What a typed component leaves in the state, so that the live commands can rebuild its part of the plan."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from gpuyard.stack.model.state import Resource

OUTPUT = "gpuyardRecord"
"""The component's output that holds its record."""


@dataclass(frozen=True)
class ComponentRecord:
    cluster: str
    """The name of the cluster's component."""
    sections: dict[str, Any]
    """The component's arguments, as a stack file's sections. A placeholder stands for each Output and secret."""

    def to_text(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    @classmethod
    def of(cls, resource: Resource) -> "ComponentRecord | None":
        text = resource.outputs.get(OUTPUT)
        return cls(**json.loads(text)) if isinstance(text, str) else None
