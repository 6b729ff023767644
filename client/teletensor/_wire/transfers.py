"""Moves large arrays beside the stream. A transfer that is cut goes on from its offset."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import grpc

from teletensor._wire import handshake
from teletensor._wire.errands import Errand
from teletensor._wire.link import Link
from teletensor._wire.outbox import Batch
from teletensor_protocol import chunks, tensors
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import UnavailableError, translating
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_protocol.v1.data_pb2 import Tensor


def upload(link: Link, tensor_id: int, array: Array, dtype: DType, device: str = "") -> None:
    """If it raises, whatever has arrived is freed, though a traceback may keep its Value."""
    try:
        _Upload(link, tensor_id, array, dtype, device).run()
    except BaseException:
        link.outbox.dropped.append(-tensor_id)
        raise


def download(link: Link, ids: Sequence[int], after: Batch, keep: object) -> list[Array]:
    """The arrays as they are once the batch has run, in one round trip."""
    outcome = _Download(link, ids, after, keep).run()
    if isinstance(outcome, pb.Failure):
        link.outbox.wait_for_reply(after)  # by then the failure's call site is known
        raise link.outbox.error_for(outcome)
    return outcome


class _Upload(Errand[None]):
    def __init__(self, link: Link, tensor_id: int, array: Array, dtype: DType, device: str) -> None:
        super().__init__(link)
        self._id, self._array, self._dtype, self._device = tensor_id, array, dtype, device

    def attempt(self, channel: grpc.Channel) -> None:
        if self.failures:
            self.progress = self._send(channel, 0, ())  # asks how much has arrived
        self._send(channel, self.progress, chunks.split(self._array, self._dtype, self.progress))

    def finish(self) -> None:
        if not self.is_wanted:  # the caller's free may have overtaken the header
            self.link.outbox.dropped.append(-self._id)

    def _send(self, channel: grpc.Channel, offset: int, data: Iterable[bytes]) -> int:
        call: Any = channel.stream_unary(f"{handshake.SERVICE}/Upload")
        answer = call(self._messages(offset, data), metadata=self.link.address.metadata)
        return pb.UploadResponse.FromString(answer).received

    def _messages(self, offset: int, data: Iterable[bytes]) -> Iterator[bytes]:
        link, tensor = self.link, tensors.encode_header(self._array, self._dtype)
        header = pb.UploadHeader(
            attachment=link.welcome.attachment,
            id=self._id,
            tensor=tensor,
            offset=offset,
            device=self._device,
        )
        yield pb.Chunk(upload=header).SerializeToString()
        for chunk in itertools.takewhile(lambda _: self.is_wanted, data):
            link.bytes_sent += len(chunk)
            yield chunk
            link.chunks_taken += 1


class _Download(Errand[list[Array] | pb.Failure]):
    def __init__(self, link: Link, ids: Sequence[int], after: Batch, keep: object) -> None:
        super().__init__(link)
        self._request = pb.DownloadRequest(
            attachment=link.welcome.attachment, ids=ids, after_sequence=after.sequence
        )
        self._keep = keep  # the server must not be told to free these before the thread ends
        self._assemblies: list[chunks.Assembly] = []

    def attempt(self, channel: grpc.Channel) -> list[Array] | pb.Failure:
        call: Any = channel.unary_stream(f"{handshake.SERVICE}/Download")
        self._request.offset = self.progress
        stream = call(self._request.SerializeToString(), metadata=self.link.address.metadata)
        try:
            failure = self._assemble(itertools.takewhile(lambda _: self.is_wanted, stream))
        finally:
            stream.cancel()
        if failure is not None:
            return failure
        done = [assembly.array() for assembly in self._assemblies if assembly.is_complete]
        if len(done) != len(self._request.ids):
            raise UnavailableError(f"{self.link.description} ended a download early")
        return done

    def finish(self) -> None:
        self._keep, self._assemblies = None, []

    def _assemble(self, stream: Iterable[bytes]) -> pb.Failure | None:
        current, assemblies = -1, self._assemblies
        for serialized in stream:
            self.link.bytes_received += len(serialized)
            chunk = chunks.parse(serialized)
            if isinstance(chunk, memoryview):
                assemblies[current].write(assemblies[current].received, chunk)
                self.progress += len(chunk)
            elif chunk.HasField("failure"):
                return chunk.failure
            else:
                current += 1
                if current == len(assemblies):
                    assemblies.append(_allocate(chunk.tensor))
        return None


def _allocate(header: Tensor) -> chunks.Assembly:
    with translating("resolve"):  # this machine may have less memory than the server
        return chunks.Assembly(tensors.decode_header(header))
