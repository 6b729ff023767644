"""Reads the chosen columns in batches, from only the groups of rows that have the chosen rows."""

import contextlib
import functools
import math
import re
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidValueError, UnsupportedDTypeError, quote
from teletensor_protocol.indexing import slices_of
from teletensor_protocol.layout import Ints
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.formats import blocks, categories, tables
from teletensor_server.storage.formats.arrow import times
from teletensor_server.storage.formats.reporting import naming
from teletensor_server.storage.formats.stored import (
    UNNAMED,
    Categories,
    Contents,
    Ranges,
    Stored,
    unknown,
)

MATRIX_MARK = {b"teletensor": b"matrix"}  # in the schema: the columns were saved as one array
_EXTENSION = b"ARROW:extension:name"
_COLUMNS_AT_ONCE = 8  # pyarrow holds a page and a dictionary of each
_BATCH_ELEMENTS = 1 << 16
BYTES_IN_BATCH = 64  # for each element: its levels, its value, and the copies that convert it
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_DTYPES = {pa.from_numpy_dtype(dtype): dtype for dtype in dtypes.NAMES if dtype.kind != "c"}
_DTYPES[pa.null()] = dtypes.FLOAT64
TEXTS = (pa.string(), pa.large_string(), pa.string_view())
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_EXACT_DIGITS = 15  # a double keeps so many


class Groups(Protocol):
    """A file's rows, in the groups that it stores them in."""

    lengths: list[int]

    def reserving(
        self, group: int, names: Sequence[str], rows: int, row_size: int | None = None
    ) -> contextlib.AbstractContextManager[None]:
        """For batches of so many rows."""

    def batches(self, group: int, names: Sequence[str], rows: int) -> Iterator[Any]: ...


class _Column(NamedTuple):
    name: str
    dtype: DType
    row_shape: Ints
    categories: Categories | None = None


def _is_text(schema: Any, name: str) -> bool:
    if (position := schema.get_field_index(name)) < 0:
        return False
    kind = schema.field(position).type
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in TEXTS


def _as_dictionary(texts: Any) -> Any:
    is_one = pa.types.is_dictionary(texts.type)
    return texts if is_one else texts.cast(pa.large_string()).dictionary_encode()


def _dtype_of_key(text: str | None) -> DType | None:
    """As pyarrow infers it. Text has none."""
    if text is not None and not _INTEGER.fullmatch(text):
        return None
    return np.dtype(np.int32 if abs(int(text or 0)) < 2**31 else np.int64)


class Table:
    """`keys` are columns with one value, as text, that the file does not hold itself."""

    def __init__(
        self, groups: Groups, schema: Any, keys: dict[str, Any], request: LoadRequest, job: Job
    ) -> None:
        self._groups, self._request, self._job = groups, request, job
        self._schema, self._filler = schema, tables.filler(request)
        self._keys = {name: x for name, x in keys.items() if name not in schema.names}

    def contents(self) -> Contents:
        selection = tables.selection_of(self._request)
        # What pandas calls an index that has no name. Only that name chooses it.
        hidden = [name for name in self._schema.names if name.startswith("__index_level_")]
        names = [name for name in (*self._schema.names, *self._keys) if name not in hidden]
        if selection is None:
            keys = names
            is_single = names == [UNNAMED]
            is_matrix = MATRIX_MARK.items() <= (self._schema.metadata or {}).items()
        else:
            # Positions are those that pandas shows, where no index has one.
            index = self._pandas_index()
            width = sum(name not in index for name in names)
            asked = {item.name for item in selection.items}
            names.sort(key=index.__contains__)
            names += [name for name in hidden if name in asked]
            found = tables.positions(selection, names, width)
            keys, names = tables.keys(selection, names, found), [names[i] for i in found]
            is_single, is_matrix = selection.is_single, self._request.HasField("columns")
        if is_matrix and not is_single:
            matrix = self._as_one_array([self._column(name, is_in_matrix=True) for name in names])
            is_by_name = selection and all(x.name for x in selection.items)
            return matrix._replace(labels=() if is_by_name or selection is None else tuple(names))
        arrays = list(map(self._as_own_array, names))
        if is_single:
            return arrays[0]._replace(
                labels=tuple(names) * bool(selection and not selection.items[0].name)
            )
        return dict(zip(keys, arrays, strict=True))

    def _pandas_index(self) -> list[Any]:
        return list((self._schema.pandas_metadata or {}).get("index_columns", []))

    def _column(self, name: str, *, is_in_matrix: bool = False) -> _Column:
        if name in self._keys and (dtype := _dtype_of_key(self._keys[name])) is not None:
            return _Column(name, dtype, ())
        if name in self._keys or _is_text(self._schema, name):
            if is_in_matrix or self._request.dtype:
                raise UnsupportedDTypeError(
                    f"column {quote(name)} holds text, not numbers: choose others with columns=, "
                    "or load it as categories, with key= and no dtype="
                )
            with naming(f"column {quote(name)}"):
                return _Column(name, categories.CODES, (), self._categories(name))
        if (position := self._schema.get_field_index(name)) < 0:
            raise InvalidValueError(f"several columns have the name {quote(name)}")
        field = self._schema.field(position)
        element, lengths = field.type, []
        # pyarrow shows a type that only pandas knows, such as its periods, as the integers in it.
        if (extension := (field.metadata or {}).get(_EXTENSION, b"")).startswith(b"pandas."):
            element = extension.decode(errors="replace")
        while isinstance(element, _LISTS):
            lengths.append(getattr(element, "list_size", None))
            element = element.value_type
        if isinstance(element, pa.DataType) and pa.types.is_decimal(element):
            asked = tables.asked_dtype(self._request)
            if element.precision > _EXACT_DIGITS and (asked is None or asked.kind not in "fc"):
                raise UnsupportedDTypeError(
                    f"column {quote(name)} holds {element}, which has more digits than a float: "
                    "pass dtype=float to round it"
                )
            element = pa.float64()
        if (dtype := _DTYPES.get(element, times.dtype_of(element))) is None:
            raise UnsupportedDTypeError(
                f"column {quote(name)} holds {element}, not numbers or dates: choose others with "
                "key= or columns="
            )
        group = next((i for i, count in enumerate(self._groups.lengths) if count), None)
        if None in lengths and group is not None:
            with self._groups.reserving(group, [name], 1):
                batches = self._groups.batches(group, [name], 1)
                level = next((batch.column(name) for batch in batches), pa.array([]))
                for axis, length in enumerate(lengths):
                    level = level[:1].flatten() if len(level) else level
                    lengths[axis] = len(level) if length is None else length
        return _Column(name, dtype, tuple(n or 0 for n in lengths))

    def _categories(self, name: str) -> Categories:
        """A dictionary's are in its order, as in pandas, and the others are sorted."""
        if name in self._keys:
            return Categories((self._keys[name],), is_sorted=True)
        found = pa.array([], pa.large_string())
        rows = range(0 if self._request.describe else sum(self._groups.lengths))
        with contextlib.closing(
            self._batches([_Column(name, categories.CODES, ())], rows)
        ) as batches:
            for _, batch in batches:
                more = _as_dictionary(batch.column(name)).dictionary.cast(found.type)
                found = pa.concat_arrays([found, more]).unique()
                categories.check_size(len(found), found.nbytes)
        is_dictionary = pa.types.is_dictionary(self._schema.field(name).type)
        return categories.checked(found.to_pylist(), is_sorted=not is_dictionary)

    def _dtype_of(self, columns: Sequence[_Column]) -> DType:
        asked, found = tables.asked_dtype(self._request), {column.dtype for column in columns}
        for column in columns:
            with naming(f"column {quote(column.name)}"):
                tables.check_same_kind(column.dtype, columns[0].dtype if asked is None else asked)
        if asked is not None and not dtypes.has_no_unit(asked):
            return asked
        dtype = functools.reduce(np.promote_types, found)
        if self._filler is None or dtypes.is_time(dtype):
            return dtype
        return np.result_type(dtype, self._filler)

    def _as_own_array(self, name: str) -> Stored:
        try:
            column = self._column(name)
        except UnsupportedDTypeError as error:
            if not self._request.describe:
                raise
            return unknown(problem=str(error))

        def fill(out: Array, ranges: Ranges) -> None:
            self._fill([column], [out], ranges)

        shape = (sum(self._groups.lengths), *column.row_shape)
        chunk = (max(self._groups.lengths, default=0), *column.row_shape)
        dtype = column.dtype if column.categories else self._dtype_of([column])
        stored = Stored(shape, dtype, fill, chunk=chunk, categories=column.categories)
        if name in self._keys or self._schema.field(name).type == pa.null():
            texts = () if (key := self._keys.get(name)) is None else (key,)
            return stored._replace(as_text=Categories(texts, is_sorted=True))
        return stored

    def _as_one_array(self, columns: Sequence[_Column]) -> Stored:
        if len({column.row_shape for column in columns}) > 1:
            raise InvalidValueError("the columns' rows differ in shape: load them with key=")

        def fill(out: Array, ranges: Ranges) -> None:
            for start in range(0, len(ranges[1]), _COLUMNS_AT_ONCE):
                some = [columns[i] for i in ranges[1][start : start + _COLUMNS_AT_ONCE]]
                outs = [out[:, start + i] for i in range(len(some))]
                self._fill(some, outs, (ranges[0], *ranges[2:]))

        shape = (sum(self._groups.lengths), len(columns), *columns[0].row_shape)
        chunk = (max(self._groups.lengths, default=0), 1, *columns[0].row_shape)
        return Stored(shape, self._dtype_of(columns), fill, chunk=chunk)

    def _fill(self, columns: Sequence[_Column], outs: Sequence[Array], ranges: Ranges) -> None:
        rows, within_rows = ranges[0], (slice(None), *slices_of(ranges[1:]))
        pairs = []
        for column, out in zip(columns, outs, strict=True):
            if column.name not in self._keys:
                pairs.append((column, out))
            elif column.categories:
                out[...] = 0
            else:
                cells = pa.array([self._keys[column.name]]).cast(pa.from_numpy_dtype(column.dtype))
                out[...] = self._convert(column, cells, out.dtype, rows[:1])
        if not pairs:
            return
        with contextlib.closing(self._batches([column for column, _ in pairs], rows)) as batches:
            for start, batch in batches:
                there, here = blocks.overlap(rows, start, start + len(batch))
                if here.start == here.stop:
                    continue
                for column, out in pairs:
                    cells = batch.column(column.name)[there.start - start : there.stop - start]
                    if there.step > 1:
                        # Copied first: pyarrow misreads steps through a slice of nested lists.
                        cells = pa.concat_arrays([cells])[:: there.step]
                    out[here] = self._convert(column, cells, out.dtype, rows[here])[within_rows]

    def _batches(
        self, columns: Sequence[_Column], rows: range
    ) -> Generator[tuple[int, Any], None, None]:
        """Each with the number of its first row, from the row groups that have any of `rows`."""
        names = list(dict.fromkeys(column.name for column in columns))
        row_size = math.prod(columns[0].row_shape)
        length = max(_BATCH_ELEMENTS // (row_size * len(names)), 1)
        stop = 0
        for group, count in enumerate(self._groups.lengths):
            start, stop = stop, stop + count
            wanted, _ = blocks.overlap(rows, start, stop)
            if wanted.start == wanted.stop:
                continue
            with self._groups.reserving(group, names, length, row_size):
                for batch in self._groups.batches(group, names, length):
                    stop_if_cancelled(self._job)
                    yield start, batch
                    if (start := start + len(batch)) >= wanted.stop:
                        break
                else:
                    raise InvalidValueError(f"row group {group} has fewer rows than it claims")

    def _convert(self, column: _Column, cells: Any, dtype: DType, rows: range) -> Array:
        def place(position: int) -> str:
            return f"column {quote(column.name)}, row {rows[position * len(rows) // len(cells)]}"

        if column.categories:
            known = pa.array(column.categories.names, pa.large_string())
            cells = _as_dictionary(cells)
            codes = pc.index_in(cells.dictionary.cast(known.type), known).take(cells.indices)
            return np.asarray(codes.fill_null(-1))
        for length in column.row_shape:
            is_odd = cells.value_lengths().to_numpy(zero_copy_only=False) != length
            if is_odd.any():
                problem = f"the list is null, or its length is not the first row's {length}"
                raise InvalidValueError(f"{place(int(is_odd.argmax()))}: {problem}")
            cells = cells.flatten()
        if pa.types.is_decimal(cells.type):  # the direct cast is not always the nearest float
            cells = cells.cast(pa.string()).cast(pa.float64())
        is_asked, nulls = bool(self._request.dtype), None
        if dtypes.is_time(column.dtype):
            values = tables.cast(times.to_numpy(cells, column.dtype), dtype, is_asked, place)
            return values.reshape(len(rows), *column.row_shape)
        if cells.null_count:
            nulls = cells.is_null().to_numpy(zero_copy_only=False)
            values = np.zeros(len(cells), column.dtype)
            values[~nulls] = cells.drop_null().to_numpy(zero_copy_only=False)
        else:
            values = cells.to_numpy(zero_copy_only=False)
        values = tables.cast(values, dtype, is_asked, place)
        if nulls is not None:
            filler = np.array([np.nan if self._filler is None else self._filler])
            first = nulls.argmax()
            values[nulls] = tables.cast(filler, dtype, True, lambda _: place(int(first)))
        return values.reshape(len(rows), *column.row_shape)
