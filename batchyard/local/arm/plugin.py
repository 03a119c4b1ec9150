"""The stand-in provider as a Pulumi plugin: the only file that knows the engine's gRPC protocol."""

import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty
from google.protobuf.json_format import MessageToDict
from google.protobuf.struct_pb2 import Struct
from pulumi.runtime.proto import plugin_pb2, provider_pb2_grpc
from pulumi.runtime.proto import provider_pb2 as proto

from ..control import PROVIDER_VERSION, LocalCloud, LocalCloudError
from ..wire import ApiError, Json
from .provider import Provider


def serve_provider(folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C the engine lets running steps finish.
    server = grpc.server(ThreadPoolExecutor(8))
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(_Servicer(Provider(LocalCloud(folder))), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    engine = os.getppid()
    print(port, flush=True)
    while os.getppid() == engine:  # An engine that was killed cannot end its plugins.
        time.sleep(1)
    server.stop(0)


def _struct(values: Json) -> Struct:
    struct = Struct()
    struct.update(values)
    return struct


def _reported(method: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Report a refusal as azure-native does, without a traceback."""

    @wraps(method)
    def wrapper(self: Any, request: Any, context: grpc.ServicerContext) -> Any:
        try:
            return method(self, request)
        except ApiError as error:
            message = f'Status={error.status} Code="{error.code}" Message="{error.message}"'
        except LocalCloudError as error:
            message = str(error)
        return context.abort(grpc.StatusCode.UNKNOWN, message)

    return wrapper


class _Servicer(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self, provider: Provider) -> None:
        self._provider = provider

    @_reported
    def GetPluginInfo(self, request: Empty) -> plugin_pb2.PluginInfo:
        return plugin_pb2.PluginInfo(version=PROVIDER_VERSION)

    @_reported
    def GetSchema(self, request: proto.GetSchemaRequest) -> proto.GetSchemaResponse:
        return proto.GetSchemaResponse(schema='{"name": "azure-native"}')

    @_reported
    def Cancel(self, request: Empty) -> Empty:
        return Empty()

    @_reported
    def CheckConfig(self, request: proto.CheckRequest) -> proto.CheckResponse:
        return proto.CheckResponse(inputs=request.news)

    @_reported
    def DiffConfig(self, request: proto.DiffRequest) -> proto.DiffResponse:
        return proto.DiffResponse()

    @_reported
    def Configure(self, request: proto.ConfigureRequest) -> proto.ConfigureResponse:
        self._provider.default_location = request.variables.get("azure-native:config:location")
        # Like azure-native, this does not accept secrets. The engine sends them as plain values, and marks
        # the matching outputs as secret.
        return proto.ConfigureResponse(supportsPreview=True)

    @_reported
    def Invoke(self, request: proto.InvokeRequest) -> proto.InvokeResponse:
        answer: Json = {"return": _struct(self._provider.invoke(request.tok, MessageToDict(request.args)))}
        return proto.InvokeResponse(**answer)

    @_reported
    def Check(self, request: proto.CheckRequest) -> proto.CheckResponse:
        olds, news = MessageToDict(request.olds), MessageToDict(request.news)
        inputs, problems = self._provider.check(request.urn, olds, news, request.randomSeed)
        failures = [proto.CheckFailure(reason=reason) for _, reason in problems]
        return proto.CheckResponse(inputs=_struct(inputs), failures=failures)

    @_reported
    def Diff(self, request: proto.DiffRequest) -> proto.DiffResponse:
        olds, news = MessageToDict(request.old_inputs), MessageToDict(request.news)
        difference = self._provider.diff(request.urn, request.id, olds, news)
        return proto.DiffResponse(
            changes=proto.DiffResponse.DIFF_SOME if difference.changed else proto.DiffResponse.DIFF_NONE,
            diffs=difference.changed,
            replaces=difference.replacing,
            deleteBeforeReplace=difference.delete_first,
        )

    @_reported
    def Create(self, request: proto.CreateRequest) -> proto.CreateResponse:
        inputs = MessageToDict(request.properties)
        resource_id, outputs = self._provider.create(request.urn, inputs, request.preview)
        return proto.CreateResponse(id=resource_id, properties=_struct(outputs))

    @_reported
    def Update(self, request: proto.UpdateRequest) -> proto.UpdateResponse:
        olds, news = MessageToDict(request.olds), MessageToDict(request.news)
        outputs = self._provider.update(request.urn, request.id, olds, news, request.preview)
        return proto.UpdateResponse(properties=_struct(outputs))

    @_reported
    def Read(self, request: proto.ReadRequest) -> proto.ReadResponse:
        found = self._provider.read(request.urn, request.id, MessageToDict(request.inputs))
        if found is None:
            return proto.ReadResponse()
        outputs, inputs = found
        return proto.ReadResponse(id=request.id, properties=_struct(outputs), inputs=_struct(inputs))

    @_reported
    def Delete(self, request: proto.DeleteRequest) -> Empty:
        self._provider.delete(request.urn, request.id)
        return Empty()
