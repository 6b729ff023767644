"""Binds the RPCs of `teletensor.v1.Teletensor`, and the gateway's own orders, to their handlers."""

import logging
from collections.abc import Callable
from typing import Any

from teletensor_protocol import PROTOCOL_VERSION, compression, ops
from teletensor_protocol.errors import StateError, StorageError, UnavailableError
from teletensor_protocol.v1 import admin_pb2, files_pb2, formats_pb2
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.contexts.calls import Calls
from teletensor_server.worker import (
    administration,
    calling,
    jobs,
    packs,
    peeking,
    stream,
    transfers,
)
from teletensor_server.worker.rpc import Handler, Rpc, address_of, order, unary

_log = logging.getLogger(__name__)


async def _create_context(rpc: Rpc, request: pb.CreateContextRequest) -> pb.CreateContextResponse:
    host = rpc.host
    if request.protocol_version > PROTOCOL_VERSION:
        raise StateError(
            f"the client's protocol version {request.protocol_version} is too new: this "
            f"server speaks up to {PROTOCOL_VERSION}. Upgrade teletensor on the server"
        )
    if host.is_draining:
        raise UnavailableError("the server is shutting down")
    if host.state_problem and request.name:
        raise StorageError(f"a restart would lose the names: the server {host.state_problem}")
    if host.state is not None and request.name:
        host.state.check_readable(request.name)
    attachment = host.registry.attach(rpc.caller, request.name, request.protocol_version or 1)
    fields = {**attachment.context.log_fields, "peer": address_of(rpc.peer)}
    _log.info("a client has attached", extra=fields)
    return pb.CreateContextResponse(
        # An older SDK stops at this, and says to upgrade. A refusal would also shut out the
        # callers of plain RPCs, which send the same request.
        protocol_version=PROTOCOL_VERSION if request.protocol_version else 1,
        server_id=host.registry.server_id,
        attachment=attachment.id,
        backend=host.registry.backend.name,
        devices=host.registry.backend.names,
        ops=sorted(ops.CATALOGUE),
        credit=attachment.replay_window.credit,
        max_message_bytes=host.user.limits.max_message_size,
        user=rpc.caller.user,
        keeps_checkpoints=host.state is not None,
        spare_bytes=max(attachment.table.account.free_bytes, 0),
        takes_compressed=compression.is_available(),
    )


async def _close_context(rpc: Rpc, request: pb.CloseContextRequest) -> pb.Empty:
    registry, state = rpc.host.registry, rpc.host.state
    context = registry.detach(request.attachment)
    # For a client that leaves without a `Checkpoint`, such as one that was only collected.
    if state and context and context.name and not registry.attached_to(context):
        await state.try_to_save(context)
    return pb.Empty()


async def _cancel(rpc: Rpc, request: pb.CancelRequest) -> pb.Empty:
    rpc.attachment(request.attachment).cancel(request.through_sequence)
    return pb.Empty()


async def _list_contexts(rpc: Rpc, request: pb.Empty) -> pb.Names:
    return pb.Names(names=sorted(rpc.host.registry.contexts))


async def _delete_context(rpc: Rpc, request: pb.DeleteContextRequest) -> pb.Empty:
    await rpc.host.delete_context(request.name, spared=request.caller)
    return pb.Empty()


async def _checkpoint(rpc: Rpc, request: pb.CheckpointRequest) -> pb.Empty:
    attachment, state = rpc.attachment(request.attachment), rpc.host.state
    if state is None:
        raise StateError(
            "this server keeps no checkpoints: it is the embedded one, or has --no-state. Connect "
            "to `teletensor serve`, which keeps them in its --state-dir"
        )
    if not attachment.context.name:
        raise StateError("only a named context has checkpoints: use tt.connect(..., name=...)")
    await attachment.wait_for_batch(request.after_sequence)
    await state.save_when_computed(attachment.context)
    return pb.Empty()


def _queued(request_type: Any, pick: Callable[[Calls], Callable[..., Any]]) -> Handler:
    async def handler(rpc: Rpc) -> None:
        serialized = await rpc.request()
        request = request_type.FromString(serialized)
        attachment = rpc.attachment(request.attachment)
        await attachment.call(pick(attachment.calls), request, len(serialized), rpc.write)

    return handler


ALL: dict[str, Handler] = {
    "Execute": _queued(pb.ExecuteRequest, lambda calls: calls.execute),
    "Resolve": _queued(pb.ResolveRequest, lambda calls: calls.resolve),
    "Summarize": _queued(pb.SummarizeRequest, lambda calls: calls.summarize),
    "Release": _queued(pb.ReleaseRequest, lambda calls: calls.release),
    "RegisterFunction": _queued(pb.RegisterFunctionRequest, lambda calls: calls.register_function),
    "RemoveFunction": _queued(pb.FunctionRequest, lambda calls: calls.remove_function),
    "GetFunction": _queued(pb.FunctionRequest, lambda calls: calls.get_function),
    "Sync": _queued(pb.SyncRequest, lambda calls: calls.sync),
    "GetStats": _queued(pb.StatsRequest, lambda calls: calls.get_stats),
    "File": _queued(files_pb2.FileRequest, lambda calls: calls.file),
    "Load": _queued(formats_pb2.LoadRequest, lambda calls: calls.load),
    "Save": _queued(formats_pb2.SaveRequest, lambda calls: calls.save),
    "SubmitJob": _queued(pb.SubmitJobRequest, lambda calls: calls.submit_job),
    "SetName": _queued(pb.SetNameRequest, lambda calls: calls.named_values.set_name),
    "GetName": _queued(pb.NameRequest, lambda calls: calls.named_values.get_name),
    "DeleteName": _queued(pb.NameRequest, lambda calls: calls.named_values.delete_name),
    "ListNames": _queued(pb.ListNamesRequest, lambda calls: calls.named_values.list_names),
    "Publish": _queued(pb.PublishRequest, lambda calls: calls.named_values.publish),
    "GetPublished": _queued(pb.NameRequest, lambda calls: calls.named_values.get_published),
    "ListPublished": _queued(pb.ListNamesRequest, lambda calls: calls.named_values.list_published),
    "CreateContext": unary(pb.CreateContextRequest, _create_context),
    "CloseContext": unary(pb.CloseContextRequest, _close_context),
    "ListContexts": unary(pb.Empty, _list_contexts),
    "ListOps": unary(pb.Empty, packs.list_ops),
    "DeleteContext": unary(pb.DeleteContextRequest, _delete_context),
    "Checkpoint": unary(pb.CheckpointRequest, _checkpoint),
    "Cancel": unary(pb.CancelRequest, _cancel),
    "Call": calling.call,
    "ListFunctions": calling.list_functions,
    "GetStatus": unary(pb.Empty, administration.get_status),
    "CancelContext": unary(admin_pb2.ContextRequest, administration.cancel_context),
    "EndContext": unary(admin_pb2.ContextRequest, administration.end_context),
    "Upload": transfers.upload,
    "Download": transfers.download,
    "OpenRing": unary(pb.OpenRingRequest, transfers.open_ring),
    "Peek": unary(pb.PeekRequest, peeking.peek),
    "GetInventory": unary(pb.InventoryRequest, peeking.get_inventory),
    "Attach": stream.attach,
    "GetJobs": unary(pb.JobRequest, jobs.get_jobs),
    "CancelJob": unary(pb.JobRequest, jobs.cancel_job),
    "revoke": order(administration.revoke),
    "retire": order(administration.retire),
    "give_back": order(administration.give_back),
    "list_published": order(administration.list_published),
}
