"""Reads a table twice, a block at a time: to learn its length and dtype, then to fill it in."""

import collections
import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array, DType, Scalar
from teletensor_protocol.errors import InvalidValueError, StateError, quote
from teletensor_protocol.literals import INT64_RANGE
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks, compression, tables
from teletensor_server.storage.formats.csv import delimiters, edges, layout, numbers
from teletensor_server.storage.formats.csv.text import Row, Text
from teletensor_server.storage.formats.stored import Contents, Ranges, Stored, unknown

_BLOCK_CELLS = 1 << 13
_BLOCK_CHARACTERS = 1 << 18
_LAST_ROWS = 100
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum(me)?|gesamt|average|avg|mean):?", re.IGNORECASE)
# These are ordinary words too, so they count only if they are the first of their kind.
_LIKE_TOTAL = re.compile(r"all|overall|(grand )?totals?\W.*|.*\Wtotals?:?", re.IGNORECASE)
_UINT64 = np.dtype(np.uint64)
_NATURAL_DTYPES = {bool: dtypes.BOOL, float: dtypes.FLOAT64, complex: dtypes.COMPLEX128}


@contextlib.contextmanager
def read(location: Location, request: LoadRequest, job: Job) -> Iterator[Contents]:
    if request.HasField("decimal") and request.decimal not in (".", ","):
        raise InvalidValueError(f"decimal= is '.' or ',', not {quote(request.decimal)}")
    with compression.reading(location, job) as file:
        text = Text(file, request, job)
        with text.reservations:
            table = _CsvTable(text, request)
            yield table.description() if request.describe else table.contents()


class _CsvTable:
    def __init__(self, text: Text, request: LoadRequest) -> None:
        self._text, self._request = text, request
        self._layout = layout.find(text, request)
        self._selection, self._filler = tables.selection_of(request), tables.filler(request)
        self._chosen = list(range(self._layout.width))
        if self._selection is not None:
            self._chosen = tables.positions(self._selection, self._layout.names, self._layout.width)
        self._decimal = request.decimal or delimiters.find_decimal(
            self._rows(), set(self._chosen), self._layout.delimiter
        )

    def description(self) -> Contents:
        """A table with text in it is no matrix, but its columns' names are what one needs then."""
        try:
            return self.contents()
        except InvalidValueError as error:
            return unknown(labels=tuple(self._layout.names), problem=str(error))

    def contents(self) -> Contents:
        selection, names = self._selection, self._layout.names
        if selection is None:
            is_vector = self._layout.width == 1 and not self._layout.is_matrix
        else:
            is_vector = selection.is_single
        if is_vector or selection is None or not self._request.HasField("key"):
            length, [dtype] = self._scan([self._chosen])
            return self._describe(self._chosen, length, dtype, is_vector)
        length, found = self._scan([[column] for column in self._chosen])
        keys = tables.keys(selection, names, self._chosen)
        if len(set(keys)) < len(set(self._chosen)):
            raise InvalidValueError("several of the columns have the same name: pass columns=")
        return {
            key: self._describe([column], length, dtype, True)
            for key, column, dtype in zip(keys, self._chosen, found, strict=True)
        }

    def _rows(self) -> Iterator[Row]:
        width = self._layout.width
        rows = self._text.rows(self._layout.first_line, self._layout.delimiter, width)
        limit = self._request.max_rows if self._request.HasField("max_rows") else None
        for count, row in enumerate(itertools.islice(rows, limit)):
            if len(row.cells) < width or any(map(str.strip, row.cells[width:])):
                option = f"max_rows={count} stops before it" if count else "skiprows= passes it"
                raise InvalidValueError(
                    f"line {row.line} has {len(row.cells)} cells, and the table {width} columns: "
                    f"{quote(row.cells)}. If it is no part of the table, {option}"
                )
            yield row

    def _blocks(self) -> Iterator[list[Row]]:
        text, length = self._text, max(_BLOCK_CELLS // self._layout.width, 1)
        block, end = [], text.characters_read + _BLOCK_CHARACTERS
        for row in self._rows():
            block.append(row)
            if len(block) == length or text.characters_read > end:
                yield block
                block, end = [], text.characters_read + _BLOCK_CHARACTERS
        if block:
            yield block

    def _scan(self, arrays: Sequence[list[int]]) -> tuple[int, list[DType]]:
        """The number of rows, and a dtype for each list of columns."""
        asked = tables.asked_dtype(self._request)
        length, needs = 0, [set[DType]() for _ in arrays]
        before: list[Row] = []
        end: list[Row] = []
        for rows in self._blocks():
            length += len(rows)
            end, before = (before + rows)[-_LAST_ROWS:], rows
            for columns, needed in zip(arrays, needs, strict=True) if asked is None else ():
                # Only a complex number can widen floats, and parsing is most of the cost.
                if dtypes.FLOAT64 not in needed or "j" in "".join(_cells(rows, columns)).lower():
                    needed.update(_group_by_dtype(self._parse(rows, columns)))
        if length > 1 and not self._request.HasField("max_rows") and self._has_totals(end, length):
            raise InvalidValueError(
                f"line {end[-1].line} could be a row of totals: pass max_rows={length - 1} to "
                f"leave it out, or max_rows={length} to keep it"
            )
        return length, [_common_dtype(needed) if asked is None else asked for needed in needs]

    def _has_totals(self, end: list[Row], length: int) -> bool:
        """`end` is the last few of the table's rows."""
        cells = end[-1].cells
        if any(_TOTAL.fullmatch(cell.strip()) for cell in cells):
            return True
        for column, cell in enumerate(cells[: edges.COLUMNS]):
            if column not in self._chosen and not numbers.is_value(cell):
                *above, own = (row.cells[column].strip() for row in end)
                if _LIKE_TOTAL.fullmatch(own) and not any(map(_LIKE_TOTAL.fullmatch, above)):
                    return True
        last = numbers.to_floats(cells[: edges.COLUMNS], self._decimal)
        columns = np.flatnonzero(abs(last) > 0).tolist()
        if not columns or edges.is_marked(cells):
            return False

        def floats(rows: list[Row]) -> Array:
            return numbers.to_floats(_cells(rows, columns), self._decimal).reshape(len(rows), -1)

        last, recent = last[columns], floats(end)
        if len(end) == length:
            return edges.are_totals(last, [recent])
        # Only a row that stands out from its neighbours is worth another pass over the file.
        usual = np.nansum(abs(recent[:-1]) / (len(end) - 1), axis=0)
        stands_out = np.mean(abs(last) / min(length / 3, 3) > usual) >= 0.5
        return bool(stands_out) and edges.are_totals(last, map(floats, self._blocks()))

    def _describe(self, columns: list[int], length: int, dtype: DType, is_vector: bool) -> Stored:
        def fill(out: Array, ranges: Ranges) -> None:
            if is_vector:
                self._fill(out[:, None], ranges[0], columns)
            else:
                self._fill(out, ranges[0], [columns[i] for i in ranges[1]])

        names = self._layout.names
        is_by_name = self._selection and all(x.name for x in self._selection.items)
        labels = tuple(names[i] for i in columns) if names and not is_by_name else ()
        return Stored(
            (length,) if is_vector else (length, len(columns)), dtype, fill, labels=labels
        )

    def _fill(self, out: Array, picked: range, columns: list[int]) -> None:
        start, is_asked = 0, bool(self._request.dtype)
        for block in self._blocks():
            there, here = blocks.overlap(picked, start, start + len(block))
            if here.start < here.stop:
                rows = block[there.start - start : there.stop - start : there.step]
                place = functools.partial(self._place, rows, columns)
                values = _to_array(self._parse(rows, columns), out.dtype, is_asked, place)
                out[here] = values.reshape(len(rows), len(columns))
            if here.stop == len(out):
                return
            start += len(block)
        raise StateError("the file changed while it was being read")

    def _parse(self, rows: list[Row], columns: list[int]) -> list[Any]:
        cells = _cells(rows, columns)
        try:
            values = numbers.parse(cells, self._decimal)
        except numbers.NotANumberError as error:
            cell = cells[error.position]
            if numbers.decimal_marks(cell) in (["."], [","]) and "e" not in cell.lower():
                problem = f"is not a number if the decimal mark is {self._decimal!r}: see decimal="
            else:
                problem = (
                    "is not a number: choose other columns with columns=, or other rows with "
                    "skiprows= and max_rows="
                )
            place = self._place(rows, columns, error.position)
            raise InvalidValueError(f"{place}: {quote(cell)} {problem}") from None
        filler = np.nan if self._filler is None else self._filler
        return [filler if x is None else x for x in values] if None in values else values

    def _place(self, rows: list[Row], columns: list[int], position: int) -> str:
        row, column = rows[position // len(columns)], columns[position % len(columns)]
        name = self._layout.names[column] if self._layout.names else ""
        return f"line {row.line}, column {quote(name or column)}"


def _cells(rows: list[Row], columns: list[int]) -> list[str]:
    return [row.cells[column] for row in rows for column in columns]


def _natural_dtype(value: Scalar) -> DType:
    if type(value) is not int:
        return _NATURAL_DTYPES[type(value)]
    return (
        dtypes.INT64 if value in INT64_RANGE else _UINT64 if 0 < value < 2**64 else dtypes.FLOAT64
    )


def _group_by_dtype(values: list[Any]) -> dict[DType, list[int] | None]:
    """The positions of the values that each dtype holds. None is all of them."""
    types = set(map(type, values))
    if types == {float}:
        return {dtypes.FLOAT64: None}
    if types == {int} and min(values) in INT64_RANGE and max(values) in INT64_RANGE:
        return {dtypes.INT64: None}
    groups = collections.defaultdict(list)
    for position, value in enumerate(values):
        groups[_natural_dtype(value)].append(position)
    return {**groups}


def _common_dtype(needed: set[DType]) -> DType:
    widest_first = (dtypes.COMPLEX128, dtypes.FLOAT64, _UINT64, dtypes.INT64, dtypes.BOOL)
    return next((dtype for dtype in widest_first if dtype in needed), dtypes.FLOAT64)


def _to_array(
    values: list[Any], dtype: DType, is_asked: bool, place: Callable[[int], str]
) -> Array:
    array = np.empty(len(values), dtype)
    for natural, positions in _group_by_dtype(values).items():
        if positions is None:
            return tables.cast(np.array(values, natural), dtype, is_asked, place)
        may_round = is_asked and dtype.kind in "fc"
        for position in positions if natural == dtypes.FLOAT64 and not may_round else ():
            if type(value := values[position]) is int and float(value) != value:
                raise tables.does_not_fit(place(position), value, dtype, is_asked)
        part = np.array([values[position] for position in positions], natural)
        within = functools.partial(_place_among, place, positions)
        array[positions] = tables.cast(part, dtype, is_asked, within)
    return array


def _place_among(place: Callable[[int], str], positions: list[int], index: int) -> str:
    return place(positions[index])
