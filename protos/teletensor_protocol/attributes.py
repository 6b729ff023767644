"""The kinds of attribute that a rule can declare, and how a value is checked against each."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array, DType, Scalar
from teletensor_protocol.errors import InvalidTypeError, NumberOverflowError, quote
from teletensor_protocol.layout import Ints

Strings: TypeAlias = tuple[str, ...]
NormOrder: TypeAlias = float | str

_MAX_INTEGER_BITS = 1024  # `matrix_power` takes a step for each, and no float has more


class FunctionName(str):
    """A string that refers to a registered function."""


def _expect(value: Any, kinds: type | tuple[type, ...], description: str) -> Any:
    if not isinstance(value, kinds):
        raise InvalidTypeError(f"expected {description}, not {quote(value)}")
    return value


def as_int(value: Any) -> int:
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        hint = "; for an unknown dimension use -1, or a function such as zeros_like" * (
            value is None
        )
        raise InvalidTypeError(f"expected an integer, not {quote(value)}{hint}")
    number = operator.index(value)
    if number.bit_length() > _MAX_INTEGER_BITS:
        raise NumberOverflowError(f"an integer of {number.bit_length():,} bits is too large")
    return number


def as_ints(value: Any) -> Ints:
    """One integer or a sequence of them, as NumPy takes shapes and axes."""
    if isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) == 1:
        return tuple(map(as_int, value))
    return (as_int(value),)


def _plain(value: Any) -> Any:
    """A 0-d array, local or remote, as a Python number."""
    return value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value


def _as_bool(value: Any) -> bool:
    return bool(_expect(_plain(value), int, "a bool"))


def _as_float(value: Any) -> float:
    return float(_expect(_plain(value), (int, float), "a float"))


def _as_scalar(value: Any) -> Any:
    return _expect(_plain(value), (int, float, complex), "a number")


def _as_string(value: Any) -> str:
    return str(_expect(value, str, "a string"))


def _as_strings(value: Any) -> Strings:
    return tuple(map(_as_string, _expect(value, (tuple, list), "a list of strings")))


def _as_tensor(value: Any) -> Array:
    _expect(value, (np.ndarray, np.generic, list, int, float, complex), "a local array")
    # NumPy would make every item as long as the longest.
    if isinstance(value, list) and any(isinstance(item, str | bytes) for item in value):
        raise InvalidTypeError("expected numbers, not text")
    array = np.asarray(value)
    snapshot = array.astype(dtypes.canonical(array.dtype))
    snapshot.flags.writeable = False
    return snapshot


# By the annotation of a rule's keyword-only parameter.
CONVERTERS: dict[Any, Callable[[Any], Any]] = {
    bool: _as_bool,
    int: as_int,
    float: _as_float,
    Scalar: _as_scalar,
    str: _as_string,
    Strings: _as_strings,
    NormOrder: lambda value: value if isinstance(value, str) else _as_float(value),
    Ints: as_ints,
    DType: dtypes.canonical,
    Array: _as_tensor,
}
CONVERTERS.update({kind | None: convert for kind, convert in CONVERTERS.items()})

# Kinds whose values cannot key a cache: arrays have no hash, and 1 == 1.0 == True.
UNKEYABLE = (Array, Scalar)
