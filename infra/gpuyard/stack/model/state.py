"""A Pulumi stack's state, and the steps of a preview, as typed data."""

import datetime
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Properties = Mapping[str, Any]
Operation = Literal["create", "update", "replace", "delete", "import"]
ROOT_TYPE = "pulumi:pulumi:Stack"
DESTROY_GUARD = "pulumi-python:dynamic/gpuyard:DestroyGuard"


@dataclass(frozen=True)
class Resource:
    """One entry of a state."""

    urn: str
    id: str | None = None
    inputs: Properties = field(default_factory=dict)
    outputs: Properties = field(default_factory=dict)
    retained: bool = False
    """Deleting it only makes Pulumi forget it."""
    created: datetime.datetime | None = None
    provider: str | None = None
    """The URN of its provider."""
    dependencies: tuple[str, ...] = ()
    parent: str | None = None
    external: bool = False
    """The program only reads it, so Pulumi never deletes it."""

    @classmethod
    def from_export(cls, entry: Properties) -> "Resource":
        return cls(
            entry["urn"],
            entry.get("id"),
            entry.get("inputs") or {},
            entry.get("outputs") or {},
            entry.get("retainOnDelete", False),
            datetime.datetime.fromisoformat(entry["created"]) if entry.get("created") else None,
            entry.get("provider", "").rpartition("::")[0] or None,
            tuple(entry.get("dependencies") or ()),
            entry.get("parent"),
            entry.get("external", False),
        )

    @property
    def types(self) -> list[str]:
        """The types of the components above it, then its own."""
        return self.urn.split("::")[2].split("$")

    @property
    def token(self) -> str:
        """Its own type."""
        return self.types[-1]

    @property
    def name(self) -> str:
        """Its name in the Pulumi program."""
        return self.urn.split("::", 3)[3]

    @property
    def is_real(self) -> bool:
        """Whether it exists somewhere, unlike a component, a provider, a guard or the stack itself."""
        return not self.token.startswith(("gpuyard:", "pulumi:", DESTROY_GUARD))

    @property
    def is_ours(self) -> bool:
        """Whether one of gpuyard's components made it."""
        return any(each.startswith("gpuyard:") for each in self.types)

    @property
    def is_built_in(self) -> bool:
        """Whether one of the components for a single job made it, rather than a program that gave it such a parent."""
        return len(self.types) > 1 and self.types[-2].startswith("gpuyard:index:") and "GpuStack" not in self.types[-2]

    @property
    def metadata(self) -> Properties:
        """The mapping that holds its name and labels: a Kubernetes object's `metadata`, or else its properties."""
        properties = {**self.outputs, **self.inputs}
        return (properties.get("metadata") or {}) if self.token.startswith("kubernetes:") else properties

    @property
    def physical_name(self) -> str:
        """Its name at Google or in Kubernetes, without any path."""
        names = (self.metadata.get(key) for key in ("instanceId", "repositoryId", "name"))
        return str(next(filter(None, names), self.id or self.name)).rpartition("/")[2]

    @property
    def labels(self) -> Mapping[str, str]:
        return self.metadata.get("labels") or self.metadata.get("effectiveLabels") or {}


@dataclass(frozen=True)
class PendingOperation:
    """A step that an update began and never recorded the end of."""

    resource: Resource
    creating: bool


@dataclass(frozen=True)
class StackState:
    resources: tuple[Resource, ...] = ()
    pending: tuple[PendingOperation, ...] = ()

    @classmethod
    def from_export(cls, deployment: Properties) -> "StackState":
        """Reads the `deployment` of `pulumi stack export`."""
        pending = (
            PendingOperation(Resource.from_export(each["resource"]), each["type"] == "creating")
            for each in deployment.get("pending_operations") or ()
        )
        return cls(tuple(map(Resource.from_export, deployment.get("resources") or ())), tuple(pending))

    @property
    def is_up(self) -> bool:
        return any(each.is_real for each in self.resources)

    def of_type(self, token: str) -> list[Resource]:
        return [each for each in self.resources if each.token == token]

    def held(self) -> "StackState":
        """Returns all that the stack may own: its resources, and those that a killed update had begun to create."""
        known = {each.urn for each in self.resources}
        begun = (each.resource for each in self.pending if each.creating and each.resource.urn not in known)
        return StackState((*(each for each in self.resources if not each.external), *begun))

    def under(self, token: str, name: str) -> "StackState":
        """Returns the descendants of a component. A state lists each resource after its parent."""
        above, found = {each.urn for each in self.of_type(token) if each.name == name}, []
        for resource in self.resources:
            if resource.parent in above:
                above.add(resource.urn)
                found.append(resource)
        return StackState(tuple(found))


@dataclass(frozen=True)
class Step:
    """One change in a preview. For a creation, `old` has only the URN; so has `new` for a deletion."""

    op: Operation
    old: Resource
    new: Resource

    @property
    def token(self) -> str:
        return self.old.token

    @property
    def name(self) -> str:
        return self.old.name


RECORD_OUTPUT = "gpuyardRecord"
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
        text = resource.outputs.get(RECORD_OUTPUT)
        return cls(**json.loads(text)) if isinstance(text, str) else None
