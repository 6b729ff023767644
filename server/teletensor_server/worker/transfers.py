"""The Upload, Download and OpenRing RPCs, which move bulk data beside the stream."""

import asyncio
import functools
import math
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import numpy as np

from teletensor_connect.link_speed import LinkSpeed
from teletensor_protocol import chunks, compression, layout, specs, tensors
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import Error, InvalidValueError, NotFoundError
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.backends import moving
from teletensor_server.backends.device import unplaced
from teletensor_server.backends.out_of_core.uploads import StoredAssembly
from teletensor_server.backends.sources import cutting
from teletensor_server.backends.spread import SpreadDevice, streaming
from teletensor_server.contexts.attachment import Attachment
from teletensor_server.engine.table import Arriving, FailedValueError, TensorTable, failure_of
from teletensor_server.runtime.memory import Account, Value, fetch
from teletensor_server.worker.rpc import Rpc

if TYPE_CHECKING:
    from teletensor_connect.rings import Ring
    from teletensor_server.worker.rings import RingLoan

_MIN_RING_BYTES = 512 << 10  # less is sent sooner than the ring's thread takes over

# glibc keeps free memory up to twice the largest block that it has seen freed. With only a chunk to
# go by, it returns each chunk's copies to the system, which halves the speed of a download.
np.empty(4 * chunks.CHUNK_BYTES, np.uint8)


async def open_ring(rpc: Rpc, request: pb.OpenRingRequest) -> pb.RingOffer:
    attachment = rpc.attachment(request.attachment)
    if not rpc.peer.startswith("unix:"):
        return pb.RingOffer()
    try:
        from teletensor_server.worker import rings
    except (ImportError, OSError):  # no descriptor is left to read it with
        return pb.RingOffer()
    return rings.offer(rpc.host.rings, attachment)


def _free_ring(rpc: Rpc, attachment: Attachment, name: str) -> "RingLoan | None":
    loan = rpc.host.rings.get(name)
    return loan if loan and loan.is_free_for(attachment) else None


async def upload(rpc: Rpc) -> None:
    first = await rpc.read()
    opening = None if first is None else chunks.parse(first)
    if not isinstance(opening, pb.Chunk) or not opening.HasField("upload"):
        raise InvalidValueError("an upload starts with its header")
    header = opening.upload
    attachment = rpc.attachment(header.attachment)
    table = attachment.table
    account, nbytes = table.account, tensors.decode_header(header.tensor).nbytes
    is_new = not header.offset and header.id not in table.entries
    if is_new and not account.has_room(nbytes) and nbytes <= account.user.limit:
        await attachment.wait_for_batch(header.after_sequence)
        if account.server.snapshots or account.server.relief:
            # On a thread, which can wait for the disk. It then holds the room until it is taken.
            room = [await asyncio.to_thread(Value, account, specs.UNKNOWN, nbytes)]
            room.pop().charge(-nbytes)
        attachment.check_open()
    tensor_id = header.id or table.fresh_id()
    received, offset = _begin(table, tensor_id, header), header.offset
    try:
        with attachment.transferring(rpc.peer):
            while (serialized := await rpc.read()) is not None:
                data = chunks.parse(serialized)
                if isinstance(data, pb.Chunk) and data.HasField("compressed"):
                    data = await asyncio.to_thread(compression.decompress, data.compressed)
                if isinstance(data, memoryview):
                    received = _write(table, tensor_id, offset, data)
                    offset += len(data)
                elif data.HasField("in_ring"):
                    await _receive_by_ring(rpc, attachment, tensor_id, offset, data.in_ring)
                    offset += data.in_ring.size
                    received = _write(table, tensor_id, offset, memoryview(b""))
                else:
                    raise InvalidValueError("after its header, an upload holds only data")
                attachment.last_used = time.monotonic()
            await _finish(table, tensor_id)
    except BaseException:
        if not header.id:  # the caller never learnt the id, so could not resume or release it
            table.entries.pop(tensor_id, None)
            table.recount()
        raise
    await rpc.write(pb.UploadResponse(id=tensor_id, received=received).SerializeToString())


def _begin(table: TensorTable, tensor_id: int, header: pb.UploadHeader) -> int:
    """Returns how many bytes are here: all of them, if it was only the answer that was lost."""
    spec = tensors.decode_header(header.tensor)
    entry = table.entries.get(tensor_id)
    known = entry.value if isinstance(entry, Arriving) else entry
    if not (isinstance(known, Value) and unplaced(known.spec) == spec):
        table.check_free([tensor_id])
        if header.offset:
            raise InvalidValueError(f"a new upload starts at offset 0, not {header.offset}")
        table.check_room([spec])
        device = table.backend.find(header.device)
        nbytes, overflow = spec.nbytes, device.overflow
        if overflow and overflow.takes_from_disk(nbytes):
            nbytes, device = 0, overflow
        table.put_upload(tensor_id, Arriving(Value(table.account, spec, nbytes), device))
        table.recount()
    return _write(table, tensor_id, 0, memoryview(b""))


def _write(table: TensorTable, tensor_id: int, offset: int, data: memoryview) -> int:
    """The entry is looked up for each chunk, so that a free takes effect at once."""
    entry = table.entry(tensor_id)
    if isinstance(entry, Arriving):
        entry.assembly.write(offset, data)
        return entry.assembly.received
    nbytes = table.read(tensor_id).spec.nbytes
    if offset + len(data) > nbytes:
        raise InvalidValueError(f"the upload goes on past its {nbytes} bytes")
    return nbytes


async def _receive_by_ring(
    rpc: Rpc, attachment: Attachment, tensor_id: int, offset: int, part: pb.InRing
) -> None:
    def take(position: int, size: int, ring: "Ring") -> None:
        entry = attachment.table.entry(tensor_id)
        if not isinstance(entry, Arriving):
            raise InvalidValueError("the upload is already finished")
        entry.assembly.fill(position, size, ring.take)

    def receive(ring: "Ring") -> None:
        position = offset
        for size in ring.arrivals(part.size):
            take(position, size, ring)
            position += size
            attachment.last_used = time.monotonic()

    if (loan := _free_ring(rpc, attachment, part.ring)) is None:
        raise NotFoundError("the ring is unknown or in use")
    with loan.claimed():
        await loan.carry(receive)


async def _finish(table: TensorTable, tensor_id: int) -> None:
    entry = table.entries.get(tensor_id)
    if not (isinstance(entry, Arriving) and entry.assembly.is_complete):
        return
    value = entry.value
    if isinstance(entry.assembly, StoredAssembly):
        moving.replace_array(value, entry.assembly.array(), entry.device)
    elif entry.device.is_numpy:
        value.array = entry.assembly.array()
        moving.to_device(value, entry.device)
    else:  # a resumed upload may get here while the first is still in its thread
        array = await asyncio.to_thread(entry.device.from_numpy, entry.assembly.array())
        if table.entries.get(tensor_id) is entry:
            moving.replace_array(value, array, entry.device)
    if table.entries.get(tensor_id) is entry and table.entries.pop(tensor_id, None) is entry:
        table.put_upload(tensor_id, value)  # a free that comes in between is an early one


async def download(rpc: Rpc) -> None:
    request = pb.DownloadRequest.FromString(await rpc.request())
    attachment = rpc.attachment(request.attachment)
    with attachment.transferring(rpc.peer):
        await attachment.wait_for_batch(request.after_sequence)
        await _send(attachment, request, rpc)


async def _send(attachment: Attachment, request: pb.DownloadRequest, rpc: Rpc) -> None:
    try:
        values = [attachment.table.read(tensor_id) for tensor_id in request.ids]
    except FailedValueError as failed:
        await rpc.write(pb.Chunk(failure=failed.failure).SerializeToString())
        return
    offset = request.offset
    if offset > sum(value.spec.nbytes for value in values):
        raise InvalidValueError(f"the offset {offset} is past the end of the data")
    may_compress = request.HasField("link_speed") and compression.is_available()
    speed = LinkSpeed.from_message(request.link_speed)
    while values:  # each is let go once it is sent, so that it can be spilled again
        value = values.pop(0)
        try:
            if rpc.host.spiller.is_absent(value):
                await asyncio.to_thread(fetch, [value])
            if device := streaming(value):
                await device.finish(value.array)
                await rpc.write(pb.Chunk(tensor=moving.header(value)).SerializeToString())
                async for piece in _streamed(value, device, attachment.table.account, offset):
                    await _send_piece(rpc, piece, value.spec.dtype.itemsize, speed, may_compress)
                    attachment.last_used = time.monotonic()
                offset = max(offset - value.spec.nbytes, 0)
                continue
            if not moving.is_on_host(value):
                await moving.device_of(value).finish(value.array)
                value = await asyncio.to_thread(moving.on_host, value, attachment.table.account)
        except Error as error:
            await rpc.write(pb.Chunk(failure=failure_of(error)).SerializeToString())
            return
        array = value.array
        header = tensors.encode_header(array, array.dtype)
        await rpc.write(pb.Chunk(tensor=header).SerializeToString())
        size = array.nbytes - offset
        if size >= _MIN_RING_BYTES and (loan := _free_ring(rpc, attachment, request.ring)):
            with loan.claimed():
                part = pb.InRing(ring=request.ring, size=size)
                await rpc.write(pb.Chunk(in_ring=part).SerializeToString())
                await loan.carry(functools.partial(_send_by_ring, attachment, array, offset))
        else:
            for piece in chunks.pieces(array, array.dtype, offset):
                await _send_piece(rpc, piece, array.itemsize, speed, may_compress)
                attachment.last_used = time.monotonic()
        offset = max(offset - array.nbytes, 0)
        del array


async def _streamed(
    value: Value, device: SpreadDevice, account: Account, offset: int
) -> AsyncIterator[memoryview]:
    """A slab at a time, so that it need not fit in the server's memory."""
    spec, order = value.spec, value.spec.order or ()
    _room = await asyncio.to_thread(Value, account, specs.UNKNOWN, 2 * device.slab_bytes)
    size = device.slab_bytes // spec.dtype.itemsize
    for place in cutting.runs(tuple(spec.shape[axis] for axis in order), size):
        if offset < (nbytes := math.prod(map(len, place)) * spec.dtype.itemsize):
            ranges = tuple(place[i] for i in layout.inverse(order))
            slab = await asyncio.to_thread(device.fetch, value.array, ranges)
            for piece in chunks.pieces(slab.transpose(order).reshape(-1), spec.dtype, offset):
                yield piece
        offset = max(offset - nbytes, 0)


async def _send_piece(
    rpc: Rpc, piece: memoryview, itemsize: int, speed: LinkSpeed, may_compress: bool
) -> None:
    began, compressed = time.perf_counter(), None
    if may_compress and speed.is_slow:
        compressed = await asyncio.to_thread(compression.compress, piece, itemsize, speed.pace)
    codec_seconds = time.perf_counter() - began if compressed else 0
    parts = [compressed] if compressed else chunks.serialized_parts(piece)
    await rpc.write_joined(parts)
    speed.note(sum(map(len, parts)), time.perf_counter() - began, codec_seconds)


def _send_by_ring(attachment: Attachment, array: Array, offset: int, ring: "Ring") -> None:
    for _ in ring.send(chunks.pieces(array, array.dtype, offset)):
        attachment.last_used = time.monotonic()
