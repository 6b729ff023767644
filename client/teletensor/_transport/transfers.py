"""Moves large arrays beside the stream. A transfer that is cut goes on from its offset."""

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import grpc

from teletensor._transport import handshake
from teletensor._transport.link import Link
from teletensor._transport.outbox import Batch
from teletensor._transport.progress import Reading
from teletensor._transport.retrying import RetryingCall
from teletensor_protocol import chunks, compression, tensors
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import UnavailableError, translating
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_protocol.v1.data_pb2 import Tensor

if TYPE_CHECKING:
    from teletensor_connect.rings import Ring

_MIN_TOUCHED_BYTES = 32 << 20  # less mostly comes from memory that the process has used before
_pool_lock = threading.Lock()  # only the calls' threads take it, and Ctrl-C never interrupts those


def upload(link: Link, tensor_id: int, array: Array, dtype: DType, device: str, after: int) -> None:
    """If it raises, whatever has arrived is freed, though a traceback may keep its Value."""
    try:
        _Upload(link, tensor_id, array, dtype, device, after).run()
    except BaseException:
        link.outbox.dropped.append(-tensor_id)
        raise


def download(
    link: Link, ids: Sequence[int], after: Batch, nbytes: int | None, keep: object
) -> list[Array]:
    """The arrays as they are once the batch has run, in one round trip."""
    outcome = _Download(link, ids, after, nbytes, keep).run()
    if isinstance(outcome, pb.Failure):
        link.outbox.raise_dropped(link.outbox.wait_for_reply(after))  # which tells the op's line
        raise link.outbox.error_for(outcome)
    after.await_reply()  # it was sent before the data
    if after.reply is not None:
        link.outbox.raise_dropped(after.reply)
    return outcome


def _ring_for(
    call: RetryingCall[Any], channel: grpc.Channel
) -> "contextlib.AbstractContextManager[Ring | None]":
    """Only a first attempt gets shared memory, since that may be what failed."""
    if not call.link.may_share_memory or call.failures:
        return contextlib.nullcontext()
    try:
        from teletensor._transport import rings
    except (ImportError, OSError):  # no descriptor is left to read it with
        return contextlib.nullcontext()
    link = call.link
    with _pool_lock:
        link.rings = link.rings or rings.RingPool(
            link.address, link.welcome.attachment, link.outbox
        )
    return link.rings.lending(channel, lambda: call.is_wanted)


def _may_compress(link: Link) -> bool:
    return link.is_remote and compression.is_available()


def _pump(call: RetryingCall[Any], ring: "Ring", steps: Iterator[None]) -> None:
    """If this stops early the server fails the call, which is how the transfer learns of it."""
    with contextlib.suppress(OSError):
        if all(call.is_wanted for _ in steps):
            return
    ring.hang_up()


class _Upload(RetryingCall[None]):
    def __init__(
        self, link: Link, tensor_id: int, array: Array, dtype: DType, device: str, after: int
    ) -> None:
        super().__init__(link)
        self._id, self._array, self._dtype, self._device = tensor_id, array, dtype, device
        self._after, self._sent = after, 0
        self._last_taken_at = 0.0

    def measure(self) -> Reading:
        total = self._array.size * self._dtype.itemsize
        return Reading("uploading", min(self._sent, total), total)

    def attempt(self, channel: grpc.Channel) -> None:
        try:
            with _ring_for(self, channel) as ring:
                if ring is not None:
                    self._send_by_ring(channel, ring)
                    return
        except grpc.RpcError as error:
            # The server may just have taken the ring back. If more is missing, it says so again.
            if error.code() is not grpc.StatusCode.NOT_FOUND or not self.is_wanted:
                raise
        if self.failures:
            self.progress = self._send(channel, 0, ())  # asks how much has arrived
        self._send(channel, self.progress, chunks.pieces(self._array, self._dtype, self.progress))
        # Buffers on the way can take a whole array at once, so only the answer shows a slow link.
        draining = time.perf_counter() - self._last_taken_at - self.link.handshake_seconds
        self.link.upload_speed.note(0, max(draining, 0))

    def _send(self, channel: grpc.Channel, offset: int, pieces: Iterable[memoryview]) -> int:
        call: Any = channel.stream_unary(f"{handshake.SERVICE}/Upload")
        answer = call(self._messages(offset, pieces), metadata=self.link.address.metadata)
        return pb.UploadResponse.FromString(answer).received

    def _send_by_ring(self, channel: grpc.Channel, ring: "Ring") -> None:
        link = self.link

        def steps() -> Iterator[None]:
            for size in ring.send(chunks.pieces(self._array, self._dtype)):
                link.bytes_sent += size
                self._sent += size
                link.chunks_taken += 1
                yield

        def wake_if_refused(answer: Any) -> None:
            if answer.code() is not grpc.StatusCode.OK:
                ring.hang_up()

        part = pb.InRing(ring=ring.name, size=self._array.size * self._dtype.itemsize)
        messages = iter([self._header(0), pb.Chunk(in_ring=part).SerializeToString()])
        call: Any = channel.stream_unary(f"{handshake.SERVICE}/Upload")
        answer = call.future(messages, metadata=link.address.metadata)
        answer.add_done_callback(wake_if_refused)
        _pump(self, ring, steps())
        answer.result()

    def _header(self, offset: int) -> bytes:
        header = pb.UploadHeader(
            attachment=self.link.welcome.attachment,
            id=self._id,
            tensor=tensors.encode_header(self._array, self._dtype),
            offset=offset,
            device=self._device,
            after_sequence=self._after,
        )
        return pb.Chunk(upload=header).SerializeToString()

    def _messages(self, offset: int, pieces: Iterable[memoryview]) -> Iterator[bytes]:
        link, speed = self.link, self.link.upload_speed
        may_compress = link.welcome.takes_compressed and _may_compress(link)
        yield self._header(offset)
        self._sent, self._last_taken_at = offset, time.perf_counter()
        for piece in itertools.takewhile(lambda _: self.is_wanted, pieces):
            began, compressed = time.perf_counter(), None
            if may_compress and speed.is_slow:
                compressed = compression.compress(piece, self._dtype.itemsize, speed.pace)
            codec_seconds = time.perf_counter() - began if compressed else 0
            chunk = compressed or chunks.serialize(piece)
            link.bytes_sent += len(chunk)
            yield chunk
            self._last_taken_at = time.perf_counter()
            speed.note(len(chunk), self._last_taken_at - began, codec_seconds)
            self._sent += len(piece)
            link.chunks_taken += 1


class _Download(RetryingCall[list[Array] | pb.Failure]):
    def __init__(
        self, link: Link, ids: Sequence[int], after: Batch, nbytes: int | None, keep: object
    ) -> None:
        super().__init__(link)
        self._nbytes = nbytes
        self._request = pb.DownloadRequest(
            attachment=link.welcome.attachment, ids=ids, after_sequence=after.sequence
        )
        self._keep = keep  # the server must not be told to free these before the thread ends
        self._assemblies: list[chunks.Assembly] = []

    def measure(self) -> Reading | None:
        """Until the first header comes, it is the ops that are being waited for."""
        if not (assemblies := self._assemblies[:]):
            return None
        if self._nbytes is None and len(assemblies) == len(self._request.ids):
            self._nbytes = sum(x.spec.nbytes for x in assemblies)
        return Reading("downloading", self.progress, self._nbytes)

    def attempt(self, channel: grpc.Channel) -> list[Array] | pb.Failure:
        call: Any = channel.unary_stream(f"{handshake.SERVICE}/Download")
        with _ring_for(self, channel) as ring:
            self._request.offset, self._request.ring = self.progress, ring.name if ring else ""
            if _may_compress(self.link):
                self._request.link_speed.CopyFrom(self.link.download_speed.to_message())
            stream = call(self._request.SerializeToString(), metadata=self.link.address.metadata)
            try:
                wanted = itertools.takewhile(lambda _: self.is_wanted, stream)
                failure = self._assemble(wanted, ring)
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

    def _assemble(self, stream: Iterable[bytes], ring: "Ring | None") -> pb.Failure | None:
        current, assemblies, ready_at = -1, self._assemblies, 0.0
        for serialized in stream:
            arrived_at, codec_seconds = time.perf_counter(), 0.0
            self.link.bytes_received += len(serialized)
            chunk = chunks.parse(serialized)
            if isinstance(chunk, pb.Chunk) and chunk.HasField("compressed"):
                chunk = compression.decompress(chunk.compressed)
                codec_seconds = time.perf_counter() - arrived_at
            if isinstance(chunk, memoryview):
                waited = arrived_at - ready_at + codec_seconds
                self.link.download_speed.note(len(serialized), waited, codec_seconds)
                assemblies[current].write(assemblies[current].received, chunk)
                self.progress += len(chunk)
            elif chunk.HasField("failure"):
                return chunk.failure
            elif ring is not None and chunk.HasField("in_ring"):
                _pump(self, ring, self._receive(ring, chunk.in_ring.size, assemblies[current]))
            else:
                current += 1
                if current == len(assemblies):
                    assemblies.append(self._allocate(chunk.tensor))
            ready_at = time.perf_counter()
        return None

    def _receive(self, ring: "Ring", total: int, assembly: chunks.Assembly) -> Iterator[None]:
        for size in ring.arrivals(total):
            assembly.fill(assembly.received, size, ring.take)
            self.progress += size
            self.link.bytes_received += size
            yield

    def _allocate(self, header: Tensor) -> chunks.Assembly:
        with translating("resolve"):  # this machine may have less memory than the server
            assembly = chunks.Assembly(tensors.decode_header(header))
        if self.link.is_remote and assembly.spec.nbytes >= _MIN_TOUCHED_BYTES:
            touch = functools.partial(assembly.touch_pages, lambda: self.is_wanted)
            with contextlib.suppress(RuntimeError):  # no thread can be started
                threading.Thread(target=touch, name="teletensor-pages", daemon=True).start()
        return assembly
