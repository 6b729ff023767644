"""Opens a Parquet file as a table, whose groups of rows are its row groups."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks
from teletensor_server.storage.formats.arrow.table import BYTES_IN_BATCH, TEXTS, Table
from teletensor_server.storage.formats.parquet import partitions
from teletensor_server.storage.formats.parquet.pages import Pages, footer_length
from teletensor_server.storage.formats.stored import Contents


@contextlib.contextmanager
def read(location: Location, request: LoadRequest, job: Job) -> Iterator[Contents]:
    options = {"buffer_size": 1 << 18, "pre_buffer": False, "page_checksum_verification": True}
    with (
        location.open() as file,
        blocks.reserving(job, blocks.BYTES_FOR_METADATA * footer_length(file)),
    ):
        parquet = pq.ParquetFile(file, **options)
        schema, pages = parquet.schema_arrow, Pages(file, job)
        # As dictionaries, so that a long text is not repeated for each of its rows.
        if texts := [x.name for x in schema if x.type in TEXTS and not pages.has_deltas(x.name)]:
            parquet = pq.ParquetFile(
                file, metadata=parquet.metadata, read_dictionary=texts, **options
            )
        keys = partitions.keys_of(location, request)
        yield Table(_RowGroups(parquet, pages, job), schema, keys, request, job).contents()


def _names_other_files(metadata: Any) -> bool:
    """pyarrow ignores a column's `file_path`, and would read this file's bytes in its place.

    Asking for a column's metadata aborts the process if that is damaged. So the paths are blanked
    instead, which adds two bytes for each that is absent, and takes away any that is there.
    """

    def size() -> int:
        counter = pa.MockOutputStream()
        metadata.write_metadata_file(counter)
        return int(counter.size())

    before = size()
    metadata.set_file_path("")
    return size() - before not in (0, 2 * metadata.num_row_groups * metadata.num_columns)


class _RowGroups:
    def __init__(self, file: Any, pages: Pages, job: Job) -> None:
        self._file, self._pages, self._job = file, pages, job
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        self.lengths: list[int] = [group.num_rows for group in groups]
        if _names_other_files(file.metadata):
            raise InvalidValueError("its data is in other files, which are never opened")

    def batches(self, group: int, names: Sequence[str], rows: int) -> Iterator[Any]:
        yield from self._file.iter_batches(rows, [group], names, use_threads=False)

    def reserving(
        self, group: int, names: Sequence[str], rows: int, row_size: int | None = None
    ) -> contextlib.AbstractContextManager[None]:
        """Lists that are longer than they should be can be in any."""
        count, nbytes = self.lengths[group], 0
        for chunk in self._pages.chunks(group, names):
            size = chunk.values // count if row_size is None else row_size
            batch = min(rows, count) * size + max(chunk.values - count * size, 0)
            nbytes += chunk.held_bytes + BYTES_IN_BATCH * min(batch, chunk.values)
        return blocks.reserving(self._job, nbytes)
