"""A file's lines, and its rows of cells."""

import codecs
import contextlib
import csv
import functools
import io
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple, NoReturn

from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.formats import blocks
from teletensor_server.storage.formats.csv import numbers

_MAX_LINE_LENGTH = 1 << 26
_PIECE_LENGTH = 1 << 12  # a longer row has its memory reserved, a piece at a time
_ROWS_HELD = 7  # at most, of those that long: a sample, and the next
_BYTES_FOR_CELL = 200  # as a string and as a number, in several lists
_BYTES_FOR_CHARACTER = 4  # in copies of its line, if that is ASCII
# Python imports a module for each encoding, so a client can only name these.
_ENCODINGS = re.compile(
    r"ascii|utf-8(-sig)?|utf-(16|32)(-le|-be)?|iso8859-([1-9]|1[013-6])|koi8-[ru]|mac-roman"
    r"|cp(125[0-8]|437|85[02]|866|874|932|949|950)|shift_jis|euc_(jp|kr)|gb(k|2312|18030)|big5"
)
_BYTE_ORDER_MARKS = {
    "utf-8": (codecs.BOM_UTF8,),
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


class Row(NamedTuple):
    line: int
    cells: list[str]


def check_delimiter(delimiter: str) -> str:
    if len(delimiter) != 1 or delimiter.isalnum() or delimiter in '"\r\n\0#.+-()':
        raise InvalidValueError(f"{quote(delimiter)} cannot be the one character between numbers")
    return delimiter


def split(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
    if delimiter == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _refuse_as_gap_or_row(number: int) -> NoReturn:
    raise InvalidValueError(
        f"line {number} is empty, and could be a gap or a row of missing values: pass "
        "skip_empty_rows=True or skip_empty_rows=False"
    )


class Text:
    """Each pass starts from the top, so only one can be under way."""

    def __init__(self, file: BinaryIO, request: LoadRequest, job: Job) -> None:
        self.reservations = contextlib.ExitStack()
        self.characters_read = 0
        self._reserved = self._costliest = self._total_cost = 0
        self._separators = {*",;\t| ", request.delimiter or ","}
        self._encoding = request.encoding or "utf-8"
        if not _ENCODINGS.fullmatch(self._encoding):
            raise InvalidValueError(f"the encoding {quote(self._encoding)} is not supported")
        start = file.read(4)
        declared = (name for name, marks in _BYTE_ORDER_MARKS.items() if start.startswith(marks))
        self._encoding = next(declared, self._encoding)
        codec = "utf-8-sig" if self._encoding == "utf-8" else self._encoding
        self._text = io.TextIOWrapper(file, codec)
        self._job = job
        self._skips_empty = request.skip_empty_rows if request.HasField("skip_empty_rows") else None
        self._has_own_comments = request.HasField("comments")
        self.comments = request.comments if self._has_own_comments else "#"

    def lines(self, first: int) -> Iterator[tuple[int, str]]:
        self._text.seek(0)
        number = self._total_cost = 0
        try:
            read = functools.partial(self._text.readline, _PIECE_LENGTH)
            for number, line in enumerate(iter(read, ""), 1):
                stop_if_cancelled(self._job)
                if len(line) == _PIECE_LENGTH:
                    line = self._whole_line(number, line)
                self.characters_read += len(line)
                if number >= first:
                    yield number, line
        except UnicodeDecodeError as error:
            number += error.object.count(b"\n", 0, error.start) + 1
            raise InvalidValueError(
                f"line {number} is not {self._encoding} text: pass encoding=, such as 'cp1252' "
                "or 'utf-16-le'"
            ) from None

    def _whole_line(self, number: int, start: str) -> str:
        pieces, cost = [start], 0
        while len(pieces) * _PIECE_LENGTH <= _MAX_LINE_LENGTH:
            cost = self._reserve(cost, pieces[-1])
            if len(pieces[-1]) < _PIECE_LENGTH or pieces[-1].endswith("\n"):
                return "".join(pieces)
            pieces.append(self._text.readline(_PIECE_LENGTH))
        raise InvalidValueError(f"line {number} has over {_MAX_LINE_LENGTH:,} characters")

    def _reserve(self, row_cost: int, piece: str) -> int:
        """For one more piece of a row. Gives what the row costs with it."""
        cost = len(piece) * _BYTES_FOR_CHARACTER * (1 if piece.isascii() else 4)
        cost += sum(map(piece.count, self._separators)) * _BYTES_FOR_CELL
        self._costliest = max(self._costliest, row_cost + cost)
        self._total_cost += cost
        # A pass can begin while rows of the last are still held.
        needed = min(2 * self._total_cost, _ROWS_HELD * self._costliest)
        if needed > self._reserved:
            more = max(needed - self._reserved, 1 << 16)
            self.reservations.enter_context(blocks.reserving(self._job, more))
            self._reserved += more
        return row_cost + cost

    def is_comment(self, line: str) -> bool:
        is_marked = bool(self.comments) and line.lstrip(" ").startswith(self.comments)
        return is_marked and not numbers.SPREADSHEET_ERROR.match(line.lstrip(" "))

    def without_comment(self, line: str) -> str:
        """Only a mark that the caller has named ends a line early: "#" is common in text."""
        if self._has_own_comments and self.comments and self.comments in line:
            before = line.partition(self.comments)[0]
            is_cell = before.count('"') % 2 or numbers.SPREADSHEET_ERROR.match(line, len(before))
            return line if is_cell else before
        return line

    def rows(self, first: int, delimiter: str, width: int = 0) -> Iterator[Row]:
        """Those from line `first`, without comments. Empty ones only count given a `width`."""
        start = 0  # the line on which the present row began, since quotes can span lines
        line, has_begun = "", False

        def feed() -> Iterator[str]:
            nonlocal start, line
            hashes: int | None = 0  # where a run of comments began, while it is only "####"
            cost = 0  # of the row's further lines
            for number, line in self.lines(first):
                if start:
                    cost = self._reserve(cost, line)
                    yield line
                elif self.comments in line and self.is_comment(line):
                    self._check_is_no_row(number, line, delimiter, has_begun)
                    is_bare = width == 1 and numbers.OVERFLOW.fullmatch(line.strip())
                    hashes = (hashes or number) if is_bare and hashes is not None else None
                else:
                    if hashes:
                        self._refuse_as_comment_or_row(hashes)
                    start, hashes, cost = number, 0, 0
                    yield self.without_comment(line)
            if hashes:
                self._refuse_as_comment_or_row(hashes)

        empty = 0  # the first empty row that is in doubt
        try:
            for cells in split(feed(), delimiter, strict=True):
                if any(map(str.strip, cells)):
                    if empty:
                        _refuse_as_gap_or_row(empty)
                    has_begun = True
                    yield Row(start, cells)
                elif 0 < width <= (len(cells) or 1) and not self._skips_empty:
                    # In one column, a pair of quotes is how writers spell an empty cell.
                    if self._skips_empty is False or (width == 1 and line.strip() == '""'):
                        yield Row(start, [""] * width)
                    elif width > 1 or has_begun or first > 1:
                        empty = empty or start
                start = 0
        except csv.Error as error:
            raise InvalidValueError(
                f"line {start}: a quote is out of place, or this is not text ({error})"
            ) from None
        if empty and width > 1:  # blank lines below one column are no rows to any reader
            _refuse_as_gap_or_row(empty)

    def _check_is_no_row(self, number: int, line: str, delimiter: str, has_begun: bool) -> None:
        first, *rest = map(str.strip, next(split([line], delimiter)))
        is_label = re.fullmatch(r"#+([^\s#]\S*|\d.*)", first)
        if is_label and rest and numbers.is_value(rest[-1]):
            self._refuse_as_comment_or_row(number)
        is_error = has_begun and numbers.POSSIBLE_ERROR.fullmatch(first)
        is_overflow = rest and numbers.OVERFLOW.fullmatch(first)
        others = (x for x in rest if x and not x.startswith("#"))
        if (is_error or is_overflow) and all(map(numbers.is_value, others)):
            self._refuse_as_comment_or_row(number)

    def _refuse_as_comment_or_row(self, number: int) -> None:
        """Unless the caller has said what a comment is."""
        if not self._has_own_comments:
            raise InvalidValueError(
                f"line {number} could be a comment or a row: pass comments='#' or comments=''"
            )
