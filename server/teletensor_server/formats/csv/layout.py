"""Works out from a file's first lines where its table starts, and what its columns are."""

import collections
import itertools
import math
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, NoReturn, TypeVar

from teletensor_protocol.errors import InvalidKeyError, InvalidValueError, quote
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.formats.csv import delimiters, numbers
from teletensor_server.formats.csv.text import Row, Text, check_delimiter, split

T = TypeVar("T")

MATRIX_NOTE = "# a matrix of one column\n"  # without it, one column is a vector

_SAMPLE_COUNTS = range(5, 200)
_SAMPLE_LENGTH = 1 << 16
_EXCEL_DELIMITER = re.compile(r'"?sep=(.)"?[,;\t]*\n?', re.IGNORECASE)
_INTEGER = re.compile(r" *[+-]?[0-9]{1,20} *")
_SPLIT_NUMBER = re.compile(r"[+-]?\d+,\d+[eE]|-0,")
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
    rows = _sample(text.rows(first, check_delimiter(delimiter)), _characters)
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
        if len(names) == top.width - 1:  # R gives the column of row names no name
            names.insert(0, "")
    else:
        if not request.HasField("delimiter") and not declared:
            top.check_is_not_one_column(first_line, delimiter)
        names = _names_in_comment(text, first, first_line, delimiter, top.width)
        first_line = first if first_line == rows[0].line else first_line  # with any empty cells
    width = max(top.width, len(names))
    asked = {x.name.casefold() for x in (*request.key.items, *request.columns.items) if x.name}
    if not _has_names(names, asked):
        names = _skipped_names(text, first, delimiter, width, asked) or names
    if not _has_names(names, asked):
        _check_names_are_not_below(rows, first_line, asked)
    return Layout(delimiter, first_line, width, names, opening == MATRIX_NOTE)


def _has_names(cells: list[str], asked: set[str]) -> bool:
    return asked <= {cell.strip().casefold() for cell in cells}


def _skipped_names(
    text: Text, first: int, delimiter: str, width: int, asked: set[str]
) -> list[str]:
    """A header that skiprows= passed, along with the row of units under it."""
    names: list[str] = []
    for _, line in itertools.islice(text.lines(1), first - 1):
        if len(line) < _SAMPLE_LENGTH:  # the csv module refuses a longer cell
            row = Row(0, [cell.strip() for cell in next(split([line], delimiter), [])])
            if _has_names(row.cells, asked) and _length(row) <= width <= len(row.cells):
                names = row.cells[:width]
    return names


def _check_names_are_not_below(rows: list[Row], first_line: int, asked: set[str]) -> None:
    for row in rows:
        if row.line >= first_line and _is_wording(row) and _has_names(row.cells, asked):
            raise InvalidKeyError(
                f"there is no column of that name above line {row.line}, which has "
                f"{quote(row.cells)}: pass skiprows={row.line - 1} if that is the header"
            )


def _characters(row: Row) -> int:
    return sum(map(len, row.cells)) + len(row.cells)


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


def _is_evenly_spaced_from_zero(cells: list[str]) -> bool:
    try:
        values = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return False
    steps = (math.isclose(x, n * values[0], rel_tol=1e-3) for n, x in enumerate(values, 1))
    return len(values) > 1 and all(steps)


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
                    f"a damaged row: pass skiprows={row.line} to start at the second, or "
                    f"skiprows={header.line} to ignore it. columns= takes the names of either"
                )
        self._check_is_no_damaged_row(header)
        return header

    def _check_is_no_damaged_row(self, row: Row) -> None:
        cells = [row.cells[i].strip() for i in sorted(_filled(row) & self._numeric)]
        if cells and all(map(numbers.DAMAGED_NUMBER.fullmatch, cells)):
            _refuse_as_header_or_data(row, f"{quote(cells[0])} starts as a number does")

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
            if len(row.cells) >= self.width:
                self._check_is_no_damaged_row(row)
        first = self._body[0]
        if self._above and len(_filled(last := self._above[-1])) > 1:
            is_one_short = len(last.cells) == self.width - 1
            advice = ". If the first column is row names, as R writes, pass header=True"
            raise InvalidValueError(
                f"line {last.line} names {_length(last)} columns, and line {first.line} has "
                f"{self.width}: check delimiter=, or pass skiprows={last.line} to ignore the names"
                f"{advice if is_one_short else ''}"
            )
        for column in sorted(_filled(first) & self._numeric):
            if not numbers.is_value(cell := first.cells[column]):
                _refuse_as_header_or_data(first, f"it has {quote(cell)} among numbers")
        if self._counts_its_columns(first):
            _refuse_as_header_or_data(first, "it counts up, unlike the others")
        if self._is_pandas_header(first):
            _refuse_as_header_or_data(first, "pandas writes such a header")
        return first.line

    def _is_pandas_header(self, row: Row) -> bool:
        """The "0" above a series, or any numbers above an index that counts the rows."""
        first, *rest = map(str.strip, row.cells)
        below = [x.cells[0].strip() for x in self._body[1:] if 0 in _filled(x)]
        if not below:
            return False
        if rest:
            counts = len(below) > 1 and below == [str(n) for n in range(len(self._body) - 1)]
            return not first and (rest == ["0"] or counts)
        if first != "0" or any(map(_INTEGER.fullmatch, below)):
            return False
        # Whatever writes 1 as "1.0" would not write a value of 0 as "0".
        is_whole = (re.search(r"[.,]0+$", cell) for cell in below)
        return any(is_whole) or not _is_evenly_spaced_from_zero(below)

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
        """Under one name, or with a cell such as "05" or "5E-03", "1,5" may be one number."""
        rows = [row for row in self._rows if row.line >= first_line]
        if self.width < 2 or not all(numbers.is_value(delimiter.join(x.cells)) for x in rows):
            return
        has_zeros = any(re.match(r"0\d", cell) for row in rows for cell in row.cells[1:])
        has_signs = any(_SPLIT_NUMBER.match(delimiter.join(row.cells)) for row in rows)
        is_ragged = any(len(row.cells) < self.width for row in rows)
        if has_zeros or has_signs or is_ragged or self._above:
            row = next(row for row in rows if len(row.cells) > 1)
            raise InvalidValueError(
                f"line {row.line}: {quote(delimiter.join(row.cells))} could be one number or "
                f"several: pass delimiter={delimiter!r} for several, or delimiter=';' for one"
            )
