"""The registry of element types, which are handled as NumPy's own dtype objects.

A type of number is one row. Dates and durations are two families, with a dtype for each unit.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from teletensor_protocol.errors import InvalidTypeError, UnsupportedDTypeError, quote

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, DType]
Scalar: TypeAlias = bool | int | float | complex

# Sets of kinds, in NumPy's letters.
NUMBERS = "biufc"
TIMES = "Mm"  # dates and durations
ANY_KIND = NUMBERS + TIMES
_KIND_NAMES = {
    "b": "bools",
    "i": "integers",
    "u": "integers",
    "f": "real floats",
    "c": "complex numbers",
    "M": "dates",
    "m": "durations",
}
_PLAIN_NAME = re.compile(r"[<>=|]?[\w?]{0,20}", re.ASCII)
_THOUSAND = 1000
_UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as")
# NumPy's parser crashes on a divisor of 0, as in "M8[s/0]", and its casts on a multiple of 0.
_TIME_NAME = re.compile(
    rf"[<>=|]?(datetime64|timedelta64|M8|m8)(\[([1-9][0-9]{{0,9}})?({'|'.join(_UNITS)})\])?"
)
_T = TypeVar("_T")


class DTypeRow(NamedTuple):
    name: str  # on the wire and in stored files, so it never changes; a date's includes its unit
    dtype: DType
    kind: str  # as NumPy's, except that a float from another package has "V" there
    working: DType  # what to compute or add up in


class _Column(dict[DType, _T]):
    """Dates and durations have endless units, such as 5 minutes, so theirs are computed."""

    def __init__(self, of_time: Callable[[DType], _T]) -> None:
        self._of_time = of_time

    def __missing__(self, dtype: DType) -> _T:
        if getattr(dtype, "kind", "V") not in TIMES:
            raise KeyError(dtype)
        return self._of_time(dtype)


def _little_endian(dtype: DType) -> DType:
    # The very same object where that is the native order: NumPy is quicker with those.
    return dtype if np.little_endian else dtype.newbyteorder("<")


def _time_name(dtype: DType) -> str:
    unit, count = np.datetime_data(dtype)
    name = dtype.type.__name__
    return name if unit == "generic" else f"{name}[{'' if count == 1 else count}{unit}]"


ROWS: dict[str, DTypeRow] = {}
# The columns, by dtype. `dtype.name` is computed in Python on every read. They answer for dates
# and durations, but do not list them.
NAMES: dict[DType, str] = _Column(_time_name)
KINDS: dict[DType, str] = _Column(lambda dtype: dtype.kind)
LITTLE_ENDIAN: dict[DType, DType] = _Column(_little_endian)
_CANONICAL: dict[DType, DType] = {}  # in either byte order


def register(
    name: str, dtype_like: Any, *, kind: str | None = None, working: DType | None = None
) -> DType:
    dtype: DType = np.dtype(dtype_like)
    row = DTypeRow(name, dtype, kind or dtype.kind, dtype if working is None else working)
    if name in ROWS or dtype in NAMES:
        raise ValueError(f"the dtype {name} is registered already")
    if row.kind not in _KIND_NAMES:
        raise ValueError(f"the dtype {name} needs one of the kinds {ANY_KIND!r}")
    ROWS[name], NAMES[dtype], KINDS[dtype] = row, name, row.kind
    LITTLE_ENDIAN[dtype] = _little_endian(dtype)
    _CANONICAL[dtype] = _CANONICAL[dtype.newbyteorder()] = dtype
    return dtype


BOOL = register("bool", np.bool_)
register("int8", np.int8)
register("int16", np.int16)
register("int32", np.int32)
INT64 = register("int64", np.int64)
register("uint8", np.uint8)
register("uint16", np.uint16)
register("uint32", np.uint32)
register("uint64", np.uint64)
# NumPy only emulates float16, which also overflows too soon.
register("float16", np.float16, working=np.dtype(np.float32))
register("float32", np.float32)
FLOAT64 = register("float64", np.float64)
register("complex64", np.complex64)
COMPLEX128 = register("complex128", np.complex128)


def canonical(dtype_like: Any) -> DType:
    """The supported dtype, in native byte order, that a caller's argument stands for."""
    if isinstance(dtype_like, str | bytes):
        text = dtype_like if isinstance(dtype_like, str) else dtype_like.decode("latin-1")
        if text in ROWS:
            return ROWS[text].dtype
        if not is_safe_to_parse(text):
            raise _unsupported(text)
    try:
        dtype = np.dtype(dtype_like)
    except (TypeError, ValueError, SyntaxError):
        raise InvalidTypeError(f"{quote(dtype_like)} is not a dtype") from None
    supported = _CANONICAL.get(dtype)
    if supported is not None:
        return supported
    if dtype.kind not in TIMES:
        raise _unsupported(str(dtype))
    if not _has_sound_unit(dtype):
        raise UnsupportedDTypeError(
            f"dtype {quote(str(dtype))} is not supported: the multiple of a unit is at least 1, "
            f"and below {_THOUSAND} for a unit shorter than a second"
        )
    return _time_dtype(_time_name(dtype))


def _has_sound_unit(dtype: DType) -> bool:
    """Before NumPy 2.6, "m8[2001ms]" equals "m8[2s]" and has its hash, so a cache mixes them up."""
    unit, count = np.datetime_data(dtype)
    return count > 0 and (count < _THOUSAND or unit not in _UNITS[_UNITS.index("ms") :])


@functools.lru_cache(maxsize=1024)
def _time_dtype(name: str) -> DType:
    """One object for a name, since the quick paths compare dtypes by identity."""
    return np.dtype(name)


def is_time(dtype: DType | None) -> bool:
    """Whether it is known to be one of dates or durations."""
    return dtype is not None and dtype.kind in TIMES


def has_no_unit(dtype: DType) -> bool:
    """Asking for such a dtype, as in `x.astype("M8")`, takes the unit from the data."""
    return dtype.kind in TIMES and np.datetime_data(dtype)[0] == "generic"


def is_safe_to_parse(text: str) -> bool:
    """Whether NumPy's parser may see this text. Records are not, since they can hold any other."""
    return bool(_PLAIN_NAME.fullmatch(text) or _TIME_NAME.fullmatch(text))


def is_supported(dtype: DType) -> bool:
    """Whether arrays can have this very dtype, with its byte order."""
    return dtype in KINDS or (dtype.kind in TIMES and dtype.isnative and _has_sound_unit(dtype))


def named(name: str) -> DType:
    """The dtype with this exact name. Text from the wire never reaches NumPy's parser unchecked."""
    if name in ROWS:
        return ROWS[name].dtype
    if _TIME_NAME.fullmatch(name) and NAMES[dtype := canonical(name)] == name:
        return dtype
    raise _unsupported(name)


def working(dtype: DType) -> DType:
    return dtype if dtype.kind in TIMES else ROWS[NAMES[dtype]].working


def as_numbers(dtype: DType) -> DType:
    """For estimates of cost: a time is stored as an integer, but does not promote like one."""
    return INT64 if dtype.kind in TIMES else dtype


def describe_kinds(kinds: str) -> str:
    *others, last = dict.fromkeys(_KIND_NAMES[kind] for kind in kinds)
    return f"{', '.join(others)} or {last}" if others else last


def _unsupported(name: str) -> UnsupportedDTypeError:
    return UnsupportedDTypeError(
        f"dtype {quote(name)} is not supported; use one of {', '.join(ROWS)}, "
        "datetime64 or timedelta64"
    )
