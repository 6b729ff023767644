"""The Peek and GetInventory RPCs, which a notebook's displays are made from."""

import asyncio
import contextlib
import time

from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.contexts import inventory, previews
from teletensor_server.contexts.attachment import Attachment
from teletensor_server.worker.rpc import Rpc

# Without it a cell that ends in `x + 1` would nearly always show a pending array.
_GRACE_SECONDS = 0.1


async def _let_quick_work_finish(attachment: Attachment, sequence: int) -> None:
    """The grace runs from when the work was queued, so many peeks do not wait longer than one."""
    now = time.monotonic()
    seconds = (attachment.busy_since or now) + _GRACE_SECONDS - now
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(attachment.wait_for_batch(sequence), seconds)


async def peek(rpc: Rpc, request: pb.PeekRequest) -> pb.Glimpse:
    attachment = rpc.attachment(request.attachment)
    entries = attachment.table.entries
    if not attachment.table.is_computed(request.id):
        await _let_quick_work_finish(attachment, request.after_sequence)
    window = request.window if request.HasField("window") else None
    async with attachment.peek_lock:
        return await asyncio.to_thread(lambda: previews.of(entries.get(request.id), window))


async def get_inventory(rpc: Rpc, request: pb.InventoryRequest) -> pb.Inventory:
    attachment = rpc.attachment(request.attachment)
    await _let_quick_work_finish(attachment, request.after_sequence)
    async with attachment.peek_lock:
        found = await asyncio.to_thread(inventory.of, attachment)
    found.memory_used = sum(account.used for account in attachment.context.accounts)
    return found
