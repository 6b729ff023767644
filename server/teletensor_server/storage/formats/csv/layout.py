"""Works out from a file's first lines where its table starts, and what its columns are."""

import collections
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, NoReturn, TypeVar

from teletensor_protocol.errors import InvalidKeyError, InvalidValueError, quote
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.storage.formats.csv import delimiters, edges, numbers
from teletensor_server.storage.formats.csv.text import Text, check_delimiter, split

T = TypeVar("T")

MATRIX_NOTE = "# a matrix of one column\n"  # without it, one column is a vector

_SAMPLE_COUNTS = range(edges.TOP_ROWS, 200)
_SAMPLE_LENGTH = 1 << 16
_DECLARED_DELIMITER = re.compile(r'(?:# |")?sep=(.)"?[,;\t]*\n?', re.IGNORECASE)
_SPLIT_NUMBER = re.compile(r"[+-]?\d+,\d+[eE]|-0,")
_ROWS_THAT_SHOW_INTEGERS = 50
_HEADING = re.compile(
    r"(.*[ _])?(name|id|label|index|key|code|date|time|year|month|age|country|region|state|city"
    r"|sample|item|product|category|group|class|type|size|station|site|gene)s?|.+\\.+",
    re.IGNORECASE,
)


class Row(NamedTuple):
    line: int
    cells: list[str]


class Layout(NamedTuple):
    delimiter: str
    first_line: int  # of the data
    width: int  # without the empty cells that a trailing separator makes
    names: list[str]  # empty without a header
    is_matrix: bool


def find(text: Text, request: LoadRequest) -> Layout:
    first, delimiter = request.skiprows + 1, ""
    _, opening = next(text.lines(first), (0, ""))
    if declared := _DECLARED_DELIMITER.fullmatch(opening):
        first, delimiter = first + 1, declared[1]
    if request.HasField("delimiter"):
        delimiter = request.delimiter
    elif not declared:
        lines = (
            (n, text.without_comment(x)) for n, x in text.lines(first) if not text.is_comment(x)
        )
        sample = _sample((x for x in lines if x[1].strip()), lambda x: len(x[1]))
        delimiter = delimiters.find_delimiter(sample, request.decimal)
    rows = _sample(_rows(text, first, check_delimiter(delimiter)), _characters)
    if not rows:
        raise InvalidValueError("it has no rows")
    top = _Top(rows, delimiter)
    asked = {x.name.casefold() for x in (*request.key.items, *request.columns.items) if x.name}
    if request.HasField("header"):
        header, first_line = top.first_header() if request.header else None, rows[0].line
        if header and not _is_wording(header):
            _check_names_are_not_above(text, first, header, delimiter)
    else:
        header = top.likely_header(asked)
        first_line = 0 if header else top.first_line_without_header()
    if header:
        first_line = header.line + 1 + "".join(header.cells).count("\r")
        names = [
            x.strip().replace("\r", "\n") for x in header.cells[: max(top.width, _length(header))]
        ]
        if len(names) == top.width - 1:  # R gives the column of row names no name
            names.insert(0, "")
    else:
        names = _names_in_comment(text, first, first_line, delimiter, top.width)
        has_names = names or _skipped_names(text, first, delimiter, top.width, set())
        if not (declared or has_names or _implies_columns(request)):
            top.check_is_not_one_column(first_line, request.decimal)
        first_line = first if first_line == rows[0].line else first_line  # with any empty cells
    width = max(top.width, len(names))
    if not _has_names(names, asked):
        names = _skipped_names(text, first, delimiter, width, asked) or names
    if not _has_names(names, asked):
        _check_names_are_not_below(rows, first_line, asked)
    return Layout(delimiter, first_line, width, names, opening == MATRIX_NOTE)


def _rows(text: Text, first: int, delimiter: str) -> Iterator[Row]:
    for chunk in text.chunks(first, delimiter, size=1 << 12, limit=_SAMPLE_COUNTS.stop):
        rows = split(chunk.data.decode().split("\n"), delimiter)
        yield from map(Row, map(int, chunk.lines), rows)


def is_ambiguous(cells: list[list[str]], delimiter: str) -> bool:
    """Whether a file that starts with these rows of numbers may need an option."""
    top = _Top(list(itertools.starmap(Row, enumerate(cells, 1))), delimiter)
    try:
        top.check_is_not_one_column(top.first_line_without_header(), "")
    except InvalidValueError:
        return True
    return False


def _implies_columns(request: LoadRequest) -> bool:
    """Whether the options make no sense for one column of fractions."""
    items = *request.key.items, *request.columns.items
    has_second = any(item.position not in (0, -1) for item in items)
    return request.HasField("delimiter") or has_second or "int" in request.dtype


def _has_names(cells: list[str], asked: set[str]) -> bool:
    return asked <= {cell.strip().casefold() for cell in cells}


def _skipped_names(
    text: Text, first: int, delimiter: str, width: int, asked: set[str]
) -> list[str]:
    """A header that skiprows= passed, along with the row of units under it."""
    names: list[str] = []
    for _, line in itertools.islice(text.lines(1), first - 1):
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


def _check_names_are_not_above(text: Text, first: int, row: Row, delimiter: str) -> None:
    if _names_in_comment(text, first, row.line, delimiter, len(row.cells)):
        _refuse_as_header_or_data(row, "the comment above it could be the header")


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
    return max(_filled(row), default=-1) + 1


def _is_wording(row: Row) -> bool:
    if any(numbers.is_value(x) or numbers.SPREADSHEET_ERROR.match(x) for x in row.cells):
        return False
    return any(map(str.isalpha, "".join(row.cells)))


def _shape(label: str) -> str:
    return re.sub(r"\d+", "0", label.strip())


def _style(label: str) -> str:
    """The same for "Al" and "Bo", or for "s1" and "s22"."""
    return re.sub("[a-z]+", "a", re.sub("[A-Z]+", "A", _shape(label)))


def _refuse_as_header_or_data(row: Row, reason: str, for_data: str = "") -> NoReturn:
    skip = f"skiprows={row.line - 1} with " if row.line > 1 else ""
    raise InvalidValueError(
        f"line {row.line} could be a header or data, since {reason}: pass {skip}header=True or "
        f"header=False{for_data}"
    )


class _Top:
    """The first rows: those above the first full row with a number in it, and the rest."""

    def __init__(self, rows: list[Row], delimiter: str) -> None:
        values = {x.line: {i for i, y in enumerate(x.cells) if numbers.is_value(y)} for x in rows}
        valued = [row for row in rows if values[row.line]]
        counts = collections.Counter(len(row.cells) for row in valued or rows)
        usual = max(counts, key=lambda count: (counts[count], count))
        self.width = max(n for n in map(_length, valued or rows) if n <= usual)
        full = (row.line for row in valued if len(row.cells) >= self.width)
        start = next(full, rows[-1].line + 1)
        self._rows, self._delimiter = rows, delimiter
        self._above = [row for row in rows if row.line < start]
        self._body = rows[len(self._above) :]
        self._numeric: set[int] = set().union(*(values[row.line] for row in self._body))

    def first_header(self) -> Row:
        """The first row that is not a title."""
        is_title = (self.width > 1 and _filled(row) == {0} for row in self._rows)
        return next(
            (x for x, it in zip(self._rows, is_title, strict=True) if not it), self._rows[0]
        )

    def likely_header(self, asked: set[str]) -> Row | None:
        if not self._body:
            if asked and _has_names(self.first_header().cells, asked):
                return self.first_header()
            row = self._rows[-1]
            raise InvalidValueError(
                f"there is no number up to line {row.line}, which has {quote(row.cells)}: check "
                "delimiter=, encoding= and skiprows=, or pass header=True for a table of text or "
                "of no rows"
            )
        candidates = [row for row in self._above if self._could_be_header(row)]
        if not candidates:
            return None
        header = max(reversed(candidates), key=lambda row: len(_filled(row)))
        spacing = next(row.line for row in self._rows if row.line > header.line) - header.line
        for row in candidates:
            if 0 < header.line - row.line <= spacing and _filled(row) >= _filled(header):
                raise InvalidValueError(
                    f"lines {row.line} and {header.line} could both be the header, or the second "
                    f"a damaged row: pass skiprows={row.line} to start at the second, or "
                    f"skiprows={header.line} to ignore it. columns= takes the names of either"
                )
        self._check_is_no_damaged_row(header)
        for row in self._above:
            if row.line < header.line and all(numbers.is_value(row.cells[i]) for i in _filled(row)):
                raise InvalidValueError(
                    f"line {row.line} has only numbers, and is above the header on line "
                    f"{header.line}: pass skiprows={header.line - 1} to start there"
                )
            if row.line > header.line and _filled(row) & self._numeric and _is_wording(row):
                raise InvalidValueError(
                    f"line {row.line} has no number, and could be units or data: pass "
                    f"skiprows={row.line} to leave it out, or skiprows={header.line} with "
                    "header=False to keep it. columns= still takes the names"
                )
        return header

    def _check_is_no_damaged_row(self, row: Row) -> None:
        cells = [row.cells[i].strip() for i in sorted(_filled(row) & self._numeric)]
        is_repeated = len(set(cells)) == 1 < len(cells) < len(_filled(row))
        if is_repeated or (cells and all(map(numbers.STAND_IN.fullmatch, cells))):
            _refuse_as_header_or_data(row, f"{quote(cells[0])} could stand for a number")
        below = self._body[0].cells
        for i in sorted(_filled(row) - self._numeric):
            shape = _shape(row.cells[i])
            if cells and i < len(below) and "0" in shape and shape == _shape(below[i]):
                _refuse_as_header_or_data(row, f"{quote(row.cells[i])} is like the cell below it")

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
        if not edges.is_marked(first.cells) and (reason := self._reason_for_header()):
            is_split = self._split_number(first.line, "")
            _refuse_as_header_or_data(
                first, reason, f" with delimiter={self._delimiter!r}" if is_split else ""
            )
        return first.line

    def _reason_for_header(self) -> str:
        first, *below = self._body
        labels = (_filled(first) - self._numeric) & set(range(self.width))
        below = [row for row in below if len(row.cells) >= self.width]
        if any(_shape(first.cells[i]) == _shape(row.cells[i]) for row in below for i in labels):
            return ""  # a class, a date or an id, like those below it
        for i in sorted(labels) if below else ():
            label, others = first.cells[i].strip(), [row.cells[i].strip() for row in below]
            if _HEADING.fullmatch(label) and not any(map(_HEADING.fullmatch, others)):
                return f"{quote(label)} could name its column"
            styles = set(map(_style, others))
            if len(others) > 1 and len(styles) == 1 and _style(label) not in styles:
                return f"{quote(label)} is unlike the cells below it"
        is_below_full = below and all(row.cells[0].strip() for row in below)
        if is_below_full and _filled(first) == set(range(1, self.width)):
            return "pandas leaves the cell above an index empty"
        columns = sorted(_filled(first) & self._numeric)[: edges.COLUMNS]
        cells = [[row.cells[i] for i in columns] for row in (first, *below)[: edges.TOP_ROWS]]
        return edges.reason_for_header(cells, bool(labels), self._delimiter)

    def check_is_not_one_column(self, first_line: int, decimal: str) -> None:
        if row := self._split_number(first_line, decimal):
            number = self._delimiter.join(row.cells)
            needs_mark = "," in number and len(numbers.decimal_marks(number)) > 1 and not decimal
            raise InvalidValueError(
                f"line {row.line}: {quote(number)} could be one number or several: pass "
                f"delimiter={self._delimiter!r} for several, or delimiter=';' "
                f"{'with decimal= ' if needs_mark else ''}for one"
            )

    def _split_number(self, first_line: int, decimal: str) -> Row | None:
        """On every line, "1,5" may be one number. So may "1 050", or "1 250" under one name."""
        rows = [row for row in self._rows if row.line >= first_line]
        split_rows = [row for row in rows if len(row.cells) > 1]
        joined = [self._delimiter.join(row.cells) for row in split_rows]
        marks = set(decimal or ".,")
        if self.width < 2 or any(marks.isdisjoint(numbers.decimal_marks(x)) for x in joined):
            return None
        ends = [cell for row in rows for cell in row.cells[1:]]
        # Fractions have either one length, or no zeros at their ends.
        are_integers = len(set(map(len, ends))) > 1 and any(re.fullmatch(r"\d+0", x) for x in ends)
        is_pair = (self.width, self._delimiter) == (2, ",")
        is_likely = (
            (is_pair and not (are_integers and len(rows) >= _ROWS_THAT_SHOW_INTEGERS))
            or any(re.match(r"0\d", cell) for cell in ends)
            or any(map(_SPLIT_NUMBER.match, joined))
            or any(len(row.cells) < self.width for row in rows)
            or self._above
        )
        return split_rows[0] if is_likely and split_rows else None
