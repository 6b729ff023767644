"""Converts what a caller passes. Arrays keep their types; Python's numbers take the wanted one."""

from typing import Any

import numpy as np

from teletensor._array import creation
from teletensor._array.variable import Variable
from teletensor._handles.apply import is_remote
from teletensor._handles.handle import TensorHandle
from teletensor._tensorflow.data_types import ARRAY, RESOURCE, STRING
from teletensor._tensorflow.values import Value
from teletensor_protocol import dtypes
from teletensor_protocol.errors import InvalidTypeError, NumberOverflowError, quote

_DEFAULTS = {"b": "bool", "i": "int32", "u": "uint64", "f": "float32", "c": "complex64"}
_KINDS_TAKEN = {"b": "b", "i": "iu", "u": "iu", "f": "iuf", "c": "iufc"}


def is_literal(x: Any) -> bool:
    """Whether it is made of Python's numbers, which have no type of their own."""
    if isinstance(x, list | tuple):
        return not is_remote(x)
    return isinstance(x, int | float | complex | range) and not isinstance(x, np.generic)


def convert(x: Any, wanted: str | None) -> tuple[Value, str]:
    """The value and its type. The caller refuses a type that is not the wanted one."""
    if wanted == RESOURCE:
        if not isinstance(x, Variable):
            raise InvalidTypeError(f"a resource must be a tt.Variable, not {type(x).__name__}")
        return x, RESOURCE
    if isinstance(x, Variable):
        x = x.read_value()
    elif is_literal(x):
        x = _from_literal(x, wanted)
    elif is_remote(x):
        x = x if isinstance(x, TensorHandle) else creation.asarray(x)
    else:
        x = np.asarray(x.decode(errors="replace") if isinstance(x, bytes) else x)
    if x.dtype.kind in "SU":
        return x.astype(str).astype(object), STRING
    dtype = dtypes.canonical(x.dtype)
    return (x if x.dtype == dtype else x.astype(dtype)), dtypes.NAMES[dtype]


def _from_literal(x: Any, wanted: str | None) -> Value:
    array = np.asarray(x)
    kind = array.dtype.kind if array.size else "i"  # most often it is a list of no axes
    if kind in "SU":
        return array
    if kind not in _DEFAULTS:
        raise InvalidTypeError(f"{quote(x)} is not an array of numbers of up to 64 bits")
    if wanted is None or wanted not in ARRAY:
        is_wide = kind == "i" and (array != array.astype(np.int32)).any()
        wanted = "int64" if is_wide else _DEFAULTS[kind]
    elif array.size and kind not in _KINDS_TAKEN[np.dtype(wanted).kind]:
        raise InvalidTypeError(f"it must be {wanted}, and {quote(x)} is not")
    with np.errstate(over="ignore"):
        converted = array.astype(wanted)
    if converted.dtype.kind in "iu" and (converted != array).any():
        raise NumberOverflowError(f"{quote(x)} does not fit {wanted}")
    return converted
