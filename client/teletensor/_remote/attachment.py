"""This client's place in a server's context: the target that really runs ops."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from teletensor._core import dispatch
from teletensor._core.device_target import (
    ContextSettings,
    DeviceTable,
    DeviceTarget,
    PlacementPriority,
    ServerTarget,
)
from teletensor._core.values import Cell, Value
from teletensor._remote.encoder import Encoder
from teletensor._transport import sites, transfers, upload_cache
from teletensor._transport.link import Link
from teletensor._transport.outbox import Batch
from teletensor._transport.peeks import Peeks
from teletensor_protocol import layout, ops, specs, tensors
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import Error, InvalidValueError
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1 import service_pb2 as pb

T = TypeVar("T")

# Up to this size an array travels on the stream; a larger one goes in chunks beside it.
INLINE_BYTES = 1 << 20
# Awaited commands whose changes are saved at close.
_LASTING = ("delete_name", "publish", "register_function", "remove_function", "submit_job")
# Those whose waits can raise another op's failure, and lose nothing by it.
_TAKING_DROPPED = ("describe", "get_name", "get_published", "list_names", "load", "save")


class Attachment(Encoder):
    """It stands for the server's first device, and has a `_Sibling` for each of the others."""

    home: "Attachment"

    def __init__(self, link: Link, context: ContextSettings) -> None:
        first, *others = link.welcome.devices
        self._join(link, context, first, self)
        self.devices = DeviceTable([self, *(_Sibling(self, name) for name in others)])
        self.peeks = Peeks(link)
        weakref.finalize(self, setattr, link, "is_abandoned", True).atexit = False

    def _join(self, link: Link, context: ContextSettings, name: str, home: "Attachment") -> None:
        super().__init__(
            name,
            home,
            PlacementPriority.CLUSTER if name.startswith("cluster:") else PlacementPriority.PLAIN,
        )
        self.link = link
        self.context = context  # while a handle lives, `connect` must find its context again
        self.free = link.outbox.dropped.append
        self.outbox = link.outbox
        self.blocks = {}
        self.wire_name = "" if home is self else name
        self._start_encoding()

    def check_usable(self, value: Value | None = None) -> None:
        if self.outbox.error is not None:
            self.outbox.raise_if_failed()

    def _new_value(self, spec: Spec) -> Value:
        """The caller holds the lock."""
        self.home.next_id += 1
        return Value(self, self.home.next_id - 1, spec)

    def reserve_ids(self, count: int) -> int:
        """The first of a run of unused ids, for a command to give to the arrays that it makes."""

        def reserve() -> int:
            self.home.next_id += count
            return self.home.next_id - count

        return self.outbox.locked(reserve)

    def put(self, array: Array, dtype: DType) -> Value:
        uploads = self.outbox.uploads
        is_reusable = array.nbytes >= upload_cache.MIN_BYTES and array.dtype == dtype
        entry = uploads.entry_for_upload(array, self.wire_name) if is_reusable else None
        if entry is None:
            return self._upload(array, dtype)
        order = specs.order_of(array)
        ordered = array.transpose(order) if order else array
        if (kept := entry.find(ordered)) is not None:
            # BLAS rounds the product of one buffer with itself in a way of its own.
            return self._copy(self._stand_in(kept))
        if not (entry.is_worth_keeping and uploads.make_room(array.nbytes)):
            return self._upload(array, dtype)
        data = ordered.tobytes()  # which is what is sent, whatever other threads write meanwhile
        ordered = np.ndarray(ordered.shape, dtype, data)
        kept = self._upload(ordered.transpose(layout.inverse(order)) if order else ordered, dtype)
        _keep(entry, data, kept)
        return self._stand_in(kept)

    def _note_download(self, value: Value, array: Array) -> None:
        uploads = self.outbox.uploads
        entry = uploads.entry_for_download(array, self.wire_name)
        if (
            entry
            and value.spec == specs.spec_of(array, array.dtype)
            and uploads.make_room(array.nbytes)
        ):
            # A copy, or the next update of the value could not be made in place.
            _keep(entry, array.transpose(value.spec.order).tobytes(), self._copy(value))

    def _copy(self, value: Value) -> Value:
        return dispatch.unobserved(self, ops.manipulation.copy, (), [value])[0]

    def _stand_in(self, kept: Value) -> Value:
        value = kept.alias(kept.spec, None)
        value.owner = self
        return value

    def _upload(self, array: Array, dtype: DType) -> Value:
        outbox = self.outbox
        if array.size * dtype.itemsize <= INLINE_BYTES:
            command = pb.Command()
            tensors.write(command.put.tensor, array, dtype)
            return outbox.locked(self._record_put, command, sites.caller(2))
        value = outbox.locked(self._new_value, specs.spec_of(array, dtype))
        value.site = sites.caller(2)
        outbox.uploads.note_allocation(value.spec.nbytes)
        after = outbox.locked(self._make_room)
        transfers.upload(self.link, value.id, array, dtype, self.wire_name, after)
        outbox.locked(self._take_credit, value.spec.nbytes)
        return value

    def _record_put(self, command: pb.Command, site: sites.Site) -> Value:
        outbox, put = self.outbox, command.put
        if outbox.deferred:
            outbox.keep_deferred()
        batch = outbox.batch()
        value = self._new_value(tensors.decode_header(put.tensor))
        value.site = batch.sites[value.id] = site
        put.id, put.device = value.id, self.wire_name
        batch.add_command(command)
        return value

    def _make_room(self) -> int:
        """Sends the frees ahead of an upload, and gives their batch if it can be waited for."""
        self.outbox.keep_deferred()
        batch = self.outbox.batch()
        self.outbox.send_now()
        self.outbox.wait_for_credit()
        return 0 if self.outbox.keeps_batch else batch.sequence

    def _take_credit(self, nbytes: int) -> None:
        """An upload holds credit until earlier work has run."""
        self.outbox.batch().nbytes += nbytes

    def infer_shape(self, value: Value) -> None:
        if not value.spec.is_known:
            [header] = self.request(describe=pb.ResolveRequest(ids=[value.id])).described.tensors
            value.spec = tensors.decode_header(header)._replace(form=value.spec.form)
            self.home.counts.share_length(value)

    def _take(self, value: Value, owner: DeviceTarget) -> Value:
        return owner.hand_over(value, self)

    def hand_over(self, value: Value, taker: ServerTarget) -> Value:
        """The server itself copies an input that is on another of its devices."""
        if taker.home is not self.home:
            raise InvalidValueError(
                "the handles belong to different contexts; copy one across with "
                "tt.asarray(x.resolve(), device=y.device)"
            )
        return value

    def side_by_side(self, count: int, work: Callable[[], T]) -> T:
        """As `atomic`, for work that is `count` independent ops, which may then run at once."""

        def announced() -> T:
            self.post(together=pb.Together(count=count))
            return work()

        return self.atomic(announced)

    def holding(self, cells: Sequence[Cell], work: Callable[[], T]) -> T:
        """Runs `work` inside `atomic`, with no other client's update of these variables in it."""
        try:
            self.post(hold=pb.Hold(ids=[cell.value.id for cell in cells]))
            return work()
        finally:
            self.post(hold=pb.Hold())

    def recover(self, cell: Cell) -> None:
        def last_good() -> Value:
            value = self._new_value(cell.value.spec)
            self.post(recover=pb.Recover(id=cell.value.id, output=value.id))
            return value

        cell.warn_readers()
        self.atomic(lambda: self.rebind(cell, last_good()))

    def resolve(self, values: Sequence[Value]) -> list[Array]:
        arrays = self._download(values)
        if arrays and arrays[0].nbytes >= upload_cache.MIN_BYTES and values[0].owner is self:
            self._note_download(values[0], arrays[0])
        return arrays

    def _download(self, values: Sequence[Value]) -> list[Array]:
        outbox, ids, nbytes = self.outbox, [], 0
        for value in values:
            ids.append(value.id)
            nbytes += INLINE_BYTES + 1 if value.spec.strides is None else value.spec.nbytes
        self._count_wait()
        batch = outbox.locked(self._send_reads, ids if nbytes <= INLINE_BYTES else [])
        if nbytes > INLINE_BYTES:
            total = nbytes if all(x.spec.is_known for x in values) else None
            arrays = transfers.download(self.link, ids, batch, total, keep=values)
            for value, array in zip(values, arrays, strict=True):
                if not value.spec.is_known:
                    value.spec = specs.spec_of(array, array.dtype)._replace(form=value.spec.form)
            return arrays
        self.link.round_trips += 1
        reply = outbox.wait_for_reply(batch)
        outbox.raise_dropped(reply)
        if reply.HasField("read_failure"):
            raise outbox.error_for(reply.read_failure)
        return [tensors.decode_expected(reply.tensors[i], x.spec) for i, x in enumerate(values)]

    def _send_reads(self, ids: list[int], takes_dropped: bool = True) -> Batch:
        batch = self.outbox.batch()
        batch.reads, batch.takes_dropped = ids, takes_dropped
        self.outbox.send_now()
        return batch

    def summarize(self, value: Value) -> tuple[str, Error | None]:
        summary = self.request(summarize=pb.SummarizeRequest(id=value.id)).summary
        failed = summary.HasField("failure")
        return summary.text, self.outbox.error_for(summary.failure) if failed else None

    def post(self, *, lasting: bool = False, **command: Any) -> None:
        """Queues a `Command`, without waiting. Closing the context waits for a `lasting` one."""
        self.outbox.locked(self._queue_command, pb.Command(**command), lasting)

    def _queue_command(self, command: pb.Command, is_lasting: bool) -> None:
        self.outbox.batch().add_command(command)
        if is_lasting:
            self._note_lasting()

    def flush(self) -> int:
        """Sends all queued work, and gives the number of its last batch."""
        return self.outbox.locked(self._send_reads, [], False).sequence

    def request(self, *, counted: bool = True, **command: Any) -> pb.Result:
        """Sends a `Command` at once, behind all queued work, and waits for its result."""
        return self.start(counted=counted, **command)()

    def start(self, *, counted: bool = True, **command: Any) -> Callable[[], pb.Result]:
        """As `request`, but the waiting is left to the function that it returns."""
        outbox = self.outbox
        if counted and "file" not in command:  # a large file takes many calls
            self._count_wait()
        batch, index = outbox.locked(self._send_command, pb.Command(**command))

        def wait() -> pb.Result:
            self.link.round_trips += counted
            reply = outbox.wait_for_reply(batch)
            outbox.raise_dropped(reply)
            result = reply.results[index]
            if result.HasField("failure"):
                raise outbox.error_for(result.failure)
            return result

        return wait

    def _send_command(self, command: pb.Command) -> tuple[Batch, int]:
        self.outbox.keep_deferred()
        batch = self.outbox.batch()
        index, kind = batch.add_command(command), command.WhichOneof("kind")
        batch.takes_dropped = kind in _TAKING_DROPPED
        if kind in _LASTING:
            self._note_lasting()
        self.outbox.send_now()
        return batch, index


def _keep(entry: upload_cache.Entry, data: bytes, value: Value) -> None:
    value.owner = None  # type: ignore[assignment]  # the link must not keep its context alive
    entry.kept = data, value


def attachment_of(target: DeviceTarget) -> Attachment:
    """The first device of the target's context."""
    assert isinstance(target.home, Attachment)
    return target.home


class _Sibling(Attachment):
    """Another device of the same attachment. Its ops join the same queue, and take the same ids."""

    def __init__(self, home: Attachment, name: str) -> None:
        self._join(home.link, home.context, name, home)
