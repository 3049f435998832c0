"""What a stack publishes in one of its namespaces, so that runs can be submitted with no Pulumi and no stack file."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from gpuyard import __version__
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import printable
from gpuyard.base.versions import release_of

FORMAT = 2
"""Format 1 has words in `provides`."""
KEY = "stack.json"
"""Its key in the ConfigMap."""


@dataclass(frozen=True)
class Publication:
    """It holds no secret, only their names."""

    project: str
    """Pulumi's."""
    stack: str
    prefix: str
    """The stack's label on objects."""
    team: str | None
    namespace: str
    sections: dict[str, Any]
    """A stack file's, as far as this namespace needs them. Workloads have no `extends`, `code` or image to build."""
    templates: dict[str, dict[str, Any]]
    """For each job that can be submitted: its `code`, its `codeBucket`, the kind, namespace and name of each job
    that it comes `after`, and in `afterTemplates` the key of each template that it does."""
    built_images: list[str]
    provides: list[str]
    """See `gpuyard.stack.resolve.provisions`."""
    takes_runs: bool = True
    """False if it was made on the spot, from the file of a stack that publishes nothing."""
    servers: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each of the stack's servers that the team was given: its `host`, and the `port` of its page."""
    format: int = FORMAT
    version: str = __version__
    """That of the gpuyard which published it."""

    def to_text(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    @classmethod
    def from_text(cls, text: str) -> "Publication":
        """Refuses what a newer gpuyard has published, whose runs this one would make differently."""
        try:
            found: dict[str, Any] = {"servers": {}} | dict(json.loads(text))
            version = str(found["version"])
            if found["format"] > FORMAT or release_of(version).release[:2] > release_of(__version__).release[:2]:
                raise too_old(f"The stack was deployed with gpuyard {version}")
            read = cls(**{each.name: found[each.name] for each in fields(cls)})
            texts = (read.project, read.stack, read.prefix, read.namespace, read.team or "")
            mappings = (read.sections["cluster"], read.templates, read.servers)
            if all(isinstance(each, str) for each in texts) and all(isinstance(each, dict) for each in mappings):
                return read
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise unreadable(printable(repr(error))) from None
        raise unreadable("a value has the wrong type")


def unreadable(why: str) -> GpuyardError:
    return GpuyardError(
        f"What the stack has published in the cluster cannot be read ({why}).",
        "Ask the stack's administrator to run pulumi up --refresh.",
    )


def too_old(why: str) -> GpuyardError:
    return GpuyardError(
        f"{why}, and this gpuyard, {__version__}, is too old for that.", "Upgrade gpuyard, and try again."
    )
