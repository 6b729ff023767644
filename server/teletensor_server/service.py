"""Binds the RPCs of `teletensor.v1.Teletensor` to their handlers."""

import functools
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from teletensor_protocol import PROTOCOL_VERSION, errors, ops
from teletensor_protocol.errors import InvalidValueError, StateError
from teletensor_protocol.v1 import files_pb2, formats_pb2
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server import kernels, stream, transfers
from teletensor_server.calls import Calls
from teletensor_server.checkpoints.state import StateDirectory
from teletensor_server.registry import Registry
from teletensor_server.stream import Rpc
from teletensor_server.table import failure_of

NAME: str = pb.DESCRIPTOR.services_by_name["Teletensor"].full_name

_log = logging.getLogger(__name__)
_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}
_Handler = Callable[[Any, Rpc], Awaitable[bytes | None]]
_Pick = Callable[[Calls], Callable[..., Any]]

_QUEUED: dict[str, tuple[Any, _Pick]] = {
    "Execute": (pb.ExecuteRequest, lambda calls: calls.execute),
    "Resolve": (pb.ResolveRequest, lambda calls: calls.resolve),
    "Summarize": (pb.SummarizeRequest, lambda calls: calls.summarize),
    "Release": (pb.ReleaseRequest, lambda calls: calls.release),
    "RegisterFunction": (pb.RegisterFunctionRequest, lambda calls: calls.register_function),
    "RemoveFunction": (pb.FunctionRequest, lambda calls: calls.remove_function),
    "GetFunction": (pb.FunctionRequest, lambda calls: calls.get_function),
    "Sync": (pb.SyncRequest, lambda calls: calls.sync),
    "GetStats": (pb.StatsRequest, lambda calls: calls.get_stats),
    "File": (files_pb2.FileRequest, lambda calls: calls.file),
    "Load": (formats_pb2.LoadRequest, lambda calls: calls.load),
    "Save": (formats_pb2.SaveRequest, lambda calls: calls.save),
    "SetName": (pb.SetNameRequest, lambda calls: calls.keeping.set_name),
    "GetName": (pb.NameRequest, lambda calls: calls.keeping.get_name),
    "DeleteName": (pb.NameRequest, lambda calls: calls.keeping.delete_name),
    "ListNames": (pb.ListNamesRequest, lambda calls: calls.keeping.list_names),
}


def handlers(registry: Registry, state: StateDirectory | None) -> grpc.GenericRpcHandler:
    """Handlers take and give bytes, so that one that cannot be parsed is INVALID_ARGUMENT."""

    async def create_context(request: pb.CreateContextRequest) -> pb.CreateContextResponse:
        if request.protocol_version > PROTOCOL_VERSION:
            raise StateError(
                f"the client's protocol version {request.protocol_version} is too new: this "
                f"server speaks up to {PROTOCOL_VERSION}. Upgrade teletensor on the server"
            )
        if state is not None and request.name:
            state.check_readable(request.name)
        attachment = registry.attach(request.name)
        return pb.CreateContextResponse(
            protocol_version=request.protocol_version or 1,
            server_id=registry.server_id,
            attachment=attachment.id,
            backend=kernels.NAME,
            devices=kernels.DEVICES,
            ops=sorted(ops.CATALOGUE),
            credit=attachment.ledger.credit,
        )

    async def close_context(request: pb.CloseContextRequest) -> pb.Empty:
        registry.detach(request.attachment)
        return pb.Empty()

    async def cancel(request: pb.CancelRequest) -> pb.Empty:
        registry.find(request.attachment).cancel(request.through_sequence)
        return pb.Empty()

    async def queued(pick: _Pick, request: Any) -> Any:
        attachment = registry.find(request.attachment)
        return await attachment.call(pick(attachment.calls), request)

    async def list_contexts(request: pb.Empty) -> pb.Names:
        return pb.Names(names=sorted(registry.contexts))

    async def delete_context(request: pb.DeleteContextRequest) -> pb.Empty:
        if state is not None:
            state.check_readable(request.name)
        registry.delete(request.name, request.caller)
        if state is not None:
            await state.delete(request.name)
        return pb.Empty()

    async def checkpoint(request: pb.CheckpointRequest) -> pb.Empty:
        attachment = registry.find(request.attachment)
        if state is None:
            raise StateError("this server keeps no checkpoints: start it with --state-dir")
        if not attachment.context.name:
            raise StateError("only a named context has checkpoints: use tt.connect(..., name=...)")
        await attachment.wait_for_batch(request.after_sequence)
        await state.save(attachment.context)
        return pb.Empty()

    async def download(serialized: bytes, rpc: Rpc) -> None:
        await transfers.download(registry, pb.DownloadRequest.FromString(serialized), rpc)

    methods = {
        **{name: _unary(kind, functools.partial(queued, m)) for name, (kind, m) in _QUEUED.items()},
        "ListContexts": _unary(pb.Empty, list_contexts),
        "DeleteContext": _unary(pb.DeleteContextRequest, delete_context),
        "Checkpoint": _unary(pb.CheckpointRequest, checkpoint),
        "CreateContext": _unary(pb.CreateContextRequest, create_context),
        "CloseContext": _unary(pb.CloseContextRequest, close_context),
        "Cancel": _unary(pb.CancelRequest, cancel),
        "Download": grpc.unary_stream_rpc_method_handler(_reporting(download)),
        "Upload": grpc.stream_unary_rpc_method_handler(
            _reporting(lambda _, rpc: transfers.upload(registry, rpc))
        ),
        "Attach": grpc.stream_stream_rpc_method_handler(
            _reporting(lambda _, rpc: stream.attach(registry, rpc))
        ),
    }
    return grpc.method_handlers_generic_handler(NAME, methods)


def _unary(request_type: Any, answer: Callable[[Any], Awaitable[Any]]) -> Any:
    async def handler(serialized: bytes, rpc: Rpc) -> bytes:
        response = await answer(request_type.FromString(serialized))
        return bytes(response.SerializeToString())

    return grpc.unary_unary_rpc_method_handler(_reporting(handler))


def _reporting(handler: _Handler) -> Any:
    """Ends the call with the status that the handler's error stands for."""

    async def report(request: Any, rpc: Rpc) -> bytes | None:
        try:
            return await handler(request, rpc)
        except DecodeError:
            failure = failure_of(InvalidValueError("the request is not a valid message"))
        except grpc.aio.BaseError:
            return None  # the client has gone
        except Exception as error:
            failure = failure_of(error)
            if failure.kind == errors.Error.kind:
                _log.exception("a call failed")
        # Not `abort`: its exception would keep this frame's arrays until the next collection.
        rpc.set_code(_STATUS_CODES[failure.code])
        rpc.set_details(failure.message)
        rpc.set_trailing_metadata(((errors.KIND_METADATA_KEY, failure.kind),))
        return None

    return report
