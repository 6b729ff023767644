"""The kinds of attribute that an op's kernel can declare, and how a value is checked for each."""

import abc
import typing
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from teletensor._tensorflow.data_types import TypeName, type_name
from teletensor._tensorflow.values import known
from teletensor_protocol.attributes import CONVERTERS, as_int
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, UnsupportedError, quote
from teletensor_protocol.layout import Ints
from teletensor_protocol.shapes import Dims

_MAX_LIST_LENGTH = 1 << 20


class Callee(abc.ABC):
    """A function that an op calls. The types are None where it does not declare them."""

    input_types: Sequence[str] | None
    output_types: Sequence[str] | None
    unchanged: frozenset[int]  # the positions whose result is the argument itself
    is_stateful: bool

    @abc.abstractmethod
    def __call__(self, *inputs: Any) -> list[Any]: ...

    def known_results(self, *inputs: Any) -> list[Array]:
        return list(map(known, self(*inputs)))


Count: TypeAlias = Annotated[int, "count"]
TypeNames: TypeAlias = Annotated[tuple[str, ...], "types"]
Shape: TypeAlias = Annotated[Dims | None, "shape"]
Callees: TypeAlias = tuple[Callee, ...]
Convert: TypeAlias = Callable[[Any], Any]
Lookup: TypeAlias = Callable[[Any], Callee]


def _each(convert: Convert, value: Any) -> tuple[Any, ...]:
    if type(value) not in (list, tuple):
        raise InvalidTypeError(f"expected a list, not {quote(value)}")
    return tuple(map(convert, value))


def _as_count(value: Any) -> int:
    if not 0 <= as_int(value) <= _MAX_LIST_LENGTH:
        raise InvalidValueError(f"a list has 0 to {_MAX_LIST_LENGTH:,} members, not {value}")
    return as_int(value)


def _as_shape(value: Any) -> Dims | None:
    if value is None:
        return None
    return _each(lambda n: None if n is None or as_int(n) < 0 else as_int(n), value)


def _as_string(value: Any) -> Any:
    return CONVERTERS[str](value.decode(errors="replace") if isinstance(value, bytes) else value)


def _as_tensor(value: Any) -> Any:
    return value if isinstance(value, np.ndarray) else CONVERTERS[Array](value)


_CONVERTERS: dict[Any, Convert] = {
    **{kind: CONVERTERS[kind] for kind in (bool, int, float, Ints)},
    str: _as_string,
    Array: _as_tensor,
    Count: _as_count,
    Shape: _as_shape,
    TypeName: type_name,
    TypeNames: partial(_each, type_name),
}


def convert(kind: Any, value: Any, lookup: Lookup) -> Any:
    """`kind` is the annotation of a kernel's keyword-only parameter."""
    if kind in _CONVERTERS:
        return _CONVERTERS[kind](value)
    if typing.get_origin(kind) is not Literal:
        return lookup(value) if kind is Callee else _each(lookup, value)
    choices, value = typing.get_args(kind), _as_string(value)
    if value not in choices:
        raise UnsupportedError(
            f"{quote(value)} is not supported; the choices are {', '.join(map(repr, choices))}"
        )
    return value
