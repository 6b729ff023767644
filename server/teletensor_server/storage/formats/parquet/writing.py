"""Writes a table, a row group at a time."""

import pyarrow.parquet as pq

from teletensor_protocol.v1.formats_pb2 import SaveRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats.arrow import columns
from teletensor_server.storage.formats.stored import Arrays, by_name

_PAGE_BYTES = 1 << 20  # pyarrow's default


def write(location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None:
    pages = 4 * min(_PAGE_BYTES, sum(array.nbytes for array in by_name(arrays).values()))
    with (
        columns.in_batches(arrays, request, job, "Parquet", pages) as (schema, batches),
        location.writing(job) as file,
        pq.ParquetWriter(file, schema, write_page_checksum=True, use_dictionary=False) as writer,
    ):
        for batch in batches:
            writer.write_batch(batch)
            del batch
