"""Whether a first row of numbers could be a header, or a last one the columns' totals.

The reader refuses such a file, and the writer marks such a row as data, so both ask here.
"""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError
from teletensor_server.storage.formats.csv import numbers
from teletensor_server.storage.formats.csv.text import Chunk, split

# All that is judged of a wide table, and of the top of a long one.
COLUMNS = 64
TOP_ROWS = 5

_MARK = re.compile(r"[+-]0\d")
_YEARS = range(1800, 2200)
_ROUNDING = 1e-3  # a spreadsheet saves the digits that it shows
_LAST_ROWS = 100
_LAST_CELLS = 1 << 13
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum(me)?|gesamt|average|avg|mean):?", re.IGNORECASE)
# These are ordinary words too, so they count only if they are the first of their kind.
_LIKE_TOTAL = re.compile(r"all|overall|(grand )?totals?\W.*|.*\Wtotals?:?", re.IGNORECASE)


def mark(cells: list[str]) -> list[str]:
    """Spells a 5 as "+05", which no label or total is. Unlike a comment, any reader takes it."""
    last = max(i for i, cell in enumerate(cells) if re.match(r"-?\d", cell))
    sign = "-" if cells[last].startswith("-") else "+"
    return [*cells[:last], f"{sign}0{cells[last].removeprefix('-')}", *cells[last + 1 :]]


def is_marked(cells: list[str]) -> bool:
    return any(map(_MARK.match, cells))


def reason_for_header(rows: Sequence[list[str]], has_label: bool, delimiter: str) -> str:
    """Why the first of these rows of numbers could be a header, if it could."""
    first, *below = rows
    if re.search("[eE]", "".join(first)) or not (below or has_label):
        return ""
    labels, *values = _floats([[x.replace(",", ".") for x in row] for row in rows], ".")
    count, is_whole = len(first), all(map(numbers.INTEGER.fullmatch, first))
    if is_whole and labels.tolist() == list(range(count)):
        if count == 1:  # pandas would not write "0.5" and then "1"
            is_data = any(re.search("[.,]", x) for [x] in below)
            is_data &= any(numbers.INTEGER.fullmatch(x) for [x] in below)
        else:  # as np.savetxt writes np.arange
            is_data = delimiter == " " and bool(values) and (values[0] == labels + count).all()
        return "" if is_data else "pandas numbers its columns so"
    if len(set(labels)) == count and np.isin(labels, _YEARS).all():
        are_all_years = np.isin(values, _YEARS).all()
        return "" if are_all_years and not (has_label and count > 1) else "it has only years"
    are_fractions = bool(values) and (abs(np.modf(values)[0]) > 0).any(axis=0).all()
    if is_whole and are_fractions and len(values) > 1 and len(set(labels)) == count > 2:
        return "it has only integers, and the others do not"
    if count < 2 or not _is_ordered(labels):
        return ""
    ordered = [_is_ordered(row[~np.isnan(row)]) for row in values]
    is_unlike = (
        (has_label and (is_whole or count > 2) and not all(ordered))
        or (is_whole and are_fractions)
        or (is_whole and count > 2 and len(values) > 1 and _is_far_above(labels, values))
        or (count > 5 and not any(ordered))
        or (count > 2 and len(values) > 1 and _is_even(labels) and not any(map(_is_even, values)))
    )
    return "its numbers go in order, and are unlike the others" if is_unlike else ""


def _floats(rows: Sequence[list[str]], decimal: str) -> Array:
    cells = pa.array([cell for row in rows for cell in row], pa.string())
    return numbers.to_floats(cells, decimal).reshape(len(rows), -1)


def _is_ordered(row: Array) -> bool:
    return bool((row[1:] > row[:-1]).all() or (row[1:] < row[:-1]).all())


def _is_far_above(row: Array, others: list[Array]) -> bool:
    """As dates such as 202401 are, or codes."""
    return bool((np.abs(others) < row.min() / 100).all())


@np.errstate(all="ignore")
def _is_even(row: Array) -> bool:
    steps = np.diff(row)
    steps = steps[~np.isnan(steps)]
    return np.allclose(steps, steps[:1], rtol=_ROUNDING, atol=0)


@np.errstate(all="ignore")
def are_totals(last: Array, blocks: Iterable[Array]) -> bool:
    """`blocks` are the whole table as floats, with NaN for whatever else. They end in `last`."""
    sums, terms, repeats = -last, np.full(len(last), -1), np.full(len(last), -1)
    end = np.empty((0, len(last)))
    for block in blocks:
        sums = sums + np.nansum(block, axis=0)
        terms += (abs(block) > 0).sum(axis=0)
        repeats += (block == last).sum(axis=0)
        end = np.concatenate([end, block[-3:]])[-3:]
    if len(end) < 3:
        return False
    filled = np.isfinite(last) & (last != 0)
    agree = filled & np.isclose(sums, last, rtol=_ROUNDING, atol=0)
    # 1, 2, 3 and 1, 2, 4, 8 add up by chance, as do labels of -1 and 1.
    before, step = np.diff(end, axis=0)
    goes_on = np.isclose(step, before, atol=0) | ((step == 2 * before) & (step == end[1]))
    telling = terms[agree & ~goes_on & (repeats == 0)].max(initial=0)
    return bool(agree.sum() >= filled.sum() * (0.5 if telling > 2 else 1) and telling > 1)


class End:
    """A table's last rows."""

    def __init__(self, width: int) -> None:
        self._width, self._count = width, min(max(_LAST_CELLS // width, 3), _LAST_ROWS)
        self._rows: list[bytes] = []
        self._line = 0

    def add(self, chunk: Chunk) -> Chunk:
        rows = chunk.data.rsplit(b"\n", self._count + 1)[:-1]
        self._rows, self._line = (self._rows + rows)[-self._count :], chunk.lines[-1]
        return chunk

    def check_is_no_total(
        self,
        delimiter: str,
        decimal: str,
        length: int,
        read: Callable[[list[int]], Iterable[tuple[Sequence[int], numbers.Texts]]],
    ) -> None:
        """`read` gives the whole table's cells in some columns."""
        whole = [*split(map(bytes.decode, self._rows), delimiter)]
        end = [[x.strip() for x in row[: min(self._width, COLUMNS)]] for row in whole]
        is_total = any(_TOTAL.fullmatch(x.strip()) for x in whole[-1]) or any(
            _LIKE_TOTAL.fullmatch(own) and not any(map(_LIKE_TOTAL.fullmatch, above))
            for *above, own in zip(*end, strict=True)
        )
        recent = _floats(end, decimal := decimal or ".")
        columns = np.flatnonzero(abs(recent[-1]) > 0).tolist()
        if not is_total and columns and not is_marked(whole[-1]):
            last, recent = recent[-1, columns], recent[:, columns]
            table = (numbers.to_floats(x, decimal).reshape(len(y), -1) for y, x in read(columns))
            # Only a row that stands out from its neighbours is worth another pass over the file.
            usual = np.nansum(abs(recent[:-1]) / (len(end) - 1), axis=0)
            if len(end) == length or np.mean(abs(last) / min(length / 3, 3) > usual) >= 0.5:
                is_total = are_totals(last, [recent] if len(end) == length else table)
        if is_total:
            raise InvalidValueError(
                f"line {self._line} could be a row of totals: pass max_rows={length - 1} to "
                f"leave it out, or max_rows={length} to keep it"
            )
