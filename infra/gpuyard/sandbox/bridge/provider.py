"""A Pulumi provider that has Google's Terraform provider do the work, as pulumi-gcp's own plugin does.

A type that the model does not serve, such as a user's own Pub/Sub topic, is only recorded in the state.
"""

import contextlib
import json
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import metadata
from typing import Any

import grpc
from google.protobuf import any_pb2, empty_pb2, json_format, struct_pb2
from google.rpc import code_pb2, status_pb2
from pulumi.runtime.proto import plugin_pb2, provider_pb2, provider_pb2_grpc

from gpuyard.base.errors import GpuyardError
from gpuyard.clients.kube import Object
from gpuyard.sandbox.bridge.terraform import Change, ProviderError, State, Terraform
from gpuyard.sandbox.bridge.tokens import DATA_SOURCES, RESOURCES
from gpuyard.stack.model.names import digest
from gpuyard.stack.model.state import Resource

VERSION = metadata.version("pulumi-gcp")
_META = "__meta"
"""The output in which Pulumi's bridge keeps the provider's private state."""
_AUTO_NAMED = ("accountId", "name")
_FIXED_SINCE = {"google_container_cluster": ["privateClusterConfig.enablePrivateEndpoint"]}
"""Where this provider reports a false change that the newer one in pulumi-gcp does not."""
_SETTINGS = ("project", "region", "zone", "defaultLabels", "addPulumiAttributionLabel")


class Provider(provider_pb2_grpc.ResourceProviderServicer):
    """Serves one plugin of one run of the engine. `start` starts the Terraform provider with the given settings."""

    def __init__(self, start: Callable[[Object], Terraform]) -> None:
        self._start, self._threads = start, ThreadPoolExecutor(64)
        self._started: Future[Terraform] | None = None
        self._server = grpc.server(self._threads)
        provider_pb2_grpc.add_ResourceProviderServicer_to_server(self, self._server)
        self.port = self._server.add_insecure_port("127.0.0.1:0")
        self._server.start()

    def close(self) -> None:
        self._server.stop(0)
        if self._started and not self._started.exception():
            self._terraform.close()
        self._threads.shutdown(wait=False)

    @property
    def _terraform(self) -> Terraform:
        assert self._started, "the engine configures a provider before it uses it"
        return self._started.result()

    def GetPluginInfo(self, request: Any, context: Any) -> Any:
        return plugin_pb2.PluginInfo(version=VERSION)

    def CheckConfig(self, request: Any, context: Any) -> Any:
        return provider_pb2.CheckResponse(inputs=request.news)

    def DiffConfig(self, request: Any, context: Any) -> Any:
        return provider_pb2.DiffResponse()

    def Configure(self, request: Any, context: Any) -> Any:
        """Passes on only the settings that shape resources, and so no credential or endpoint."""
        given = {key: value for key, value in _plain(request.args).items() if key in _SETTINGS}
        if isinstance(labels := given.get("defaultLabels"), str):
            given["defaultLabels"] = json.loads(labels)
        given["addTerraformAttributionLabel"] = given.pop("addPulumiAttributionLabel", True) not in (False, "false")
        self._started = self._threads.submit(self._start, given)
        return provider_pb2.ConfigureResponse(supportsPreview=True)

    def Cancel(self, request: Any, context: Any) -> Any:
        return empty_pb2.Empty()

    def Check(self, request: Any, context: Any) -> Any:
        inputs = _plain(request.news)
        if not (kind := _kind(request)):
            return provider_pb2.CheckResponse(inputs=_struct({"name": _auto_name(request)} | inputs))
        with _reported(context):
            schema = self._terraform.resources[kind]
            named = (key for key in _AUTO_NAMED if key in schema.by_pulumi_name and schema.by_pulumi_name[key].settable)
            inputs = dict.fromkeys(named, _auto_name(request)) | inputs
            self._terraform.validate(kind, schema.to_terraform(inputs))
        return provider_pb2.CheckResponse(inputs=_struct(inputs))

    def Diff(self, request: Any, context: Any) -> Any:
        # A state from the sandbox of 0.1.0 has no outputs that a provider could plan against.
        if not (kind := _kind(request)) or (_META not in request.olds and request.old_inputs == request.news):
            return provider_pb2.DiffResponse()  # the engine then compares the inputs
        with _reported(context):
            change, schema = self._plan_update(kind, request), self._terraform.resources[kind]
        changed = schema.changed(change.prior.values or {}, change.planned.values or {})
        replaced = {path.partition(".")[0] for path in change.replaces}
        names = (value for key, value in _plain(request.news).items() if key in _AUTO_NAMED)
        return provider_pb2.DiffResponse(
            changes=provider_pb2.DiffResponse.DIFF_SOME if changed else provider_pb2.DiffResponse.DIFF_NONE,
            diffs=[each.pulumi_name for each in changed if each.settable or not change.replaces],
            replaces=[each.pulumi_name for each in changed if each.name in replaced],
            deleteBeforeReplace=any(name != _auto_name(request) for name in names),
        )

    def Create(self, request: Any, context: Any) -> Any:
        if not (kind := _kind(request)):
            return provider_pb2.CreateResponse(
                id="" if request.preview else _auto_name(request), properties=request.properties
            )
        with _reported(context):
            config = self._terraform.resources[kind].to_terraform(_plain(request.properties))
            change = self._terraform.plan(kind, State(), config)
            state = change.planned if request.preview else self._apply(kind, change, request.properties, context)
        id_ = "" if request.preview else (state.values or {})["id"]
        return provider_pb2.CreateResponse(id=id_, properties=self._outputs(kind, state))

    def Update(self, request: Any, context: Any) -> Any:
        if not (kind := _kind(request)):
            return provider_pb2.UpdateResponse(properties=request.news)
        with _reported(context):
            change = self._plan_update(kind, request)
            state = change.planned if request.preview else self._apply(kind, change, request.news, context)
        return provider_pb2.UpdateResponse(properties=self._outputs(kind, state))

    def Delete(self, request: Any, context: Any) -> Any:
        if kind := _kind(request):
            with _reported(context):
                self._terraform.delete(kind, self._stored(kind, request.id, request.properties))
        return empty_pb2.Empty()

    def Read(self, request: Any, context: Any) -> Any:
        """Refreshes a resource, or imports it if the engine knows only its id."""
        if not (kind := _kind(request)):
            return provider_pb2.ReadResponse(id=request.id, inputs=request.inputs, properties=request.properties)
        with _reported(context):
            if request.properties:
                state = self._terraform.read(kind, self._stored(kind, request.id, request.properties))
            else:
                state = self._terraform.import_(kind, request.id)
        if not state.values:
            return provider_pb2.ReadResponse()
        found = self._terraform.resources[kind].to_pulumi(state.values | {"id": None}, inputs_only=True)
        inputs = request.inputs if request.properties else _struct(found)
        return provider_pb2.ReadResponse(id=state.values["id"], inputs=inputs, properties=self._outputs(kind, state))

    def Invoke(self, request: Any, context: Any) -> Any:
        with _reported(context):
            if not (kind := DATA_SOURCES.get(request.tok)):
                raise GpuyardError(f"The sandbox's model of Google's APIs cannot answer {request.tok}.")
            schema = self._terraform.data_sources[kind]
            found = self._terraform.look_up(kind, schema.to_terraform(_plain(request.args)))
        return provider_pb2.InvokeResponse(**{"return": _struct(schema.to_pulumi(found))})

    def _plan_update(self, kind: str, request: Any) -> Change:
        config = self._terraform.resources[kind].to_terraform(_plain(request.news))
        ignored = [*request.ignoreChanges, *_FIXED_SINCE.get(kind, ())]
        return self._terraform.plan(kind, self._stored(kind, request.id, request.olds), config, ignored)

    def _apply(self, kind: str, change: Change, inputs: Any, context: Any) -> State:
        """Applies a change. If it fails half way, the engine is told what exists, so that the state has it."""
        try:
            state = self._terraform.apply(kind, change)
        except ProviderError as error:
            if values := error.state.values:
                (detail := any_pb2.Any()).Pack(
                    provider_pb2.ErrorResourceInitFailed(
                        id=values["id"],
                        properties=self._outputs(kind, error.state),
                        inputs=inputs,
                        reasons=[str(error)],
                    )
                )
                status = status_pb2.Status(code=code_pb2.UNKNOWN, message=str(error), details=[detail])
                context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
            raise
        if not state.values:
            raise GpuyardError("The provider reported that the resource does not exist. Run pulumi refresh.")
        return state

    def _stored(self, kind: str, id_: str, outputs: Any) -> State:
        properties = _plain(outputs)
        values = self._terraform.resources[kind].to_terraform(properties, strict=False) | {"id": id_}
        return self._terraform.upgrade(kind, State(values, json.loads(properties.get(_META, "{}"))))

    def _outputs(self, kind: str, state: State) -> Any:
        schema = self._terraform.resources[kind]
        private = state.private | {"schema_version": str(schema.version)}
        return _struct(schema.to_pulumi((state.values or {}) | {"id": None}) | {_META: json.dumps(private)})


def _kind(request: Any) -> str | None:
    return RESOURCES.get(Resource(request.urn).token)


def _auto_name(request: Any) -> str:
    return f"{Resource(request.urn).name}-{digest(request.urn)}"


@contextlib.contextmanager
def _reported(context: Any) -> Iterator[None]:
    try:
        yield
    except GpuyardError as error:
        context.abort(grpc.StatusCode.UNKNOWN, str(error))


def _plain(struct: Any) -> Object:
    return dict(json_format.MessageToDict(struct))


def _struct(value: Object) -> Any:
    return json_format.ParseDict(value, struct_pb2.Struct())
