"""Cells as numbers. Python's own parsers take too much, such as "1_0" and "(5)"."""

import contextlib
import math
import re

from teletensor_protocol.dtypes import Scalar

# In any language, an error value is "#" and a word in capitals. Most forms cannot be a comment.
_CAPITALS = r"[\u00a1\u00bf]?(?=[^\W\d_])[^\s,;|#a-z\u00e0-\u00ff\u03ac-\u03ce\u0430-\u045f]+"
_CELL_END = r"(?=\s*$|[,;\t|]| +[-+\d#])"
SPREADSHEET_ERROR = re.compile(
    rf"#{_CAPITALS}[!?]|#(\w/\w(?<![a-z\d])|NV|YOK|HIÁNYZIK|NENÍ_K_DISPOZICI){_CELL_END}"
    r"|#{5,}[,;\t]|Err:\d{3}"
)
POSSIBLE_ERROR = re.compile(rf"#{_CAPITALS}")
OVERFLOW = re.compile(r"#{3,}")  # what a spreadsheet shows in a column that is too narrow
DAMAGED_NUMBER = re.compile(r"[^\w\s]{0,2}\d[\d.,]*([^\s\d.,-]\S*| \S{1,3})")  # "1.5x", "2 kg"
_WORDS: dict[str, Scalar | None] = {
    **dict.fromkeys(["", "na", "n/a", "#n/a", "<na>", "null", "none"]),
    **{word: word == "true" for word in ("true", "false")},
    **{sign + x: float(sign + x) for sign in ("", "+", "-") for x in ("nan", "inf", "infinity")},
}
_SPACERS = " '\u2019\u00a0\u2009\u202f"  # which group thousands, whatever the decimal mark
_COMPLEX = re.compile(r"\(?[-+.0-9einfa]*([0-9.]|inf|nan)j\)?")
_EXACT_INTEGERS = 2.0**53


def _spelling(fraction: str, grouping: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}([{grouping}{_SPACERS}])\d{{3}}(?:\1\d{{3}})*"
    return re.compile(rf"[+-]?(?=[.,]?\d)(?:{whole})?(?:{fraction})?(?:e[+-]?\d+)?", re.ASCII)


# By the decimal mark.
_SPELLINGS = {".": _spelling(r"\.\d*", ","), ",": _spelling(r",\d+", ".")}
_TO_PYTHON = {
    ".": str.maketrans("", "", f",{_SPACERS}"),
    ",": str.maketrans(",", ".", f".{_SPACERS}"),
}
_PLAIN_INTEGERS = re.compile(r"[0-9+ -]*")
_PLAIN_FLOATS = {mark: re.compile(rf"[0-9eE{mark}+ -]*") for mark in _SPELLINGS}


class NotANumberError(Exception):
    def __init__(self, position: int) -> None:
        self.position = position


def _tidy(cell: str) -> str:
    return cell.strip().lower().replace("\u2212", "-")


def decimal_marks(cell: str) -> list[str]:
    """Those under which the cell is a real number."""
    return [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(_tidy(cell))]


def is_value(cell: str) -> bool:
    """Whether it is a number under some decimal mark, or a word for a missing one."""
    text = _tidy(cell)
    return bool(text and (text in _WORDS or decimal_marks(text) or _COMPLEX.fullmatch(text)))


def parse(cells: list[str], mark: str) -> list[Scalar | None]:
    """None is a missing value. `mark` starts a fraction."""
    joined = "".join(cells)
    with contextlib.suppress(ValueError):
        if _PLAIN_INTEGERS.fullmatch(joined):
            return list(map(int, cells))
        if _PLAIN_FLOATS[mark].fullmatch(joined):
            floats = list(
                map(float, cells if mark == "." else (x.replace(",", ".") for x in cells))
            )
            if max(floats) < _EXACT_INTEGERS and min(floats) > -_EXACT_INTEGERS:
                return [*floats]
    values: list[Scalar | None] = []
    try:
        for cell in cells:
            values.append(_parse_one(_tidy(cell), mark))
    except ValueError:
        raise NotANumberError(len(values)) from None
    return values


def _parse_one(text: str, mark: str) -> Scalar | None:
    if text in _WORDS:
        return _WORDS[text]
    if not (match := _SPELLINGS[mark].fullmatch(text)):
        if _COMPLEX.fullmatch(text):
            return complex(text)
        raise ValueError(text)
    if match[1] or mark == ",":
        text = text.translate(_TO_PYTHON[mark])
    number = float(text)
    if math.isinf(number):
        raise ValueError(text)
    return number if "." in text or "e" in text else int(text)
