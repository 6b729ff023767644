"""Arrays that are to be saved, as batches of a table's rows."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, UnsupportedDTypeError
from teletensor_protocol.v1.formats_pb2 import SaveRequest
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.formats import blocks, tables
from teletensor_server.storage.formats.arrow import times
from teletensor_server.storage.formats.arrow.table import MATRIX_MARK
from teletensor_server.storage.formats.stored import UNNAMED, Arrays, by_name

BATCH_BYTES = 32 << 20
_BYTES_FOR_COLUMN = 4096  # in each batch that is written: its objects and its metadata


@contextlib.contextmanager
def in_batches(
    arrays: Arrays, request: SaveRequest, job: Job, title: str, writer_bytes: int
) -> Iterator[tuple[Any, Iterator[Any]]]:
    """With their schema. `title` is the format's, and `writer_bytes` what its writer holds."""
    is_matrix = not isinstance(arrays, dict) and arrays.ndim == 2
    named = list(by_name(arrays).values())
    width = named[0].shape[1] if is_matrix else len(named)
    row_bytes = sum(array[:1].nbytes for array in named if array.ndim)
    rows = max(BATCH_BYTES // max(row_bytes, 1), 1)
    count = sum(named[0].shape[:1]) // rows + 1
    cells = sum(_bytes_to_write(array[:rows], is_matrix) for array in named if array.ndim)
    with blocks.reserving(job, _BYTES_FOR_COLUMN * width * count + cells + writer_bytes):
        yield _batches(arrays, request, rows, job, title)


def _bytes_to_write(group: Array, is_matrix: bool) -> int:
    """Its copy, unless each column is in one piece; and for lists, their levels and page."""
    is_in_one_piece = group[:, :1].flags.c_contiguous if is_matrix else group.flags.c_contiguous
    is_nested = group.ndim > 1 and not is_matrix
    nested = 8 * group.size + 4 * group[:1].nbytes if is_nested else 0
    copies = (not is_in_one_piece) + times.COPIES * dtypes.is_time(group.dtype)
    return group.nbytes * copies + group.size // 8 + nested


def _batches(
    arrays: Arrays, request: SaveRequest, rows: int, job: Job, title: str
) -> tuple[Any, Iterator[Any]]:
    columns = tables.named_columns(arrays, request)
    is_matrix = not isinstance(arrays, dict) and arrays.ndim == 2
    if columns is None:
        assert not isinstance(arrays, dict)
        is_matrix = is_matrix and arrays.shape[1] > 0
        columns = {str(i): x for i, x in enumerate(arrays.T)} if is_matrix else {UNNAMED: arrays}
    for array in columns.values():
        if array.dtype.kind == "c" or (dtypes.is_time(array.dtype) and not times.fits(array.dtype)):
            raise UnsupportedDTypeError(f"{title} has no {array.dtype}: use .npy or .npz")
        if array.ndim == 0 or 0 in array.shape[1:]:
            raise InvalidValueError(f"in {title}, a column cannot have the shape {array.shape}")
    fields = [(name, _to_arrow(array[:0]).type) for name, array in columns.items()]
    schema = pa.schema(fields, MATRIX_MARK if is_matrix else None)

    def batch(start: int) -> Any:
        stop_if_cancelled(job)
        group = [_to_arrow(array[start : start + rows]) for array in columns.values()]
        return pa.RecordBatch.from_arrays(group, schema=schema)

    return schema, map(batch, range(0, len(next(iter(columns.values()))), rows))


def _to_arrow(array: Array) -> Any:
    cells = (times.to_arrow if dtypes.is_time(array.dtype) else pa.array)(array.ravel())
    for length in reversed(array.shape[1:]):
        cells = pa.FixedSizeListArray.from_arrays(cells, length)
    return cells
