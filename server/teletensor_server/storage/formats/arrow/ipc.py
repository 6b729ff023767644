"""Reads Arrow's IPC files and streams, and writes its files."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.v1.formats_pb2 import LoadRequest, SaveRequest
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks
from teletensor_server.storage.formats.arrow import columns
from teletensor_server.storage.formats.arrow.messages import Messages
from teletensor_server.storage.formats.arrow.table import BYTES_IN_BATCH, Table
from teletensor_server.storage.formats.stored import Arrays, Contents, by_name


@contextlib.contextmanager
def read(location: Location, request: LoadRequest, job: Job) -> Iterator[Contents]:
    with location.open() as file:
        messages = Messages(file, job)
        held = blocks.BYTES_FOR_METADATA * messages.metadata_bytes + messages.dictionary_bytes
        with blocks.reserving(job, held):
            groups = _RecordBatches(file, messages, job)
            yield Table(groups, groups.schema, {}, request, job).contents()


class _RecordBatches:
    def __init__(self, file: Any, messages: Messages, job: Job) -> None:
        self._file, self._messages, self._job = file, messages, job
        self.lengths = messages.lengths
        self._open([])
        self.schema = self._reader.schema

    def _open(self, fields: list[int]) -> None:
        """With no fields, it reads all."""
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        self._file.seek(0)
        opener = pa.ipc.open_stream if self._messages.is_stream else pa.ipc.open_file
        self._reader = opener(self._file, options=options)
        self._fields = fields
        self._next, self._position = 0, self._file.tell()  # of a stream

    def _fields_of(self, names: Sequence[str]) -> list[int]:
        return sorted(map(self.schema.get_field_index, names))

    def _reserving_batch(
        self, group: int, fields: list[int], more: int = 0
    ) -> contextlib.AbstractContextManager[None]:
        nbytes = self._messages.batch_bytes(group, self.schema, fields)
        return blocks.reserving(self._job, nbytes + more)

    def reserving(
        self, group: int, names: Sequence[str], rows: int, row_size: int | None = None
    ) -> contextlib.AbstractContextManager[None]:
        count = min(rows, self.lengths[group]) * (row_size or 1) * len(names)
        return self._reserving_batch(group, self._fields_of(names), BYTES_IN_BATCH * count)

    def batches(self, group: int, names: Sequence[str], rows: int) -> Iterator[Any]:
        fields = self._fields_of(names)
        if fields != self._fields or group < self._next:
            self._open(fields)
        if self._messages.is_stream:
            while self._next < group:  # it can only be read in order
                stop_if_cancelled(self._job)
                with self._reserving_batch(self._next, fields):
                    self._read_next()
            batch = self._read_next()
        else:
            batch = self._reader.get_batch(group)
        batch.validate(full=True)  # pyarrow would follow a damaged offset out of its buffer
        if len(batch) != self.lengths[group]:
            raise InvalidValueError(f"batch {group} has another length than it claims")
        return (batch.slice(start, rows) for start in range(0, len(batch), rows))

    def _read_next(self) -> Any:
        self._file.seek(self._position)
        batch = self._reader.read_next_batch()
        self._next, self._position = self._next + 1, self._file.tell()
        return batch


def write(location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None:
    options = pa.ipc.IpcWriteOptions(
        compression="zstd" if request.compress else None, use_threads=False
    )
    # The batch as it is compressed, and as Python's file takes it.
    nbytes = min(columns.BATCH_BYTES, sum(array.nbytes for array in by_name(arrays).values()))
    held = nbytes * (1 + request.compress)
    with (
        columns.in_batches(arrays, request, job, "Arrow", held) as (schema, batches),
        location.writing(job) as file,
        pa.ipc.new_file(file, schema, options=options) as writer,
    ):
        for batch in batches:
            writer.write_batch(batch)
            del batch
