"""Writes a table, a row group at a time."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, UnsupportedDTypeError
from teletensor_protocol.v1.formats_pb2 import SaveRequest
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks, tables
from teletensor_server.storage.formats.parquet.reading import MATRIX_MARK
from teletensor_server.storage.formats.stored import UNNAMED, Arrays, by_name

_ROW_GROUP_BYTES = 32 << 20
_BYTES_FOR_COLUMN = 4096  # in each row group that is written: its objects and its metadata
_PAGE_BYTES = 1 << 20  # pyarrow's default


def write(location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None:
    is_matrix = not isinstance(arrays, dict) and arrays.ndim == 2
    named = list(by_name(arrays).values())
    width = named[0].shape[1] if is_matrix else len(named)
    row_bytes = sum(array[:1].nbytes for array in named if array.ndim)
    rows = max(_ROW_GROUP_BYTES // max(row_bytes, 1), 1)
    groups = sum(named[0].shape[:1]) // rows + 1
    cells = sum(_bytes_to_write(array[:rows], is_matrix) for array in named if array.ndim)
    pages = 4 * min(_PAGE_BYTES, sum(array.nbytes for array in named))
    with blocks.reserving(job, _BYTES_FOR_COLUMN * width * groups + cells + pages):
        _write(location, arrays, request, rows, job)


def _bytes_to_write(group: Array, is_matrix: bool) -> int:
    """Its copy, unless each column is in one piece; and for lists, their levels and page."""
    is_in_one_piece = group[:, :1].flags.c_contiguous if is_matrix else group.flags.c_contiguous
    is_nested = group.ndim > 1 and not is_matrix
    nested = 8 * group.size + 4 * group[:1].nbytes if is_nested else 0
    return group.nbytes * (not is_in_one_piece) + group.size // 8 + nested


def _write(location: Location, arrays: Arrays, request: SaveRequest, rows: int, job: Job) -> None:
    columns = tables.named_columns(arrays, request)
    is_matrix = not isinstance(arrays, dict) and arrays.ndim == 2
    if columns is None:
        assert not isinstance(arrays, dict)
        is_matrix = is_matrix and arrays.shape[1] > 0
        columns = {str(i): x for i, x in enumerate(arrays.T)} if is_matrix else {UNNAMED: arrays}
    for array in columns.values():
        if array.dtype.kind == "c":
            raise UnsupportedDTypeError(f"Parquet has no {array.dtype}: use .npy or .npz")
        if array.ndim == 0 or 0 in array.shape[1:]:
            raise InvalidValueError(f"a Parquet column cannot have the shape {array.shape}")
    fields = [(name, _to_arrow(array[:0]).type) for name, array in columns.items()]
    schema = pa.schema(fields, MATRIX_MARK if is_matrix else None)
    with (
        location.writing(job) as file,
        pq.ParquetWriter(file, schema, write_page_checksum=True, use_dictionary=False) as writer,
    ):
        for start in range(0, len(next(iter(columns.values()))), rows):
            stop_if_cancelled(job)
            group = [_to_arrow(array[start : start + rows]) for array in columns.values()]
            writer.write_table(pa.Table.from_arrays(group, schema=schema))
            del group


def _to_arrow(array: Array) -> Any:
    cells = pa.array(array.ravel())
    for length in reversed(array.shape[1:]):
        cells = pa.FixedSizeListArray.from_arrays(cells, length)
    return cells
