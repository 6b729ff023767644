"""Works out from a file's first lines where its table starts, and what its columns are."""

import collections
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, NoReturn, TypeVar

from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.formats.csv import delimiters, numbers
from teletensor_server.formats.csv.text import Row, Text, check_delimiter, split

T = TypeVar("T")

MATRIX_NOTE = "# a matrix of one column\n"  # without it, one column is a vector

_SAMPLE_COUNTS = range(5, 200)
_SAMPLE_LENGTH = 1 << 16
_EXCEL_DELIMITER = re.compile(r'"?sep=(.)"?[,;\t]*\n?', re.IGNORECASE)
_INTEGER = re.compile(r" *[+-]?[0-9]{1,20} *")
_YEARS = range(1800, 2200)


class Layout(NamedTuple):
    delimiter: str
    first_line: int  # of the data
    width: int  # without the empty cells that a trailing separator makes
    names: list[str]  # empty without a header
    is_matrix: bool


def find(text: Text, request: LoadRequest) -> Layout:
    first, delimiter = request.skiprows + 1, ""
    _, opening = next(text.lines(first), (0, ""))
    if declared := _EXCEL_DELIMITER.fullmatch(opening):
        first, delimiter = first + 1, declared[1]
    if request.HasField("delimiter"):
        delimiter = request.delimiter
    elif not declared:
        lines = (
            (n, text.without_comment(x)) for n, x in text.lines(first) if not text.is_comment(x)
        )
        sample = _sample((x for x in lines if x[1].strip()), lambda x: len(x[1]))
        delimiter = delimiters.find_delimiter(sample, request.decimal)
    rows = _sample(text.rows(first, check_delimiter(delimiter)), lambda x: sum(map(len, x.cells)))
    if not rows:
        raise InvalidValueError("it has no rows")
    top = _Top(rows)
    if request.HasField("header"):
        header, first_line = top.first_header() if request.header else None, rows[0].line
    else:
        header = top.likely_header()
        first_line = 0 if header else top.first_line_without_header()
    if header:
        first_line = header.line + 1 + "".join(header.cells).count("\n")
        names = [cell.strip() for cell in header.cells[: max(top.width, _length(header))]]
    else:
        if not request.HasField("delimiter") and not declared:
            top.check_is_not_one_column(first_line, delimiter)
        names = _names_in_comment(text, first, first_line, delimiter, top.width)
        first_line = first if first_line == rows[0].line else first_line  # with any empty cells
    return Layout(delimiter, first_line, max(top.width, len(names)), names, opening == MATRIX_NOTE)


def _sample(items: Iterable[T], length: Callable[[T], int]) -> list[T]:
    sample, total = [], 0
    for item in items:
        sample.append(item)
        total += length(item)
        if len(sample) >= (_SAMPLE_COUNTS.start if total > _SAMPLE_LENGTH else _SAMPLE_COUNTS.stop):
            break
    return sample


def _names_in_comment(text: Text, first: int, stop: int, delimiter: str, width: int) -> list[str]:
    """np.savetxt writes its header as a comment."""
    line = next((x for number, x in text.lines(first) if number >= stop - 1), "")
    if not text.is_comment(line):
        return []
    names = next(split([line.lstrip().removeprefix(text.comments)], delimiter), [])
    return [name.strip() for name in names] if len(names) == width else []


def _filled(row: Row) -> set[int]:
    return {column for column, cell in enumerate(row.cells) if cell.strip()}


def _length(row: Row) -> int:
    return max(_filled(row)) + 1


def _is_wording(row: Row) -> bool:
    if any(numbers.is_value(x) or numbers.SPREADSHEET_ERROR.match(x) for x in row.cells):
        return False
    return any(map(str.isalpha, "".join(row.cells)))


def _refuse_as_header_or_data(row: Row, reason: str) -> NoReturn:
    raise InvalidValueError(
        f"line {row.line} could be a header or data, since {reason}: pass header=True or "
        f"header=False, or skiprows={row.line} to ignore it"
    )


class _Top:
    """The first rows: those above the first full row with a number in it, and the rest."""

    def __init__(self, rows: list[Row]) -> None:
        values = {x.line: {i for i, y in enumerate(x.cells) if numbers.is_value(y)} for x in rows}
        valued = [row for row in rows if values[row.line]]
        counts = collections.Counter(len(row.cells) for row in valued or rows)
        usual = max(counts, key=lambda count: (counts[count], count))
        self.width = max(n for n in map(_length, valued or rows) if n <= usual)
        full = (row.line for row in valued if len(row.cells) >= self.width)
        start = next(full, rows[-1].line + 1)
        self._rows = rows
        self._above = [row for row in rows if row.line < start]
        self._body = rows[len(self._above) :]
        self._numeric: set[int] = set().union(*(values[row.line] for row in self._body))

    def first_header(self) -> Row:
        """The first row that is not a title."""
        is_title = (self.width > 1 and _filled(row) == {0} for row in self._rows)
        return next(
            (x for x, it in zip(self._rows, is_title, strict=True) if not it), self._rows[0]
        )

    def likely_header(self) -> Row | None:
        if not self._body:
            row = self._rows[-1]
            raise InvalidValueError(
                f"there is no number up to line {row.line}, which has {quote(row.cells)}: check "
                "delimiter=, encoding= and skiprows=, or pass header=True for a table of no rows"
            )
        candidates = [row for row in self._above if self._could_be_header(row)]
        if not candidates:
            return None
        header = max(reversed(candidates), key=lambda row: len(_filled(row)))
        for row in candidates:
            if row.line == header.line - 1 and _filled(row) >= _filled(header):
                raise InvalidValueError(
                    f"lines {row.line} and {header.line} could both be the header, or the second "
                    f"a damaged row: pass skiprows={row.line} to start at the second"
                )
        return header

    def _could_be_header(self, row: Row) -> bool:
        filled = _filled(row)
        fits = len(row.cells) >= self.width and _length(row) <= len(self._body[0].cells)
        is_more_than_a_title = len(filled) > 1 or filled >= self._numeric - {0}
        return fits and is_more_than_a_title and bool(filled & self._numeric) and _is_wording(row)

    def first_line_without_header(self) -> int:
        """Passes over titles, and refuses whatever could as well be something else."""
        for row in self._above:
            if not _is_wording(row):
                return row.line
            if len(row.cells) >= self.width and not _filled(row) & self._numeric:
                _refuse_as_header_or_data(row, "it is empty where the others have numbers")
        first = self._body[0]
        if self._above and len(_filled(last := self._above[-1])) > 1:
            raise InvalidValueError(
                f"line {last.line} names {_length(last)} columns, and line {first.line} has "
                f"{self.width}: check delimiter=, or pass skiprows={last.line} to ignore the names"
            )
        for column in sorted(_filled(first) & self._numeric):
            if not numbers.is_value(cell := first.cells[column]):
                _refuse_as_header_or_data(first, f"it has {quote(cell)} among numbers")
        if self._counts_its_columns(first):
            _refuse_as_header_or_data(first, "it counts up, unlike the others")
        return first.line

    def _counts_its_columns(self, row: Row) -> bool:
        """As pandas numbers columns that have no names, and as tables of years do."""
        columns = sorted(_filled(row) & self._numeric)
        if len(columns) < 2 or not all(_INTEGER.fullmatch(row.cells[i]) for i in columns):
            return False
        labels = [int(row.cells[i]) for i in columns]
        if labels != list(range(labels[0], labels[0] + len(labels))):
            return False
        if columns[0] > 0 and (labels[0] in _YEARS or not (labels[0] or row.cells[0].strip())):
            return True
        below = ([x.cells[i] for x in self._body[1:] if i in _filled(x)] for i in columns)
        is_label = labels[0] == 0 or labels[0] in _YEARS
        return is_label and not any(all(map(_INTEGER.fullmatch, cells)) for cells in below)

    def check_is_not_one_column(self, first_line: int, delimiter: str) -> None:
        """Under one name, or with a cell such as "05", "1,5" may well be a single number."""
        rows = [row for row in self._rows if row.line >= first_line]
        if self.width < 2 or not all(numbers.is_value(delimiter.join(x.cells)) for x in rows):
            return
        has_zeros = any(re.match(r"0\d", cell) for row in rows for cell in row.cells[1:])
        if has_zeros or self._above or any(len(row.cells) < self.width for row in rows):
            row = next(row for row in rows if len(row.cells) > 1)
            raise InvalidValueError(
                f"line {row.line}: {quote(delimiter.join(row.cells))} could be one number or "
                f"several: pass delimiter={delimiter!r} for several, or delimiter=';' for one"
            )
