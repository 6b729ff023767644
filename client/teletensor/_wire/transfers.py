"""Moves large arrays beside the stream. A transfer that is cut goes on from its offset."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import grpc

from teletensor._wire import handshake
from teletensor._wire.link import Link
from teletensor._wire.outbox import PATIENCE_SECONDS, Batch
from teletensor_protocol import chunks, tensors
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import UnavailableError, quote, translating
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_protocol.v1.data_pb2 import Tensor

_RETRY_SECONDS = 0.1


class _Retries:
    """Lets a transfer try again for as long as it makes progress."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._progress = -1
        self._deadline = 0.0

    def survive(self, error: grpc.RpcError, progress: int) -> None:
        link = self._link
        link.outbox.raise_if_failed()
        if refusal := handshake.verdict(error, link.address):
            raise refusal from None
        if progress > self._progress:
            self._progress, self._deadline = progress, time.monotonic() + PATIENCE_SECONDS
        if time.monotonic() > self._deadline:
            raise UnavailableError(
                f"lost the connection to {link.description} ({quote(error.details())})"
            ) from None
        time.sleep(_RETRY_SECONDS)
        link.outbox.raise_if_failed()


def upload(link: Link, tensor_id: int, array: Array, dtype: DType) -> None:
    call: Any = link.channel.stream_unary(f"{handshake.SERVICE}/Upload")
    tensor = tensors.encode_header(array, dtype)

    def send(offset: int, data: Iterable[bytes]) -> int:
        def messages() -> Iterator[bytes]:
            header = pb.UploadHeader(
                attachment=link.welcome.attachment, id=tensor_id, tensor=tensor, offset=offset
            )
            yield pb.Chunk(upload=header).SerializeToString()
            for chunk in data:
                link.bytes_sent += len(chunk)
                yield chunk

        link.round_trips += 1
        answer = call(messages(), metadata=link.address.metadata)
        return pb.UploadResponse.FromString(answer).received

    retries = _Retries(link)
    offset, was_cut = 0, False
    while True:
        try:
            if was_cut:
                offset = send(0, ())  # asks how much arrived
            send(offset, chunks.split(array, dtype, offset))
            return
        except grpc.RpcError as error:
            retries.survive(error, offset)
            was_cut = True


def download(link: Link, ids: Sequence[int], after: Batch) -> list[Array]:
    """The arrays as they are once the batch has run, in one round trip."""
    call: Any = link.channel.unary_stream(f"{handshake.SERVICE}/Download")
    request = pb.DownloadRequest(
        attachment=link.welcome.attachment, ids=ids, after_sequence=after.sequence
    )
    assemblies: list[chunks.Assembly] = []
    retries = _Retries(link)
    while True:
        request.offset = sum(assembly.received for assembly in assemblies)
        link.round_trips += 1
        stream = call(request.SerializeToString(), metadata=link.address.metadata)
        try:
            failure = _assemble(link, stream, assemblies)
            break
        except grpc.RpcError as error:
            retries.survive(error, sum(assembly.received for assembly in assemblies))
        finally:
            stream.cancel()
    if failure is not None:
        link.outbox.wait_for_reply(after)  # by then the failure's call site is known
        raise link.outbox.error_for(failure)
    if len(assemblies) != len(ids) or not all(assembly.is_complete for assembly in assemblies):
        raise UnavailableError(f"{link.description} ended a download early")
    return [assembly.array() for assembly in assemblies]


def _allocate(header: Tensor) -> chunks.Assembly:
    with translating("resolve"):  # this machine may have less memory than the server
        return chunks.Assembly(tensors.decode_header(header))


def _assemble(
    link: Link, stream: Iterable[bytes], assemblies: list[chunks.Assembly]
) -> pb.Failure | None:
    current = -1
    for serialized in stream:
        link.bytes_received += len(serialized)
        chunk = chunks.parse(serialized)
        if isinstance(chunk, memoryview):
            assemblies[current].write(assemblies[current].received, chunk)
        elif chunk.HasField("failure"):
            return chunk.failure
        else:
            current += 1
            if current == len(assemblies):
                assemblies.append(_allocate(chunk.tensor))
    return None
