"""Numbers as people spell them. The patterns suit both Python's engine and pyarrow's."""

import contextlib
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array, DType, Scalar
from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_server.storage.formats import tables

Texts: TypeAlias = Any  # a pyarrow array of strings
Place: TypeAlias = Callable[[int], str]  # names the line and the column of a cell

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
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None"]
EXACT_INTEGERS = 2**53

_MAX_LENGTH = 1 << 12  # of a cell that the layout takes for a number
_SPACERS = " '\u2019\u00a0\u2009\u202f"  # which group thousands, whatever the decimal mark
_OTHER_MARK = {".": ",", ",": "."}
_MISSING = "|".join(dict.fromkeys(map(str.lower, MISSING)))
_NOT_FINITE = "[+-]?(?:nan|inf|infinity)"
_PART = r"(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|inf|nan)"
_COMPLEX = rf"\(?(?:(?P<real>[+-]?{_PART})(?P<sign>[+-])|(?P<only>[+-]?))(?P<imag>{_PART})j\)?"


def _spelling(mark: str, fraction: str) -> str:
    groups = "|".join(rf"(?:[{x}]\d{{3}})+" for x in _OTHER_MARK[mark] + _SPACERS)
    return rf"[+-]?(?:(?:\d+|[1-9]\d?\d?(?:{groups}))(?:{fraction})?|[{mark}]\d+)(?:e[+-]?\d+)?"


_SPELLINGS = {".": _spelling(".", r"\.\d*"), ",": _spelling(",", r",\d+")}  # by the decimal mark
_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]*)?")  # a short cut
_VALUE = re.compile(
    "|".join([*_SPELLINGS.values(), _NOT_FINITE, _MISSING, "true|false", _COMPLEX]), re.ASCII
)


def matches(cells: Texts, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def _among(cells: Texts, words: str) -> Array:
    return np.asarray(pc.is_in(cells, pa.array(words.split("|"))))


def _tidy(cell: str) -> str:
    text = cell.strip()
    return text if text == "Na" else text.lower().replace("\u2212", "-")  # sodium is not missing


def _tidy_all(cells: Texts) -> Texts:
    lower = pc.replace_substring(pc.ascii_lower(cells), "\u2212", "-")
    return pc.if_else(pc.equal(cells, "Na"), cells, lower)


def decimal_marks(cell: str) -> list[str]:
    """Those under which the cell is a real number."""
    return [mark for mark, x in _SPELLINGS.items() if re.fullmatch(x, _tidy(cell), re.ASCII)]


def are_real(cells: Texts, mark: str) -> Array:
    return matches(_tidy_all(cells), _SPELLINGS[mark])


def is_value(cell: str) -> bool:
    """Whether it is a number under some decimal mark, or a word for a missing one."""
    if len(cell) > _MAX_LENGTH:
        return False
    return bool(_PLAIN.fullmatch(cell) or ((text := _tidy(cell)) and _VALUE.fullmatch(text)))


def _reals(tidy: Texts, mark: str) -> tuple[Array, Texts]:
    """The positions of the real numbers, and those as pyarrow spells them."""
    where = np.flatnonzero(matches(tidy, rf"{_SPELLINGS[mark]}|[+-]?\d+[{mark}]|{_NOT_FINITE}"))
    plain = pc.replace_substring_regex(tidy.take(where), f"[{_OTHER_MARK[mark]}{_SPACERS}]", "")
    return where, pc.replace_substring(plain, ",", ".")


def _floats(plain: Texts) -> Array:
    return np.asarray(plain.cast(pa.float64()))


def to_floats(cells: Texts, mark: str) -> Array:
    """With NaN for each cell that is no real number."""
    if mark == ".":
        with contextlib.suppress(pa.ArrowInvalid):
            return _floats(cells)
    where, plain = _reals(_tidy_all(pc.utf8_trim_whitespace(cells)), mark)
    values = np.full(len(cells), np.nan)
    values[where] = _floats(plain)
    return values


def common_dtype(found: Iterable[DType]) -> DType:
    return max(found, key=lambda dtype: "biufc".index(dtype.kind), default=dtypes.FLOAT64)


def convert(cells: Texts, mark: str, filler: Scalar, asked: DType | None, place: Place) -> Array:
    """In the narrowest dtype that loses nothing, unless one is asked for."""
    tidy = _tidy_all(cells)
    real, plain = _reals(tidy, mark)
    floats, is_whole = _floats(plain), matches(plain, r"[+-]?\d+")
    is_short = is_whole & (abs(floats) < EXACT_INTEGERS)
    is_long = is_whole & ~is_short & np.isfinite(floats)
    long = np.array(
        [*map(int, plain.filter(pa.array(is_long)).to_pylist())], object
    )  # of any length
    is_signed, is_unsigned = (long >= -(2**63)) & (long < 2**63), (long >= 2**63) & (long < 2**64)
    is_huge = ~(is_signed | is_unsigned)
    missing, truths = (np.flatnonzero(_among(tidy, x)) for x in (_MISSING, "true|false"))
    parts = [
        (real[~is_whole], floats[~is_whole]),
        (real[is_short], floats[is_short].astype(np.int64)),
        (real[is_long][is_signed], long[is_signed].astype(np.int64)),
        (real[is_long][is_unsigned], long[is_unsigned].astype(np.uint64)),
        (real[is_long][is_huge], floats[is_long][is_huge]),
        (
            missing,
            np.full(len(missing), filler if -(2**63) <= filler.real < 2**64 else filler * 1.0),
        ),
        (truths, _among(tidy.take(truths), "true")),
    ]
    is_left = np.ones(len(cells), bool)
    is_left[np.concatenate([where for where, _ in parts])] = False
    if np.isinf(floats).any():
        is_left[real] |= np.isinf(floats) & ~matches(plain, _NOT_FINITE)
    if len(left := np.flatnonzero(is_left)):
        parts.append((left, _complex(cells.take(left), mark, lambda i: place(left[i]))))
    parts = [part for part in parts if len(part[0])]
    dtype = common_dtype(values.dtype for _, values in parts) if asked is None else asked
    if asked is None or asked.kind not in "fc":
        for position, value in zip(real[is_long][is_huge], long[is_huge], strict=True):
            if float(value) != value:
                raise tables.does_not_fit(place(position), value, dtype, asked is not None)
    out = np.empty(len(cells), dtype)
    for where, values in parts:
        out[where] = tables.cast(values, dtype, asked is not None, lambda i: place(where[i]))  # noqa: B023
    if dtype.kind in "fc":
        out[real[floats == 0]] = floats[floats == 0]  # "-0" keeps its sign
    return out


def _complex(cells: Texts, mark: str, place: Place) -> Array:
    """Refuses the first cell that is anything else."""
    found = pc.extract_regex(_tidy_all(cells), f"^{_COMPLEX}$")
    if found.null_count:
        position = pc.index(found.is_null(), True).as_py()
        cell = cells[position].as_py()
        problem = (
            f" if the decimal mark is {mark!r}: see decimal="
            if len(decimal_marks(cell)) == 1 and "e" not in cell.lower()
            else ": choose other columns with columns=, or other rows with skiprows= and "
            "max_rows=. Text and ISO dates load with key= and no dtype="
        )
        raise InvalidValueError(f"{place(position)}: {quote(cell)} is not a number{problem}")
    real, *imaginary = found.flatten()
    values = np.empty(len(cells), complex)
    values.real = _floats(pc.if_else(pc.equal(real, ""), "0", real))
    values.imag = _floats(pc.binary_join_element_wise(*imaginary, ""))
    return values
