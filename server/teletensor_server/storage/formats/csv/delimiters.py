"""Works out what separates the cells, and which mark starts a fraction."""

from collections.abc import Iterable, Sequence

import numpy as np

from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_server.storage.formats.csv import numbers, text

USUAL = "\t;| ,"  # the first wins a tie
_JUDGED_LENGTH = 1 << 12  # of a line


def find_delimiter(lines: list[tuple[int, str]], decimal: str) -> str:
    """The one that leaves the most digits in cells that are numbers."""
    if decimal != "," and not any(x in line for _, line in lines for x in USUAL[:-1]):
        return ","
    tables = {delimiter: _split(lines, delimiter) for delimiter in USUAL}
    # Spaces are common in the text of a file that has commas or tabs.
    spaced = _split([x for x in lines if "\t" not in x[1].strip() or _has_only_values(x[1])], " ")
    tables[" "] = [x for x in spaced if all("," not in y or numbers.is_value(y) for y in x)]
    scores = {
        # A lone "1,5" is two cells, unless the caller has said otherwise.
        delimiter: _digits(rows, delimiter == "," or (delimiter, decimal) == (";", ","))
        for delimiter, rows in tables.items()
    }
    best = max(scores, key=scores.__getitem__)
    if best == " " and 0 < scores[" "] == _digits(tables[","], False):
        number, line = next(x for x in lines if "," in x[1] and " " in x[1].strip())
        raise InvalidValueError(
            f"line {number}: commas or spaces could separate the numbers of {quote(line.strip())}: "
            "pass delimiter=, or decimal=',' for one column"
        )
    if best == "\t":
        _check_tabs_are_not_blanks([x for x in lines if "\t" in x[1]])
    return best if scores[best] else ","


def _has_only_values(line: str) -> bool:
    return all(map(numbers.is_value, line.split()))


def _check_tabs_are_not_blanks(lines: list[tuple[int, str]]) -> None:
    """np.loadtxt splits at each run of spaces and tabs, which may give another whole table."""
    # A header with spaces in it does not say how many columns there are.
    lines = [(n, x) for n, x in lines if " " not in x or any(map(numbers.is_value, x.split()))]
    if len({len(line.split()) for _, line in lines}) > 1:
        return
    for number, line in lines:
        cells = [cell.strip() for cell in line.rstrip().split("\t")]
        if any(not cell or (" " in cell and _has_only_values(cell)) for cell in cells):
            raise InvalidValueError(
                f"line {number}: each tab, or each run of spaces and tabs, could separate the "
                f"cells of {quote(line.rstrip())}: pass delimiter='\\t' or delimiter=' '"
            )


def _split(lines: list[tuple[int, str]], delimiter: str) -> list[list[str]]:
    return [*text.split((line[:_JUDGED_LENGTH] for _, line in lines), delimiter)]


def _digits(rows: list[list[str]], counts_lone_cells: bool) -> int:
    cells = (cell for row in rows if len(row) > 1 or counts_lone_cells for cell in row)
    return sum(map(str.isalnum, "".join(filter(numbers.is_value, cells))))


def find_decimal(
    chunks: Iterable[tuple[Sequence[int], numbers.Texts]], chosen: list[int], delimiter: str
) -> str:
    """The first number that can be read in only one way decides. "1,234" is not one."""
    doubtful: dict[str, tuple[int, str]] = {}  # the first such cell with each mark
    elsewhere: set[str] = set()
    for lines, cells in chunks:
        width = len(cells) // len(lines)
        where = np.flatnonzero(numbers.matches(cells, ".*[.,].*"))
        cells, is_chosen = cells.take(where), np.isin(where % width, chosen)
        point, comma = numbers.are_real(cells, "."), numbers.are_real(cells, ",")
        if (decides := is_chosen & (point != comma)).any():
            return "." if point[decides.argmax()] else ","
        for mark, is_only in (".", point & ~comma), (",", comma & ~point):
            elsewhere.update(mark * is_only.any().item())
            for i in np.flatnonzero(is_chosen & point & numbers.matches(cells, f".*[{mark}].*"))[
                :1
            ]:
                doubtful.setdefault(mark, (lines[where[i] // width], cells[i].as_py()))
    # Other columns can confirm a fraction. They may be labels, so they never make it thousands.
    likely = elsewhere or ({"."} if delimiter != ";" else set())
    if not doubtful or (len(likely) == 1 and likely == set(doubtful)):
        return next(iter(doubtful), ".")
    line, cell = doubtful.get(",") or doubtful["."]
    raise InvalidValueError(
        f"line {line}: {quote(cell)} could have a fraction or thousands: pass decimal='.' or "
        "decimal=','"
    )
