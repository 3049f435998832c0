"""A registry has the keys of its kind, and no others."""

from collections.abc import Iterator

from gpuyard.findings import Finding
from gpuyard.plan.model import Plan
from gpuyard.spec.entries import BAD_VALUE, MISSING_KEY


def check(plan: Plan) -> Iterator[Finding]:
    for key, registry in plan.spec.registries.items():
        written = registry.written()
        for name in ("server", "username", "passwordSecret"):
            at = ("registries", key, name)
            if registry.kind == "private" and name not in written:
                yield MISSING_KEY.error(at, "a private registry needs this key", "add it")
            elif registry.kind != "private" and name in written:
                yield BAD_VALUE.error(at, "nodes pull from Artifact Registry as themselves", edit={at: None})
