"""A file's lines, and chunks of its rows without the comments and gaps that pyarrow cannot take."""

import codecs
import contextlib
import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple, NoReturn, cast

import numpy as np
import pyarrow as pa

from teletensor_protocol.errors import InvalidValueError, LimitError, quote
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.formats import blocks
from teletensor_server.storage.formats.csv import numbers

MAX_CELLS = 100_000  # in a row. The layout is worked out from whole rows, with few pauses
QUOTED = r'"[^"\n]*(?:""[^"\n]*)*"'

_MAX_ROW_LENGTH = 1 << 23
_PIECE_LENGTH = 1 << 16  # larger strings would each fault in fresh pages
_FIRST_LENGTH = 1 << 14  # of a chunk. A longer row has its memory reserved
_BYTES_FOR_CELL = 1000  # as a string in several lists, for each row of the layout's sample
_BYTES_FOR_CHARACTER = 20  # likewise, if it is ASCII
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
csv.field_size_limit(1 << 30)  # rows have a limit of their own
# Decoding runs ahead, so its error has no line. A surrogate fails later, at a known place.
codecs.register_error("teletensor.mark", lambda x: ("\udc80", cast(UnicodeDecodeError, x).end))


class Chunk(NamedTuple):
    lines: Sequence[int]  # on which its rows start
    data: bytes  # UTF-8. Each row ends in "\n", and a line break in a cell is "\r"
    start: int = 0  # the number of rows before it


def check_delimiter(delimiter: str) -> str:
    if len(delimiter) != 1 or delimiter.isalnum() or delimiter in '"\r\n\0#.+-()':
        raise InvalidValueError(f"{quote(delimiter)} cannot be the one character between numbers")
    return delimiter


def split(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """For looking at the first and last rows, which pyarrow refuses if their lengths differ."""
    if delimiter == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    lines = (line.replace("\0", "\ufffd") for line in lines)  # Python 3.10 refuses it
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _refuse_as_gap_or_row(number: int) -> NoReturn:
    raise InvalidValueError(
        f"line {number} is empty, and could be a gap or a row of missing values: pass "
        "skip_empty_rows=True or skip_empty_rows=False"
    )


class Text:
    """Each pass starts from the top, so only one can be under way."""

    def __init__(self, file: BinaryIO, request: LoadRequest, job: Job) -> None:
        self._job, self.reservations = job, contextlib.ExitStack()
        self._reserved = self._next_line = 0
        self._separators = {*",;\t|", request.delimiter or ","} - {" "}
        self._encoding = request.encoding or "utf-8"
        if not _ENCODINGS.fullmatch(self._encoding):
            raise InvalidValueError(f"the encoding {quote(self._encoding)} is not supported")
        start = file.read(4)
        declared = (name for name, marks in _BYTE_ORDER_MARKS.items() if start.startswith(marks))
        self._encoding = next(declared, self._encoding)
        codec = "utf-8-sig" if self._encoding == "utf-8" else self._encoding
        self._text = io.TextIOWrapper(file, codec, "teletensor.mark")
        self._skips_empty = request.skip_empty_rows if request.HasField("skip_empty_rows") else None
        self._has_own_comments = request.HasField("comments")
        self.comments = request.comments if self._has_own_comments else "#"

    def _read(self, length: int = 0) -> Chunk:
        """So many characters, and the rest of their last line."""
        stop_if_cancelled(self._job)
        start, starts = self._next_line, range(0, length, _PIECE_LENGTH)
        pieces = [self._encoded(self._text.read(min(length - x, _PIECE_LENGTH))) for x in starts]
        rest = self._text.readline(_FIRST_LENGTH)
        while len(rest) >= _FIRST_LENGTH and not rest.endswith("\n"):
            rest += self._text.readline(len(rest)) or "\n"
            self._reserve(self._next_line, rest)
        data = b"".join([*pieces, self._encoded(rest)])
        if data[-1:] not in b"\n":
            data += self._encoded("\n")
        return Chunk(range(start, self._next_line), data)

    def _encoded(self, text: str) -> bytes:
        """Counts its lines."""
        try:
            data = text.encode()
        except UnicodeEncodeError as error:
            number = self._next_line + text.count("\n", 0, error.start)
            raise InvalidValueError(
                f"line {number} is not {self._encoding} text: pass encoding=, such as 'cp1252' "
                "or 'utf-16-le'"
            ) from None
        self._next_line += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
        return data

    def _reserve(self, number: int, row: str) -> None:
        words = len(row.split(maxsplit=MAX_CELLS))
        cells = max(words, *(row.count(x) + 1 for x in self._separators))
        cost = cells * _BYTES_FOR_CELL + len(row) * _BYTES_FOR_CHARACTER * (4 - 3 * row.isascii())
        if cost > self._reserved:
            self.reservations.enter_context(blocks.reserving(self._job, cost - self._reserved))
            self._reserved = cost
        if cells > MAX_CELLS or len(row) > _MAX_ROW_LENGTH:
            raise LimitError(
                f"line {number} has over {MAX_CELLS:,} cells or {_MAX_ROW_LENGTH:,} characters: "
                "check its quotes and encoding=, or keep so wide a table as .npy"
            )

    def _rewind(self, first: int) -> None:
        self._text.seek(0)
        self._next_line = 1
        while self._next_line < first and self._read(min(first - self._next_line - 1, 1 << 14))[0]:
            pass

    def lines(self, first: int) -> Iterator[tuple[int, str]]:
        self._rewind(first)
        while (line := self._read()).lines:
            yield line.lines[0], line.data.decode()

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

    def chunks(
        self, first: int, delimiter: str, width: int = 0, size: int = 0, limit: int = sys.maxsize
    ) -> Iterator[Chunk]:
        """Up to `limit` rows from line `first`. Empty ones only count given a `width`."""
        self._rewind(first)
        blanks = rf"[\s{re.escape(delimiter)}]*"
        is_empty = re.compile(f'{blanks}(?:" *"{blanks})*').fullmatch
        gap, left, length = 0, limit, min(size, _FIRST_LENGTH)
        while left and (chunk := self._read(length)).lines:
            if gap or len(chunk.lines) > left or not self._is_plain(chunk.data, delimiter):
                kept: dict[int, str] = {}
                for number, row in self._rows(chunk, delimiter, width, has_begun=left < limit):
                    if not is_empty(row):
                        kept[number] = _refuse_as_gap_or_row(gap) if gap else row
                    elif 0 < width <= row.count(delimiter) + 1 and not self._skips_empty:
                        # In one column, a pair of quotes is how writers spell an empty cell.
                        if self._skips_empty is False or (width == 1 and row.strip() == '""'):
                            kept[number] = delimiter.join(['""'] * width)
                        elif width > 1:
                            _refuse_as_gap_or_row(number)
                        elif kept or left < limit or first > 1:
                            gap = gap or number  # no row to any reader, unless one follows
                    if len(kept) == left:
                        break
                chunk = Chunk(np.array([*kept]), "\n".join([*kept.values(), ""]).encode())  # type: ignore[arg-type]
            if len(chunk.lines):
                yield chunk._replace(start=limit - left)
            left, length = left - len(chunk.lines), min(8 * length, size)

    def _is_plain(self, data: bytes, delimiter: str) -> bool:
        """Whether each line is a row, which pyarrow can take as it is."""
        codes, mark = np.frombuffer(data, np.int8), rf"\x{{{ord(delimiter):x}}}"
        if self._has_own_comments and self.comments and self.comments.encode() in data:
            return False
        if delimiter == " ":
            blank = (codes == ord(" ")) | (codes == ord("\n"))
            if b"\t" in data or blank[0] or (blank[1:] & blank[:-1]).any():
                return False
        cell = rf'({QUOTED}|[^"\n{mark}]*)'
        if b'"' in data and not numbers.matches(_whole(data), rf"({cell}[\n{mark}])*")[0]:
            return False
        # A quicker test that most pass. What is not ASCII is negative.
        is_odd = (codes <= ord("#")) | (codes == min(ord(delimiter), 127))
        if not is_odd[0] and not (is_odd[1:] & (codes[:-1] == ord("\n"))).any():
            return True
        return not numbers.matches(_whole(data), rf'(?s:.*\n)?( *#|[\s\pZ"{mark}]*\n)(?s:.*)')[0]

    def _rows(
        self, chunk: Chunk, delimiter: str, width: int, *, has_begun: bool
    ) -> Iterator[tuple[int, str]]:
        """Without comments, or the padding that would hide a quote from pyarrow."""
        pad, marks = ("", " \t") if delimiter == " " else (" *", re.escape(delimiter))
        cell = f'(?:{pad}{QUOTED}{pad}|(?!{pad}")[^{marks}]*)'
        parse = re.compile(f"(?:{cell}[{marks}])*(?:{cell}|({pad}{QUOTED[:-1]}))").fullmatch
        padded, words = re.compile(f"(^|[{marks}]) *({QUOTED})"), re.compile(rf"{QUOTED}|[^ \t]+")
        lines = chunk.data.decode().split("\n")[:-1]
        numbered = enumerate(lines, chunk.lines[0])
        for number, row in numbered:
            stop_if_cancelled(self._job)
            if self.comments in row and self.is_comment(row):
                at = number - chunk.lines[0]
                near = lines[max(at - 1, 0) : at + 2] if width == 1 else []
                self._check_is_no_row(number, row, near, delimiter, has_begun)
                continue
            if '"' in (row := self.without_comment(row)):
                pieces, found = [row], parse(row)
                while found and found[1]:  # the line ends inside quotes
                    line = next(numbered, (0, None))[1]
                    if line is None and (more := self._read()).lines:
                        line = more.data.decode()[:-1]
                    pieces.append(line or "")
                    found = None if line is None else parse(f'"{line}')
                    if len(pieces).bit_count() == 1 or len(pieces[-1]) > _FIRST_LENGTH:
                        self._reserve(number, "".join(pieces))
                if not found:
                    raise InvalidValueError(
                        f"line {number}: a quote is out of place: check delimiter= and encoding="
                    )
                row = padded.sub(r"\1\2", "\r".join(pieces)) if pad else "\r".join(pieces)
            if not pad:
                row = " ".join(words.findall(row.strip()))
            has_begun = has_begun or bool(row.strip())
            yield number, row

    def _check_is_no_row(
        self, number: int, line: str, near: list[str], delimiter: str, has_begun: bool
    ) -> None:
        """`near` is the line and its neighbours, if the table has one column."""
        if self._has_own_comments:
            return
        first, *rest = map(str.strip, next(split([line], delimiter)))
        is_label = re.fullmatch(r"#+([^\s#]\S*|\d.*)", first) and rest
        is_error = has_begun and numbers.POSSIBLE_ERROR.fullmatch(first)
        is_lone = near and not any(self.is_comment(x) and x.strip("# ") for x in near)
        is_overflow = (rest or is_lone) and numbers.OVERFLOW.fullmatch(first)
        others = (x for x in rest if x and not x.startswith("#"))
        if (is_label and numbers.is_value(rest[-1])) or (
            (is_error or is_overflow) and all(map(numbers.is_value, others))
        ):
            raise InvalidValueError(
                f"line {number} could be a comment or a row: pass comments='#' or comments=''"
            )


def _whole(data: bytes) -> numbers.Texts:
    return pa.array([data], pa.binary()).view(pa.string())
