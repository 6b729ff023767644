"""The sizes of a Parquet file's pages, from its own headers.

pyarrow decompresses a whole page for any row of it, and does not tell how large they are. Asking it
for a column's metadata aborts the process if that is damaged. So the few fields that say where the
pages are, and their sizes, are read here. They are in Thrift's compact protocol.
"""

import io
from collections.abc import Collection
from typing import IO, Any, NamedTuple, TypeAlias

from teletensor_protocol.errors import InvalidValueError
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job

# The numbers of the fields to keep. Each has those to keep of its own, if it holds structs.
_Fields: TypeAlias = dict[int, "_Fields"]

# Thrift's types.
_TRUE, _FALSE, _BYTE, _I16, _I64, _DOUBLE = 1, 2, 3, 4, 6, 7
_BINARY, _LIST, _SET, _STRUCT = 8, 9, 10, 12
# Parquet's fields: on the way to a column's metadata, within that, and in a page's header.
_ROW_GROUPS, _COLUMNS, _METADATA = 4, 1, 3
_ENCODINGS, _PATH, _VALUES, _LENGTH, _DATA_START, _DICTIONARY_START = 2, 3, 5, 7, 9, 11
_EXPANDED, _STORED, _DATA, _DICTIONARY, _DATA_V2, _COUNT = 2, 3, 5, 7, 8, 1
_COLUMN: _Fields = {n: {} for n in (_PATH, _VALUES, _LENGTH, _DATA_START, _DICTIONARY_START)}
_COLUMN[_ENCODINGS] = {}
_FOOTER: _Fields = {_ROW_GROUPS: {_COLUMNS: {_METADATA: _COLUMN}}}
_PAGE: _Fields = {_EXPANDED: {}, _STORED: {}}
_PAGE |= {kind: {_COUNT: {}} for kind in (_DATA, _DICTIONARY, _DATA_V2)}
_TRAILER_BYTES = 8
_DELTAS_OF_TEXT = {6, 7}  # among the encodings


class Chunk(NamedTuple):
    """One column's part of a row group."""

    held_bytes: int  # the most that pyarrow holds of its pages at once
    values: int


def footer_length(file: IO[bytes]) -> int:
    size = file.seek(0, io.SEEK_END)
    file.seek(max(size - _TRAILER_BYTES, 0))
    length = int.from_bytes(file.read(4), "little")
    return length if length <= size - _TRAILER_BYTES else 0  # pyarrow says what is wrong


class Pages:
    def __init__(self, file: IO[bytes], job: Job) -> None:
        self._file, self._job = file, job
        length = footer_length(file)
        file.seek(-_TRAILER_BYTES - length, io.SEEK_END)
        footer = _read(io.BytesIO(file.read(length)), _STRUCT, _FOOTER)
        self._groups: list[dict[bytes, Any]] = [
            {x[_METADATA][_PATH][0]: x[_METADATA] for x in group[_COLUMNS]}
            for group in footer[_ROW_GROUPS]
        ]

    def chunks(self, group: int, names: Collection[str]) -> list[Chunk]:
        return [self._walk(self._groups[group][name.encode()]) for name in names]

    def has_deltas(self, name: str) -> bool:
        """pyarrow cannot read such text as a dictionary."""
        columns = (group.get(name.encode(), {}) for group in self._groups)
        return any(_DELTAS_OF_TEXT.intersection(x.get(_ENCODINGS, ())) for x in columns)

    def _walk(self, column: dict[int, Any]) -> Chunk:
        start = column[_DATA_START]
        if 0 < column.get(_DICTIONARY_START, 0) < start:
            start = column[_DICTIONARY_START]
        position, largest, dictionary, values = start, 0, 0, 0
        while position < start + column[_LENGTH] and values < column[_VALUES]:
            stop_if_cancelled(self._job)
            self._file.seek(position)
            page = _read(self._file, _STRUCT, _PAGE)
            count = sum(page[kind][_COUNT] for kind in (_DATA, _DATA_V2) if kind in page)
            if min(page[_STORED], page[_EXPANDED], count) < 0:
                raise InvalidValueError("a page is damaged: its size is negative")
            position, values = self._file.tell() + page[_STORED], values + count
            # Its buffers grow by copying.
            largest = max(largest, page[_STORED] + page[_EXPANDED] + min(largest, page[_EXPANDED]))
            if _DICTIONARY in page:
                dictionary = max(dictionary, 8 * page[_DICTIONARY][_COUNT])
        return Chunk(largest + dictionary, values)


def _varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            break
    return value


def _read(file: IO[bytes], kind: int, kept: _Fields | None) -> Any:
    """With no fields to keep, it only moves past the value."""
    if _I16 <= kind <= _I64:
        zigzag = _varint(file)
        return zigzag >> 1 ^ -(zigzag & 1)
    if kind == _STRUCT:
        fields, number = {}, 0
        while (header := file.read(1)[0]) & 15:
            number = number + (header >> 4) if header >> 4 else _read(file, _I16, None)
            if header & 15 > _FALSE:  # a bool is all in the header
                value = _read(file, header & 15, kept.get(number) if kept else None)
                if kept and number in kept:
                    fields[number] = value
        return fields
    if kind == _BINARY:
        length = _varint(file)
        return file.seek(length, io.SEEK_CUR) if kept is None else file.read(min(length, 1 << 20))
    if kind in (_LIST, _SET):
        header = file.read(1)[0]
        count = _varint(file) if header >> 4 == 15 else header >> 4
        items = (_read(file, header & 15, kept) for _ in range(count))
        return [item for item in items if kept is not None]
    if _TRUE <= kind <= _BYTE or kind == _DOUBLE:
        return file.read(8 if kind == _DOUBLE else 1)[0]
    raise InvalidValueError(f"its metadata is damaged: it has a field of type {kind}")
