"""Lists the resources that a plan registers, with no engine, state or credentials. `gpuyard diff` compares two lists.

As a program it takes project folders and stack files in pairs, and prints a JSON list with each one's inventory.
"""

import asyncio
import contextvars
import itertools
import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from types import EllipsisType
from typing import Any

import pulumi

from gpuyard.base.keys import changed_paths
from gpuyard.lifecycle.review.steps import Inventory, Registered
from gpuyard.plan import Plan, check_file
from gpuyard.platforms.gke.live.replacing import replaces
from gpuyard.stack.model import google_types
from gpuyard.stack.model.ids import id_of
from gpuyard.stack.model.names import RUN_LABEL, WORKLOAD_LABEL, digest
from gpuyard.stack.model.state import ROOT_TYPE, Resource
from gpuyard.stack.spec.project import Project
from pulumi_gpuyard.program.stack import GpuStack


class _Recorder(pulumi.runtime.Mocks):
    """Hears of each resource twice: its options as it is declared, and its inputs once they are resolved."""

    def __init__(self) -> None:
        self.declared: dict[pulumi.Resource, tuple[Resource, pulumi.ResourceOptions]] = {}
        self.ids: dict[pulumi.Resource, str] = {}
        self.inputs: dict[tuple[str, str, str | None], dict[str, Any]] = {}
        self._aliased: dict[pulumi.Resource, list[str]] = {}
        self._urns: set[str] = set()
        self._numbers = itertools.count()

    def declare(self, args: pulumi.ResourceTransformationArgs) -> None:
        above = self.declared[args.opts.parent][0].types if args.opts.parent in self.declared else []
        urn = _urn("$".join([*above, args.type_]), args.name)
        if urn in self._urns:
            raise pulumi.RunError(f"Duplicate resource URN {urn}")
        self._urns.add(urn)
        self.declared[args.resource] = (Resource(urn), args.opts)

    def new_resource(self, args: pulumi.runtime.MockResourceArgs) -> tuple[str, dict[str, Any]]:
        outputs, id_ = args.inputs, str(next(self._numbers))
        if args.typ.startswith("gcp:"):
            outputs = {"name": args.name} | args.inputs  # a user's own resource may leave its name to the provider
            id_ = id_of(Resource(_urn(args.typ, args.name), inputs=outputs)) or id_
            outputs |= _placeholders(args.typ, id_, args.inputs)
        self.inputs[args.typ, args.name, id_] = args.inputs
        return id_, outputs

    def call(self, args: pulumi.runtime.MockCallArgs) -> tuple[dict[str, Any], None]:
        return {}, None

    def entry(self, handle: pulumi.Resource) -> Registered:
        resource, opts = self.declared[handle]
        return {
            "inputs": self.inputs.get((resource.token, resource.name, self.ids.get(handle)), {}),
            "provider": self.declared[opts.provider][0].urn if opts.provider else "",
            "retained": bool(opts.retain_on_delete),
            "ignoreChanges": list(opts.ignore_changes or ()),
            "aliases": self._aliases(handle),
        }

    def _aliases(self, handle: pulumi.Resource) -> list[str]:
        """Returns the other URNs that a resource answers to: its own aliases, under each of its parent's URNs."""
        if handle not in self._aliased:
            resource, opts = self.declared[handle]
            own = [each for each in opts.aliases or () if isinstance(each, pulumi.Alias)]
            found = [
                _urn("$".join([*above, _given(alias.type_, resource.token)]), _given(alias.name, resource.name))
                for alias in (pulumi.Alias(), *own)
                for above in self._type_paths(opts.parent if isinstance(alias.parent, EllipsisType) else alias.parent)
            ]
            self._aliased[handle] = [urn for urn in found if urn != resource.urn]
        return self._aliased[handle]

    def _type_paths(self, parent: Any) -> list[list[str]]:
        if parent not in self.declared:
            return [[]]
        return [Resource(urn).types for urn in (self.declared[parent][0].urn, *self._aliases(parent))]


def record(project: str, stack: str, program: Callable[[], object]) -> Inventory:
    """Runs a program, and returns what it registers, by URN."""
    recorder = _Recorder()

    async def run() -> Inventory:
        pulumi.runtime.set_mocks(recorder, project, stack, preview=False)
        pulumi.runtime.register_stack_transformation(recorder.declare)
        program()
        # An Output's callback may declare more resources, so this goes on until every one has its id.
        while waiting := [
            each for each in recorder.declared if isinstance(each, pulumi.CustomResource) and each not in recorder.ids
        ]:
            for each in waiting:
                recorder.ids[each] = await each.id.future() or ""
        root = Registered(inputs={}, provider="", retained=False, ignoreChanges=[], aliases=[])
        found = {resource.urn: recorder.entry(each) for each, (resource, _) in recorder.declared.items()}
        return found | {_urn(ROOT_TYPE, f"{project}-{stack}"): root}

    # Pulumi keeps its settings in context variables, so a new context makes this a program of its own.
    return dict(sorted(contextvars.Context().run(asyncio.run, run()).items()))


def inventory(plan: Plan) -> Inventory:
    """Returns what a plan registers. Each secret stands as its ciphertext's hash, so that only a change shows."""
    secrets = {name: value.fingerprint for name, value in (plan.config.sections.get("secrets") or {}).items()}
    found = record(plan.config.project.name, plan.config.stack, lambda: GpuStack("gpuyard", plan, secrets=secrets))
    for entry in found.values():
        metadata = entry["inputs"].get("metadata", {})
        if RUN_LABEL in metadata.get("annotations", {}):
            workload = plan.workloads[metadata["labels"][WORKLOAD_LABEL]]
            entry["workload"] = workload.ends, asdict(workload.fingerprint)
    return found


def _urn(types: str, name: str) -> str:
    return f"urn:pulumi:{pulumi.get_stack()}::{pulumi.get_project()}::{types}::{name}"


def _given(value: object, default: str) -> str:
    return value if isinstance(value, str) else default


def _placeholders(token: str, id_: str, inputs: dict[str, Any]) -> dict[str, Any]:
    """Returns a stand-in for each output that only Google knows. Each changes exactly when its resource is replaced."""
    match token:
        case google_types.ACCOUNT:
            email = id_.rpartition("/")[2]
            return {"name": id_, "email": email, "member": f"serviceAccount:{email}"}
        case google_types.FILESTORE:
            return {"networks": [{"ipAddresses": [digest(id_)]}]}
        case google_types.LUSTRE:
            return {"mountPoint": f"{digest(id_)}@tcp:/{inputs['filesystem']}"}
        case google_types.CLUSTER:
            compared = {key: value for key, value in inputs.items() if key not in ("nodeConfig", "initialNodeCount")}
            fixed = [path for path in changed_paths({}, compared) if replaces(token, path)]
            endpoint = digest([(path, compared[path.split(".")[0]]) for path in fixed])
            return {"controlPlaneEndpointsConfig": {"dnsEndpointConfig": {"endpoint": endpoint}}}
    return {}


if __name__ == "__main__":
    pairs = zip(sys.argv[1::2], sys.argv[2::2], strict=True)
    listed = [inventory(check_file(Path(file), Project.find(Path(root))).plan()) for root, file in pairs]
    print(json.dumps(listed), flush=True)
