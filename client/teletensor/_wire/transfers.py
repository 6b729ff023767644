"""Moves large arrays beside the stream. A transfer that is cut goes on from its offset."""

import functools
import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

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


T = TypeVar("T")


class _Transfer:
    """Runs on a thread of its own: Ctrl-C inside gRPC can leave one of its locks taken."""

    def __init__(self, link: Link, keep: object) -> None:
        self.is_wanted = True
        self._link = link
        self._keep = keep  # the server must not be told to free these before the thread ends
        self._progress = -1
        self._deadline = 0.0

    def run(self, work: Callable[["_Transfer"], T]) -> T:
        outcome: queue.SimpleQueue[T | Exception] = queue.SimpleQueue()

        def report() -> None:
            try:
                result: T | Exception = work(self)
            except Exception as error:
                result = error
            self._keep = None
            outcome.put(result)

        try:
            threading.Thread(target=report, name="teletensor-transfer", daemon=True).start()
            result = outcome.get()
        finally:
            self.is_wanted = False
        if isinstance(result, Exception):
            raise result
        return result

    def while_wanted(self, messages: Iterable[bytes]) -> Iterator[bytes]:
        return itertools.takewhile(lambda _: self.is_wanted, messages)

    def survive(self, error: grpc.RpcError, progress: int) -> None:
        """Returns if the transfer should try again, which it may while it makes progress."""
        link = self._link
        link.outbox.raise_if_failed()
        if refusal := handshake.verdict(error, link.address):
            raise refusal from None
        if progress > self._progress:
            self._progress, self._deadline = progress, time.monotonic() + PATIENCE_SECONDS
        if time.monotonic() > self._deadline or not self.is_wanted:
            raise UnavailableError(
                f"lost the connection to {link.description} ({quote(error.details())})"
            ) from None
        time.sleep(_RETRY_SECONDS)
        link.outbox.raise_if_failed()


def upload(link: Link, tensor_id: int, array: Array, dtype: DType, keep: object) -> None:
    _Transfer(link, keep).run(functools.partial(_upload, link, tensor_id, array, dtype))


def download(link: Link, ids: Sequence[int], after: Batch, keep: object) -> list[Array]:
    """The arrays as they are once the batch has run, in one round trip."""
    return _Transfer(link, keep).run(functools.partial(_download, link, ids, after))


def _upload(link: Link, tensor_id: int, array: Array, dtype: DType, transfer: _Transfer) -> None:
    call: Any = link.channel.stream_unary(f"{handshake.SERVICE}/Upload")
    tensor = tensors.encode_header(array, dtype)

    def send(offset: int, data: Iterable[bytes]) -> int:
        def messages() -> Iterator[bytes]:
            header = pb.UploadHeader(
                attachment=link.welcome.attachment, id=tensor_id, tensor=tensor, offset=offset
            )
            yield pb.Chunk(upload=header).SerializeToString()
            for chunk in transfer.while_wanted(data):
                link.bytes_sent += len(chunk)
                yield chunk

        link.round_trips += 1
        answer = call(messages(), metadata=link.address.metadata)
        return pb.UploadResponse.FromString(answer).received

    offset, was_cut = 0, False
    while True:
        try:
            if was_cut:
                offset = send(0, ())  # asks how much arrived
            send(offset, chunks.split(array, dtype, offset))
            return
        except grpc.RpcError as error:
            transfer.survive(error, offset)
            was_cut = True


def _download(link: Link, ids: Sequence[int], after: Batch, transfer: _Transfer) -> list[Array]:
    call: Any = link.channel.unary_stream(f"{handshake.SERVICE}/Download")
    request = pb.DownloadRequest(
        attachment=link.welcome.attachment, ids=ids, after_sequence=after.sequence
    )
    assemblies: list[chunks.Assembly] = []
    while True:
        request.offset = sum(assembly.received for assembly in assemblies)
        link.round_trips += 1
        stream = call(request.SerializeToString(), metadata=link.address.metadata)
        try:
            failure = _assemble(link, transfer.while_wanted(stream), assemblies)
            break
        except grpc.RpcError as error:
            transfer.survive(error, sum(assembly.received for assembly in assemblies))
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
