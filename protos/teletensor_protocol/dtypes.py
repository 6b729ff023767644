"""The registry of element types. Each is one row, and is handled as NumPy's own dtype object."""

import re
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from teletensor_protocol.errors import InvalidTypeError, UnsupportedDTypeError, quote

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, DType]
Scalar: TypeAlias = bool | int | float | complex

# Sets of kinds, in NumPy's letters.
NUMBERS = "biufc"
ANY_KIND = NUMBERS + "Mm"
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


class DTypeRow(NamedTuple):
    name: str  # on the wire and in stored files, so it never changes; a date's includes its unit
    dtype: DType
    kind: str  # as NumPy's, except that a float from another package has "V" there
    working: DType  # what to compute or add up in


ROWS: dict[str, DTypeRow] = {}
# The columns, by dtype. `dtype.name` is computed in Python on every read.
NAMES: dict[DType, str] = {}
KINDS: dict[DType, str] = {}
LITTLE_ENDIAN: dict[DType, DType] = {}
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
    # The very same object where that is the native order: NumPy is quicker with those.
    LITTLE_ENDIAN[dtype] = dtype if np.little_endian else dtype.newbyteorder("<")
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
        # Any other text is a record or a date, and NumPy's parser crashes on some of those.
        if not _PLAIN_NAME.fullmatch(text):
            raise _unsupported(text)
    try:
        dtype = np.dtype(dtype_like)
    except (TypeError, ValueError, SyntaxError):
        raise InvalidTypeError(f"{quote(dtype_like)} is not a dtype") from None
    supported = _CANONICAL.get(dtype)
    if supported is None:
        raise _unsupported(str(dtype))
    return supported


def named(name: str) -> DType:
    """The dtype with this exact name. Text from the wire never reaches NumPy's parser."""
    if name not in ROWS:
        raise _unsupported(name)
    return ROWS[name].dtype


def working(dtype: DType) -> DType:
    return ROWS[NAMES[dtype]].working


def describe_kinds(kinds: str) -> str:
    *others, last = dict.fromkeys(_KIND_NAMES[kind] for kind in kinds)
    return f"{', '.join(others)} or {last}" if others else last


def _unsupported(name: str) -> UnsupportedDTypeError:
    return UnsupportedDTypeError(
        f"dtype {quote(name)} is not supported; use one of {', '.join(ROWS)}"
    )
