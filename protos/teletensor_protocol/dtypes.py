"""The element types, which are NumPy's own dtype objects."""

import re
from typing import Any, TypeAlias

import numpy as np

from teletensor_protocol.errors import InvalidTypeError, UnsupportedDTypeError, quote

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, DType]
Scalar: TypeAlias = bool | int | float | complex

_BY_NAME: dict[str, DType] = {
    name: np.dtype(name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
}
_BY_KIND_AND_SIZE = {(dtype.kind, dtype.itemsize): dtype for dtype in _BY_NAME.values()}
# `dtype.name` is computed in Python on every read.
NAMES = {dtype: name for name, dtype in _BY_NAME.items()}
# The very same objects where that is the native order: NumPy is quicker with those.
LITTLE_ENDIAN = {dtype: dtype if np.little_endian else dtype.newbyteorder("<") for dtype in NAMES}

BOOL = _BY_NAME["bool"]
INT64 = _BY_NAME["int64"]
FLOAT64 = _BY_NAME["float64"]
COMPLEX128 = _BY_NAME["complex128"]

_PLAIN_NAME = re.compile(r"[<>=|]?[\w?]{0,20}", re.ASCII)


def canonical(dtype_like: Any) -> DType:
    """The supported dtype, in native byte order, that a caller's argument stands for."""
    if isinstance(dtype_like, str | bytes):
        # Any other text is a record or a date, and NumPy's parser crashes on some of those.
        text = dtype_like if isinstance(dtype_like, str) else dtype_like.decode("latin-1")
        if not _PLAIN_NAME.fullmatch(text):
            raise _unsupported(text)
    try:
        dtype = np.dtype(dtype_like)
    except (TypeError, ValueError, SyntaxError):
        raise InvalidTypeError(f"{quote(dtype_like)} is not a dtype") from None
    supported = _BY_KIND_AND_SIZE.get((dtype.kind, dtype.itemsize))
    if supported is None:
        raise _unsupported(str(dtype))
    return supported


def named(name: str) -> DType:
    """The dtype with this exact name. Text from the wire never reaches NumPy's parser."""
    if name not in _BY_NAME:
        raise _unsupported(name)
    return _BY_NAME[name]


def working(dtype: DType) -> DType:
    """What to compute or add up in: NumPy only emulates float16, which also overflows too soon."""
    return _BY_NAME["float32"] if dtype == np.float16 else dtype


def _unsupported(name: str) -> UnsupportedDTypeError:
    return UnsupportedDTypeError(
        f"dtype {quote(name)} is not supported; use one of {', '.join(_BY_NAME)}"
    )
