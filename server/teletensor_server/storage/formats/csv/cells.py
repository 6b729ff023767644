"""Has pyarrow split a chunk of rows, and convert the numbers that are spelt plainly."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from teletensor_protocol.dtypes import Array, Scalar
from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_server.storage.formats.csv import numbers
from teletensor_server.storage.formats.csv.layout import Layout
from teletensor_server.storage.formats.csv.numbers import Texts
from teletensor_server.storage.formats.csv.text import QUOTED, Chunk

# pyarrow takes 9 KB and 10 µs for a column. More than this many go to it as one, a cell to a line.
MAX_COLUMNS = 200
BYTES_FOR_COLUMN = 10_000
NO_MARK = "\x1e"  # as the decimal mark, it lets no fraction through

_SPARE_DELIMITER = "\x1f"  # pyarrow takes only ASCII


class NotPlainError(Exception):
    """The cells have to be read as text."""


class Cells:
    """Of the columns in `types`. They come out row by row."""

    def __init__(
        self, chunk: Chunk, layout: Layout, types: Mapping[int, Any], mark: str = "."
    ) -> None:
        self._chunk, self._layout, self._types, self._mark = chunk, layout, types, mark
        self._is_folded = len(types) > MAX_COLUMNS
        self._separator = layout.delimiter if layout.delimiter.isascii() else _SPARE_DELIMITER
        data, delimiter = chunk.data, layout.delimiter.encode()
        if (extra := data.count(delimiter, 0, data.index(b"\n")) + 1 - layout.width) > 0:
            data = data.replace(delimiter * extra + b"\n", b"\n")
        try:
            self._table = self._read(self._evened() if self._is_folded else data)
        except pa.ArrowInvalid:
            if set(types.values()) != {pa.string()}:
                raise NotPlainError from None
            self._table = self._read(self._evened())

    def _read(self, data: bytes) -> Any:
        width, types, separator = self._layout.width, self._types, self._separator
        if separator != self._layout.delimiter:
            data = data.replace(self._layout.delimiter.encode(), separator.encode())
        if self._is_folded:
            kinds = set(types.values())
            types = {0: kinds.pop() if (len(kinds), len(types)) == (1, width) else pa.string()}
            data, width = data.replace(separator.encode(), b"\n"), 1
        return pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=[*map(str, range(width))]
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types={str(column): kind for column, kind in types.items()},
                include_columns=[*map(str, types)],
                null_values=numbers.MISSING,
                decimal_point=self._mark,
            ),
        ).combine_chunks()

    def _evened(self) -> bytes:
        """Without trailing separators. Refuses a row of another length."""
        delimiter, width = self._layout.delimiter, self._layout.width
        quoted = re.compile(f"(?<![^{re.escape(delimiter)}]){QUOTED}")
        rows = self._chunk.data.decode().split("\n")
        for position, row in enumerate(rows[:-1]):
            count = (quoted.sub("", row) if '"' in row else row).count(delimiter) + 1
            if count > width:
                rows[position], *extra = row.rsplit(delimiter, count - width)
            if count < width or (count > width and {*map(str.strip, extra)} - {"", '""'}):
                before = self._chunk.start + position
                option = f"max_rows={before} stops before it" if before else "skiprows= passes it"
                raise InvalidValueError(
                    f"line {self._chunk.lines[position]} has {count} cells, and the table {width} "
                    f"columns: {quote(row)}. If it is no part of the table, {option}"
                )
        return "\n".join(rows).encode()

    def _unfolded(self, columns: Sequence[int]) -> Any:
        cells, width = self._table.column(0).chunk(0), self._layout.width
        if len(columns) == width and columns == [*range(width)]:
            return cells
        return cells.take((np.arange(0, len(cells), width)[:, None] + columns).ravel())

    def texts(self, columns: Sequence[int]) -> Texts:
        if self._is_folded:
            cells, stand_in = self._unfolded(columns), "\n"
        else:
            cells = pa.concat_arrays([self._table[str(x)].chunk(0) for x in columns])
            order = np.arange(len(cells)).reshape(len(columns), -1).T.ravel()
            cells, stand_in = cells.take(order), self._separator
        if stand_in != self._layout.delimiter:
            cells = pc.replace_substring(cells, stand_in, self._layout.delimiter)
        return pc.utf8_trim_whitespace(cells)

    def values(self, columns: Sequence[int], filler: Scalar) -> Array:
        kind, data = self._types[columns[0]], self._chunk.data

        def filled(cells: Any) -> Any:
            if cells.type != kind:
                if self._mark != ".":
                    raise NotPlainError
                is_missing = pc.is_in(cells, pa.array(numbers.MISSING))
                cells = pc.if_else(is_missing, None, cells).cast(kind)
            if not cells.null_count:
                return cells
            fits = type(filler) is int or (type(filler) is float and kind == pa.float64())
            if not fits or abs(filler) > numbers.EXACT_INTEGERS:
                raise NotPlainError
            return cells.fill_null(filler)

        if self._is_folded:
            values: Array = filled(self._unfolded(columns)).to_numpy()
        else:
            arrays = [filled(self._table[str(x)].chunk(0)) for x in columns]
            values = np.asarray(pa.record_batch(arrays, [""] * len(arrays)).to_tensor()).ravel()
        # pyarrow also takes hexadecimal integers, rounds long ones, and reads 1e999 as infinity.
        if kind == pa.int64():
            is_suspect = any(x in data and b"0" + x in data for x in (b"x", b"X"))
        else:
            largest = max(np.fmax.reduce(values), -np.fmin.reduce(values))
            pattern = rf"(^|[^\d{self._mark}])\d{{16}}|[eE]\+?0*[1-9]\d\d"
            is_suspect = (
                largest >= numbers.EXACT_INTEGERS
                and pc.match_substring_regex(pa.array([data]), pattern)[0].as_py()
            )
        if is_suspect:
            raise NotPlainError
        return values
