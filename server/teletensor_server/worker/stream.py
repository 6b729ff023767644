"""The Attach RPC: one connection that carries an attachment's batches for a while."""

import asyncio
import time

from teletensor_protocol.errors import AbortedError, InvalidValueError
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.contexts.attachment import Attachment
from teletensor_server.contexts.registry import RESTARTED
from teletensor_server.worker.rpc import Rpc

_MAX_UNSENT_HEARTBEATS = 2
_SMALL_REPLY_BYTES = 16 << 10


async def attach(rpc: Rpc) -> None:
    first = await rpc.read()
    if first is None:
        return
    message = pb.ClientMessage.FromString(first)
    if not message.HasField("hello"):
        raise InvalidValueError("the stream's first message must have a hello")
    if message.hello.server_id not in ("", rpc.host.registry.server_id):
        raise AbortedError(RESTARTED)
    attachment = rpc.attachment(message.hello.attachment)
    _accept(attachment, message, len(first))
    outgoing, writing = attachment.connect(rpc.peer), asyncio.Lock()
    # Reading is a task of its own, so that it goes on while a write is held up.
    reader = asyncio.create_task(_read(attachment, rpc, outgoing, writing))
    try:
        while (item := await outgoing.get()) is not None:
            if isinstance(item, Exception):
                raise item
            async with writing:
                await rpc.write(item)
    finally:
        reader.cancel()
        if attachment.outgoing is outgoing:
            attachment.outgoing, attachment.last_used = None, time.monotonic()


def _accept(attachment: Attachment, message: pb.ClientMessage, nbytes: int) -> bytes | None:
    attachment.last_used = time.monotonic()
    attachment.acknowledge(message.acknowledged)
    return attachment.receive(message.batch, nbytes) if message.HasField("batch") else None


async def _read(
    attachment: Attachment,
    rpc: Rpc,
    outgoing: "asyncio.Queue[bytes | Exception | None]",
    writing: asyncio.Lock,
) -> None:
    try:
        while (serialized := await rpc.read()) is not None:
            message = pb.ClientMessage.FromString(serialized)
            reply = _accept(attachment, message, len(serialized))
            is_next = attachment.outgoing is outgoing and outgoing.empty() and not writing.locked()
            if reply and is_next and len(reply) <= _SMALL_REPLY_BYTES:
                async with writing:  # which saves a turn of the loop
                    await rpc.write(reply)
                continue
            attachment.send(reply)
            if outgoing.qsize() > len(attachment.replay_window.replies) + _MAX_UNSENT_HEARTBEATS:
                raise InvalidValueError("replies were acknowledged before they were sent")
            # Anything already on its way is answer enough.
            if message.heartbeat and outgoing.empty():
                answer = pb.ServerMessage(credit=attachment.replay_window.credit)
                answer.newest_id = attachment.table.newest_id()
                outgoing.put_nowait(answer.SerializeToString())
        # A client that has finished sending is still owed its replies.
        await attachment.wait_for_batch(attachment.replay_window.received)
        outgoing.put_nowait(None)
    except Exception as error:
        outgoing.put_nowait(error)
