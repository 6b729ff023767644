"""Writes each number with the digits that read back as exactly that number."""

import csv
import io
import re
from collections.abc import Iterator

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, LimitError, quote
from teletensor_protocol.v1.formats_pb2 import SaveRequest
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks, compression, tables
from teletensor_server.storage.formats.csv import delimiters, edges, layout, numbers
from teletensor_server.storage.formats.csv.text import MAX_CELLS, check_delimiter
from teletensor_server.storage.formats.stored import Arrays, by_name, suffix_of

_BLOCK_CELLS = 1 << 13
_BYTES_FOR_CELL = 200  # as an object, in lists, and as text
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_DELIMITERS = {"tsv": "\t", "tab": "\t", "txt": " "}


def write(location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None:
    delimiter = _DELIMITERS.get(suffix_of(request), ",")
    if request.HasField("delimiter"):
        delimiter = check_delimiter(request.delimiter)
    _check_shapes(arrays)
    named = tables.named_columns(arrays, request) or {}
    is_like_a_row = all(map(numbers.STAND_IN.fullmatch, named)) or not any(
        map(str.isalpha, "".join(named))
    )
    for name in named:
        is_cell = is_like_a_row or numbers.is_value(name) or numbers.SPREADSHEET_ERROR.match(name)
        if name != name.strip() or not name or is_cell or re.search(r"(?i)[\t\r]|^sep=", name):
            raise InvalidValueError(f"the name {quote(name)} would not read back as a column's")
    parts = [x[:, None] if x.ndim == 1 else x for x in by_name(arrays).values()]
    width = sum(part.shape[1] for part in parts)
    height, length = len(parts[0]), max(_BLOCK_CELLS // width, 1)
    doubtful = list(_doubtful_rows(parts, bool(named), delimiter, job))
    with (
        blocks.reserving(job, min(length, height) * width * _BYTES_FOR_CELL),
        compression.writing(location, job) as binary,
        io.TextIOWrapper(binary, "utf-8", newline="") as file,
    ):
        if width > MAX_CELLS:
            raise LimitError(f"CSV holds up to {MAX_CELLS:,} columns, not {width:,}: use .npy")
        if not isinstance(arrays, dict) and arrays.shape[1:] == (1,):
            file.write(layout.MATRIX_NOTE)
        elif width > 1 and delimiter not in delimiters.USUAL:
            file.write(f"# sep={delimiter}\n")
        writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
        if not re.fullmatch(r"\w*", "".join(named)):  # or "#id" would start a comment
            csv.writer(file, writer.dialect, quoting=csv.QUOTE_ALL).writerow(named)
        elif named:
            writer.writerow(named)
        for start in range(0, height, length):
            stop_if_cancelled(job)
            rows = _rows([part[start : start + length] for part in parts], delimiter)
            for position in (x - start for x in doubtful if start <= x < start + length):
                rows[position] = [*edges.mark(list(map(str, rows[position])))]
            writer.writerows(rows)


def _rows(parts: list[Array], delimiter: str) -> list[list[object]]:
    pieces = zip(*(part.tolist() for part in parts), strict=True)
    rows = [[cell for piece in row for cell in piece] for row in pieces]
    return [[*map(_unmistakable, row)] for row in rows] if delimiter == ";" else rows


def _doubtful_rows(parts: list[Array], has_names: bool, delimiter: str, job: Job) -> Iterator[int]:
    """Those that the reader could take for something other than data."""
    parts = [part[:, : edges.COLUMNS] for part in parts[: edges.COLUMNS]]
    top = _rows([part[: edges.TOP_ROWS] for part in parts], delimiter)
    if not has_names and layout.is_ambiguous([list(map(str, row)) for row in top], delimiter):
        yield 0

    def floats(start: int, stop: int) -> Array:
        stop_if_cancelled(job)
        pieces = (part[start:stop] for part in parts)
        reals = [x if x.dtype.kind in "iuf" else np.full(x.shape, np.nan) for x in pieces]
        with np.errstate(invalid="ignore"):  # signalling NaNs
            return np.hstack(reals, dtype=float)

    height, length = len(parts[0]), _BLOCK_CELLS // len(top[0])
    table = (floats(start, start + length) for start in range(0, height, length))
    if edges.are_totals(floats(height - 1, height)[0], table):
        yield height - 1


def _unmistakable(number: object) -> str:
    """Among semicolons, "1.234" could be over a thousand. "1.2340" could not."""
    text = str(number)
    return f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text


def _check_shapes(arrays: Arrays) -> None:
    for array in by_name(arrays).values():
        if isinstance(arrays, dict) and array.ndim != 1:
            raise InvalidValueError(f"a CSV column is 1-d, not of shape {array.shape}")
        if array.ndim not in (1, 2) or not array.size:
            raise InvalidValueError(
                f"CSV holds a vector or matrix with elements, not shape {array.shape}: use .npy"
            )
