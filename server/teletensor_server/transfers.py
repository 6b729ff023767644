"""The Upload and Download RPCs, which move bulk data beside the stream."""

import grpc

from teletensor_protocol import chunks, tensors
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.memory import Value
from teletensor_server.registry import Registry
from teletensor_server.stream import Rpc
from teletensor_server.table import Arriving, FailedValueError, TensorTable


async def upload(registry: Registry, rpc: Rpc) -> bytes:
    first = await rpc.read()
    opening = None if first is grpc.aio.EOF else chunks.parse(first)
    if not isinstance(opening, pb.Chunk) or not opening.HasField("upload"):
        raise InvalidValueError("an upload starts with its header")
    header = opening.upload
    table = registry.find(header.attachment).table
    tensor_id = header.id or table.fresh_id()
    entry = _begin(table, tensor_id, header)
    if isinstance(entry, Value):  # it had all arrived, and only the answer was lost
        return pb.UploadResponse(id=tensor_id, received=entry.spec.nbytes).SerializeToString()
    try:
        await _fill(entry.assembly, header.offset, rpc)
    except BaseException:
        if not header.id:  # the caller never learnt the id, so could not resume or release it
            table.entries.pop(tensor_id, None)
        raise
    if entry.assembly.is_complete and table.entries.get(tensor_id) is entry:
        entry.value.array = entry.assembly.array()
        table.entries[tensor_id] = entry.value
    return pb.UploadResponse(id=tensor_id, received=entry.assembly.received).SerializeToString()


def _begin(table: TensorTable, tensor_id: int, header: pb.UploadHeader) -> Value | Arriving:
    spec = tensors.decode_header(header.tensor)
    entry = table.entries.get(tensor_id)
    if isinstance(entry, Arriving) and entry.value.spec == spec:
        return entry
    if isinstance(entry, Value) and entry.spec == spec:
        return entry
    table.check_free([tensor_id])
    if header.offset:
        raise InvalidValueError(f"a new upload starts at offset 0, not {header.offset}")
    arriving = table.entries[tensor_id] = Arriving(Value(table.account, spec, spec.nbytes))
    return arriving


async def _fill(assembly: chunks.Assembly, offset: int, rpc: Rpc) -> None:
    while (serialized := await rpc.read()) is not grpc.aio.EOF:
        data = chunks.parse(serialized)
        if not isinstance(data, memoryview):
            raise InvalidValueError("after its header, an upload holds only data")
        assembly.write(offset, data)
        offset += len(data)


async def download(registry: Registry, request: pb.DownloadRequest, rpc: Rpc) -> None:
    attachment = registry.find(request.attachment)
    await attachment.wait_for_batch(request.after_sequence)
    try:
        values = [attachment.table.read(tensor_id) for tensor_id in request.ids]
    except FailedValueError as failed:
        await rpc.write(pb.Chunk(failure=failed.failure).SerializeToString())
        return
    offset = request.offset
    if offset > sum(value.array.nbytes for value in values):
        raise InvalidValueError(f"the offset {offset} is past the end of the data")
    for value in values:
        array = value.array
        header = tensors.encode_header(array, array.dtype)
        await rpc.write(pb.Chunk(tensor=header).SerializeToString())
        for chunk in chunks.split(array, array.dtype, offset):
            await rpc.write(chunk)
        offset = max(offset - array.nbytes, 0)
