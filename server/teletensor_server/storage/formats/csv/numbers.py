"""Cells as numbers. Python's own parsers take too much, such as "1_0" and "(5)"."""

import contextlib
import math
import re

import numpy as np

from teletensor_protocol.dtypes import Array, Scalar

# In any language, an error value is "#" and a word in capitals. Most forms cannot be a comment.
_CAPITALS = r"[\u00a1\u00bf]?(?=[^\W\d_])[^\s,;|#a-z\u00e0-\u00ff\u03ac-\u03ce\u0430-\u045f]+"
_CELL_END = r"(?=\s*$|[,;\t|]| +[-+\d#])"
SPREADSHEET_ERROR = re.compile(
    rf"#{_CAPITALS}[!?]|#(\w/\w(?<![a-z\d])|NV|YOK|HIÁNYZIK|NENÍ_K_DISPOZICI){_CELL_END}"
    r"|#{5,}[,;\t]|Err:\d{3}"
)
POSSIBLE_ERROR = re.compile(rf"#{_CAPITALS}")
OVERFLOW = re.compile(r"#{3,}")  # what a spreadsheet shows in a column that is too narrow
INTEGER = re.compile(r" *[+-]?[0-9]{1,20} *")
# What is typed where a number belongs: "1.5x", "2 kg", "?", "n.d."
STAND_IN = re.compile(
    r"[^\w\s]{0,2}\d[\d.,]*([^\s\d.,-]\S*| \S{1,3})|[\W\d]*"
    r"|(?i:n\. ?[ad]\.?|n/d|nil|missing|unknown|no data|<\w+)|ND|NaT|TBD"
)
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
    text = cell.strip()
    return text if text == "Na" else text.lower().replace("\u2212", "-")  # sodium is not missing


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


def to_floats(cells: list[str], mark: str) -> Array:
    """With NaN for each cell that is no real number."""
    try:
        values = parse(cells, mark)
        return np.array([x if type(x) in (int, float) else np.nan for x in values], float)
    except (NotANumberError, OverflowError):
        if len(cells) == 1:
            return np.array([np.nan])
        return np.concatenate([to_floats([cell], mark) for cell in cells])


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
