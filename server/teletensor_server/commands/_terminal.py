"""Lines and tables on standard output, in which users' text stays text."""

import sys
import unicodedata
from collections.abc import Sequence

from teletensor_connect.formatting import printable


def show(line: str = "") -> None:
    encoding = sys.stdout.encoding
    print(printable(line).encode(encoding, "backslashreplace").decode(encoding))


def show_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    table = [[printable(str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = (x + " " * (width - _width(x)) for x, width in zip(row, widths, strict=True))
        show("  ".join(cells).rstrip())


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(x) in "WF" else 1 for x in text)
