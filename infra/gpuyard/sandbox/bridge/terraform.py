"""Runs terraform-provider-google, and has it plan, apply, read and import one resource at a time."""

import json
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import grpc
import msgpack

from gpuyard.base.errors import GpuyardError
from gpuyard.clients.kube import Object
from gpuyard.clients.tool_cache import conda_prefix, install_once
from gpuyard.sandbox.bridge.protocol import ERROR, HANDSHAKE, MESSAGES
from gpuyard.sandbox.bridge.schema import UNKNOWN, Schema
from gpuyard.sandbox.bridge.tokens import DATA_SOURCES, RESOURCES
from gpuyard.stack.model.names import digest

VERSION = "7.33.0"
ACCESS_TOKEN = "sandbox"
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.default_authority", "localhost"),
    ("grpc.enable_http_proxy", 0),
]
_VALUES = {"config", "prior", "proposed", "planned"}


@dataclass(frozen=True)
class State:
    """A resource as the provider sees it. `values` is None if it does not exist."""

    values: Object | None = None
    private: Object = field(default_factory=dict)
    """What the provider keeps for itself, such as the schema's version."""


@dataclass(frozen=True)
class Change:
    prior: State
    config: Object | None
    planned: State
    replaces: frozenset[str] = frozenset()
    """The fields that cannot be changed in place, each as a dotted path without the indices of lists."""


class ProviderError(GpuyardError):
    def __init__(self, message: str, state: State) -> None:
        super().__init__(message)
        self.state = state
        """What exists in spite of the error."""


def program() -> Path:
    prefix = conda_prefix("google-provider", f"terraform-provider-google={VERSION}")
    return next((prefix / "plugins").rglob(f"terraform-provider-google_v{VERSION}"))


class Terraform:
    """One process of the provider. `env` is all that it inherits, and must lead its requests to the model."""

    def __init__(self, env: dict[str, str], log: Path, settings: Object) -> None:
        with log.open("ab") as errors:
            self._process = subprocess.Popen(
                [program()],
                env=env | HANDSHAKE | {"TF_LOG_SDK": "off"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            )
        assert self._process.stdout
        with self._process.stdout as greeting:
            if not (address := re.match(r"\d+\|5\|unix\|([^|]+)\|", greeting.readline())):
                raise GpuyardError(f"Google's provider did not start. Its log is {log}.")
        self._channel = grpc.insecure_channel(f"unix:{address[1]}", _OPTIONS)
        name = f"google-schemas-{digest(VERSION, RESOURCES, DATA_SOURCES)}"
        provider, self.resources, self.data_sources = _read_schemas(
            install_once(name, "Reading the Google provider's schemas", self._save_schemas) / "schemas"
        )
        quick = {"accessToken": ACCESS_TOKEN, "pollInterval": "100ms", "batchings": {"enableBatching": False}}
        self._call("Configure", terraform_version="1.11.0", config=provider.to_terraform(settings | quick))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._channel.close()

    def validate(self, kind: str, config: Object) -> None:
        self._call("ValidateResourceTypeConfig", type=kind, config=config)

    def upgrade(self, kind: str, stored: State) -> State:
        """Brings a stored state to today's schema. One that names no version is taken for version 0."""
        raw, version = {"json": json.dumps(stored.values).encode()}, int(stored.private.get("schema_version", 0))
        upgraded = _state(self._call("UpgradeResourceState", type=kind, version=version, raw=raw))
        return State(upgraded.values, stored.private | {"schema_version": str(self.resources[kind].version)})

    def plan(self, kind: str, prior: State, config: Object, ignored: Sequence[str] = ()) -> Change:
        """Plans a change. As in Pulumi's bridge, an `ignored` path keeps its old value even if it is an output."""
        schema = self.resources[kind]

        def without_ignored(values: Object) -> Object:
            for path in ignored if prior.values else ():
                values = schema.with_old_value(values, prior.values or {}, path)
            return values

        config = without_ignored(config)
        answer = self._call(
            "PlanResourceChange",
            type=kind,
            prior=prior.values,
            proposed=schema.propose(prior.values, config),
            config=config,
            private=json.dumps(prior.private).encode(),
        )
        paths = (filter(None, (step.attribute for step in path.steps)) for path in answer.requires_replace)
        planned, replaces = _state(answer), set(map(".".join, paths)) - {"id"}
        return Change(prior, config, State(without_ignored(planned.values or {}), planned.private), frozenset(replaces))

    def apply(self, kind: str, change: Change) -> State:
        return _state(
            self._call(
                "ApplyResourceChange",
                type=kind,
                prior=change.prior.values,
                planned=change.planned.values,
                config=change.config,
                private=json.dumps(change.planned.private).encode(),
            )
        )

    def delete(self, kind: str, prior: State) -> None:
        self.apply(kind, Change(prior, None, State(None, prior.private)))

    def read(self, kind: str, prior: State) -> State:
        return _state(
            self._call("ReadResource", type=kind, prior=prior.values, private=json.dumps(prior.private).encode())
        )

    def import_(self, kind: str, id_: str) -> State:
        return self.read(kind, _state(self._call("ImportResourceState", type=kind, id=id_).imported[0]))

    def look_up(self, kind: str, config: Object) -> Object:
        return _state(self._call("ReadDataSource", type=kind, config=config)).values or {}

    def _call(self, method: str, **fields: Any) -> Any:
        fields |= {key: {"msgpack": msgpack.packb(fields[key])} for key in fields.keys() & _VALUES}
        request, response = MESSAGES[f"{method}Request"], MESSAGES[f"{method}Response"]
        call = self._channel.unary_unary(
            f"/tfplugin5.Provider/{method}", request.SerializeToString, response.FromString
        )
        try:
            answer = call(request(**fields))
        except grpc.RpcError as error:
            raise GpuyardError(f"Google's provider failed in {method}: {error.details()}") from None
        if errors := [
            ": ".join(filter(None, (each.summary, each.detail)))
            for each in answer.diagnostics
            if each.severity == ERROR
        ]:
            raise ProviderError("\n".join(errors), _state(answer) if method == "ApplyResourceChange" else State())
        return answer

    def _save_schemas(self, folder: Path) -> None:
        """Keeps the few schemas that are needed, since the provider takes seconds to describe its thousand types."""
        schemas = self._call("GetSchema")
        wanted = MESSAGES["GetSchemaResponse"](
            provider=schemas.provider,
            resources=[each for each in schemas.resources if each.name in RESOURCES.values()],
            data_sources=[each for each in schemas.data_sources if each.name in DATA_SOURCES.values()],
        )
        (folder / "schemas").write_bytes(wanted.SerializeToString())


@cache
def _read_schemas(file: Path) -> tuple[Schema, dict[str, Schema], dict[str, Schema]]:
    saved = MESSAGES["GetSchemaResponse"].FromString(file.read_bytes())
    resources, data_sources = (
        {each.name: Schema.of(each.schema.block, each.schema.version) for each in group}
        for group in (saved.resources, saved.data_sources)
    )
    return Schema.of(saved.provider.block), resources, data_sources


def _state(answer: Any) -> State:
    """Reads the state in an answer. Every kind of unknown value becomes the plain one."""
    packed, private = answer.state.msgpack, getattr(answer, "private", b"")
    values = msgpack.unpackb(packed, ext_hook=lambda *_: UNKNOWN) if packed else None
    return State(values, (json.loads(private) if private else None) or {})
