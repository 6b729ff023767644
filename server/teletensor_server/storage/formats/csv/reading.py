"""Converts a table's chunks on several threads, to learn its length and dtype.

The results are kept for filling it in. If they would crowd it out, the file is read again.
"""

import collections
import contextlib
import functools
import itertools
import sys
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidValueError, LimitError, StateError, quote
from teletensor_protocol.indexing import slices_of
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.runtime import machine
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks, categories, compression, tables
from teletensor_server.storage.formats.csv import cells, columns, delimiters, edges, layout, numbers
from teletensor_server.storage.formats.csv.cells import Cells, NotPlainError
from teletensor_server.storage.formats.csv.columns import Dates, Kind, Numbers, Words
from teletensor_server.storage.formats.csv.text import Chunk, Text
from teletensor_server.storage.formats.stored import Categories, Contents, Ranges, Stored, unknown

_CHUNK_LENGTH = 1 << 21
_THREADS = min(machine.cores(), 8)  # one thread reads and decodes for all of them
# The most that a chunk takes while it is converted.
_BYTES_FOR_CHARACTER = 12
_BYTES_FOR_CELL = 160


class _Block(NamedTuple):
    lines: Sequence[int]
    start: int  # the number of rows before it
    arrays: list[Array]  # a flat one for each kind


class _UnknownMarkError(Exception):
    """A cell depends on the decimal mark, which is only looked for then."""


@contextlib.contextmanager
def read(location: Location, request: LoadRequest, job: Job) -> Iterator[Contents]:
    if request.HasField("decimal") and request.decimal not in (".", ","):
        raise InvalidValueError(f"decimal= is '.' or ',', not {quote(request.decimal)}")
    with compression.reading(location, job) as file:
        text = Text(file, request, job)
        with text.reservations:
            text.reservations.callback(pa.default_memory_pool().release_unused)
            table = _CsvTable(text, request, job)
            yield table.description() if request.describe else table.contents()


class _CsvTable:
    def __init__(self, text: Text, request: LoadRequest, job: Job) -> None:
        self._text, self._request, self._job = text, request, job
        self._layout, self._decimal = layout.find(text, request), request.decimal
        self._selection, self._asked = tables.selection_of(request), tables.asked_dtype(request)
        self._chosen = list(range(self._layout.width))
        if self._selection is not None:
            self._chosen = tables.positions(self._selection, self._layout.names, self._layout.width)
        self._end = edges.End(self._layout.width)
        self._kept: list[_Block] = []
        self._reservations, self._scratch = contextlib.ExitStack(), contextlib.ExitStack()
        text.reservations.callback(self._forget)
        text.reservations.enter_context(self._scratch)

    def _forget(self) -> None:
        self._kept.clear()
        self._reservations.close()

    def description(self) -> Contents:
        """A table with text in it is no matrix, but its columns' names are what one needs then."""
        try:
            return self.contents()
        except (InvalidValueError, LimitError) as error:
            return unknown(labels=tuple(self._layout.names), problem=str(error))

    def contents(self) -> Contents:
        selection, names = self._selection, self._layout.names
        if selection is None:
            is_vector = self._layout.width == 1 and not self._layout.is_matrix
        else:
            is_vector = selection.is_single
        is_matrix = not is_vector and not self._request.HasField("key")
        kinds = self._kinds(is_apart=selection is not None and not is_matrix)
        try:
            length, found = self._scan(kinds)
        except _UnknownMarkError:
            self._forget()
            texts = self._texts(range(self._layout.width))
            chosen = [i for x in kinds if isinstance(x, Numbers) for i in x.positions]
            self._decimal = delimiters.find_decimal(texts, chosen, self._layout.delimiter)
            length, found = self._scan(kinds)
        arrays = [self._stored(kinds, i, length, x, is_matrix) for i, x in enumerate(found)]
        if is_matrix or is_vector or selection is None:
            return arrays[0]
        keys = tables.keys(selection, names, self._chosen)
        if len(set(keys)) < len(set(self._chosen)):
            raise InvalidValueError("several of the columns have the same name: pass columns=")
        return dict(zip(keys, arrays, strict=True))

    def _chunks(self, chosen: int, at_once: int) -> Iterator[Chunk]:
        """Reserves the memory for converting them, until the next pass or the end of the scan."""
        request, (delimiter, first, width, *_) = self._request, self._layout
        limit = request.max_rows if request.HasField("max_rows") else sys.maxsize
        self._scratch.close()
        # They take about half of the free memory, if they are all cells of one digit.
        size = min(self._job.account.free_bytes // (_BYTES_FOR_CELL * at_once), _CHUNK_LENGTH)
        reserved = 0
        for count, chunk in enumerate(self._text.chunks(first, delimiter, width, size, limit), 1):
            nbytes = _BYTES_FOR_CELL * min(len(chunk.lines) * width, len(chunk.data))
            nbytes += _BYTES_FOR_CHARACTER * len(chunk.data)
            nbytes += cells.BYTES_FOR_COLUMN * min(chosen, cells.MAX_COLUMNS)
            if (more := nbytes * min(count, at_once) - reserved) > 0:
                self._scratch.enter_context(blocks.reserving(self._job, more))
                reserved += more
            yield chunk

    def _texts(self, chosen: Sequence[int]) -> Iterator[tuple[Sequence[int], numbers.Texts]]:
        """Each chunk's lines, and the cells of these columns."""
        for chunk in self._chunks(len(chosen), 1):
            found = Cells(chunk, self._layout, dict.fromkeys(chosen, pa.string()))
            yield chunk.lines, found.texts(chosen)

    def _kinds(self, *, is_apart: bool) -> list[Kind]:
        """Only a column that is chosen as an array of its own can be other than numbers."""
        filler = np.nan if (given := tables.filler(self._request)) is None else given
        if (asked := self._asked) is not None and asked.kind in "Mm":
            if asked.kind == "m" or not is_apart:
                raise InvalidValueError(f"dtype={asked} is only for a column of dates, with key=")
        elif asked is not None or not is_apart:
            groups = [[x] for x in self._chosen] if is_apart else [self._chosen]
            return [Numbers(x, filler, asked) for x in groups]
        kinds = [Numbers([x], filler, asked) for x in self._chosen]
        found: list[Kind | None] = [None] * len(kinds)
        for _, texts in self._texts(self._chosen):
            for i, kind in enumerate(kinds):
                stop_if_cancelled(self._job)
                found[i] = found[i] or columns.kind_of(texts[i :: len(kinds)], kind)
            if all(found):
                break
        for i, kind in enumerate(kinds):
            kind.is_empty = not found[i]
            if asked is not None and not isinstance(found[i], Dates):
                found[i] = Dates(*kind.positions, has_zone=False)
        return [x or kind for x, kind in zip(found, kinds, strict=True)]

    def _blocks(self, kinds: list[Kind]) -> Generator[_Block, None, None]:
        chunks = self._chunks(sum(len(x.positions) for x in kinds), _THREADS + 2)
        chunks = map(self._end.add, chunks)
        for first in itertools.islice(chunks, 1):  # it shows whether to ask pyarrow for integers
            yield self._convert(kinds, first)
        waiting: collections.deque[Future[_Block]] = collections.deque()
        with ThreadPoolExecutor(_THREADS, "csv") as pool:
            for chunk in chunks:
                waiting.append(pool.submit(self._convert, kinds, chunk))
                if len(waiting) > _THREADS + 1:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)

    def _convert(self, kinds: list[Kind], chunk: Chunk) -> _Block:
        delimiter = self._layout.delimiter
        # Where no cell can have a comma, a point starts a fraction.
        has_points = delimiter != ";" and (b'"' if delimiter == "," else b",") not in chunk.data
        mark = self._decimal or ("." if has_points else cells.NO_MARK)

        def convert(found: Cells, kind: Kind, *, is_plain: bool) -> Array:
            stop_if_cancelled(self._job)
            place = functools.partial(self._place, chunk.lines, kind.positions)
            if is_plain and isinstance(kind, Numbers):
                values = found.values(kind.positions, kind.filler)
            else:
                texts = found.texts(kind.positions)
                if isinstance(kind, Numbers) and not self._decimal:
                    doubt = r".*\..*\..*" if has_points else r".*[,.].*"
                    if numbers.matches(texts, doubt).any():
                        raise _UnknownMarkError
                values = kind.convert(texts, self._decimal or ".", place)
            return values if self._asked is None else tables.cast(values, self._asked, True, place)

        try:
            found = Cells(
                chunk, self._layout, {i: x.type for x in kinds for i in x.positions}, mark
            )
            return _Block(
                chunk.lines, chunk.start, [convert(found, x, is_plain=True) for x in kinds]
            )
        except (NotPlainError, pa.ArrowInvalid):
            found = Cells(chunk, self._layout, {i: pa.string() for x in kinds for i in x.positions})
        return _Block(chunk.lines, chunk.start, [convert(found, x, is_plain=False) for x in kinds])

    def _scan(self, kinds: list[Kind]) -> tuple[int, list[DType]]:
        """The number of rows, and each kind's dtype."""
        length, needs = 0, [set[DType]() for _ in kinds]
        self._end = edges.End(self._layout.width)
        room = (
            0
            if self._request.describe or self._request.index
            else self._job.account.free_bytes // 3
        )
        with contextlib.closing(self._blocks(kinds)) as converted:
            for block in converted:
                length += len(block.lines)
                for needed, array in zip(needs, block.arrays, strict=True):
                    needed.add(array.dtype)
                nbytes = sum(x.nbytes for x in block.arrays) + sys.getsizeof(block.lines)
                if (room := room - nbytes) >= 0:
                    self._reservations.enter_context(blocks.reserving(self._job, nbytes))
                    self._kept.append(block)
                else:
                    self._forget()
        found = [self._dtype(kind, needed) for kind, needed in zip(kinds, needs, strict=True)]
        if length > 1 and not self._request.HasField("max_rows"):
            self._end.check_is_no_total(self._layout.delimiter, self._decimal, length, self._texts)
        self._scratch.close()
        row_bytes = sum(len(x.positions) * y.itemsize for x, y in zip(kinds, found, strict=True))
        if length * row_bytes > self._job.account.free_bytes:
            self._forget()
        return length, found

    def _dtype(self, kind: Kind, needed: set[DType]) -> DType:
        if isinstance(kind, Dates):
            return np.result_type(*needed or [self._asked])
        return numbers.common_dtype(needed) if self._asked is None else self._asked

    def _stored(
        self, kinds: list[Kind], which: int, length: int, dtype: DType, is_matrix: bool
    ) -> Stored:
        kind, names = kinds[which], self._layout.names
        known = categories.checked(kind.names, is_sorted=True) if isinstance(kind, Words) else None

        def fill(out: Array, ranges: Ranges) -> None:
            put = functools.partial(self._put, out, ranges, kind.positions)
            if len(self._kept) == 1:
                put(self._kept[0], which)
            elif self._kept:
                with ThreadPoolExecutor(_THREADS, "csv") as pool:
                    list(pool.map(put, self._kept, itertools.repeat(which)))
            else:
                with contextlib.closing(self._blocks([kind])) as converted:
                    if not any(put(block, 0) for block in converted):
                        raise StateError("the file changed while it was being read")
            if known and isinstance(kind, Words):
                categories.recode(out, Categories(tuple(kind.names), False), known, self._job)

        is_by_name = self._selection and all(x.name for x in self._selection.items)
        return Stored(
            (length, len(kind.positions)) if is_matrix else (length,),
            dtype,
            fill,
            labels=tuple(names[i] for i in kind.positions) if names and not is_by_name else (),
            categories=known,
            as_text=Categories((), True) if isinstance(kind, Numbers) and kind.is_empty else None,
        )

    def _put(
        self, out: Array, ranges: Ranges, chosen: list[int], block: _Block, which: int
    ) -> bool:
        """Says whether that was the last of the rows."""
        stop_if_cancelled(self._job)
        (lines, start, arrays), within = block, slices_of(ranges[1:])
        there, here = blocks.overlap(ranges[0], start, start + len(lines))
        if here.start < here.stop:
            rows = slice(there.start - start, there.stop - start, there.step)
            values = arrays[which].reshape(len(lines), -1)[(rows, *(within or [0]))]
            place = functools.partial(
                self._place, lines[rows], chosen[within[0]] if within else chosen
            )
            out[here] = tables.cast(values, out.dtype, False, place)
        return bool(here.stop == len(out))

    def _place(self, lines: Sequence[int], chosen: list[int], position: int) -> str:
        line, column = lines[position // len(chosen)], chosen[position % len(chosen)]
        name = self._layout.names[column] if self._layout.names else ""
        return f"line {line}, column {quote(name or column)}"
