"""A call's arguments as JSON, in which its arrays are the op's inputs.

The text is `[positional, keywords]`. Numbers, strings, lists and null stand for themselves, and any
other value is an object with one key, which says its kind.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from teletensor_protocol import dtypes
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, LimitError

_MAX_LENGTH = 4 << 20
_MAX_DEPTH = 32
_PLAIN = (type(None), bool, int, float, str)
_NUMBER_TYPES = (bool, int, float, complex)


class NotDataError(InvalidTypeError):
    """An argument is a function, or another object that only its own process can use."""


class Input(NamedTuple):
    position: int
    is_scalar: bool = False  # the op gets one of NumPy's scalars, and not a 0-d array


def write(
    args: Sequence[Any], kwargs: Mapping[str, Any], as_input: Callable[[Any], Input | None]
) -> str:
    """`as_input` is asked about each value that is not plain data."""

    def visit(x: Any, depth: int) -> Any:
        if type(x) in _PLAIN:
            return x
        if depth > _MAX_DEPTH:
            raise InvalidValueError("an argument holds itself, or is nested too deeply")
        if isinstance(x, list | tuple | range):
            items = [visit(y, depth + 1) for y in x]
            return {"tuple": items} if isinstance(x, tuple) else items
        if isinstance(x, dict):
            return {"dict": [visit(list(item), depth + 1) for item in x.items()]}
        if isinstance(x, slice):
            return {"slice": visit([x.start, x.stop, x.step], depth + 1)}
        if isinstance(x, np.number | np.bool_) and not isinstance(x, np.timedelta64):
            return {"scalar": [dtypes.NAMES[dtypes.canonical(x.dtype)], visit(x.item(), depth)]}
        if isinstance(x, complex):
            return {"complex": [x.real, x.imag]}
        if isinstance(x, str):
            return str.__str__(x)
        if x is ...:
            return {"ellipsis": None}
        is_type = isinstance(x, type) and (x in _NUMBER_TYPES or issubclass(x, np.generic))
        if is_type or isinstance(x, np.dtype):
            return {"dtype": dtypes.NAMES[dtypes.canonical(x)]}
        if (found := as_input(x)) is None:
            raise NotDataError(
                "the server runs no code of a client's, so an argument is an array, a number, a "
                f"string, a dtype, or a list or dict of those, and not a {type(x).__name__}"
            )
        return {"element" if found.is_scalar else "input": found.position}

    try:
        call = [visit(list(args), 0), {name: visit(x, 0) for name, x in kwargs.items()}]
    finally:
        visit = None  # type: ignore[assignment]  # a cycle, which would keep the arrays
    return _within_limit(json.dumps(call, separators=(",", ":")))


def _within_limit(text: str) -> str:
    if len(text) > _MAX_LENGTH:
        raise LimitError(f"the arguments take over {_MAX_LENGTH:,} bytes: pass lists as arrays")
    return text


def read(text: str, inputs: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    """With no text, the inputs are the positional arguments."""

    def given(position: int) -> Any:
        if type(position) is not int or not 0 <= position < len(inputs):
            raise IndexError(f"there is no input {position}")
        return inputs[position]

    def visit(x: Any) -> Any:
        if type(x) is list:
            return list(map(visit, x))
        if type(x) is not dict:
            return x
        [(kind, value)] = x.items()
        return readers[kind](visit(value))

    readers: dict[str, Callable[[Any], Any]] = {
        "tuple": tuple,
        "dict": dict,
        "slice": lambda bounds: slice(*bounds),
        "scalar": lambda pair: np.array([pair[1]], dtypes.named(pair[0])).reshape(())[()],
        "complex": lambda parts: complex(*parts),
        "ellipsis": lambda _: ...,
        "dtype": dtypes.named,
        "input": given,
        "element": lambda position: given(position)[()],
    }
    if not _within_limit(text):
        return list(inputs), {}
    try:
        args, kwargs = json.loads(text)
        return [visit(x) for x in args], {name: visit(x) for name, x in kwargs.items()}
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise InvalidValueError("the attribute `arguments` is malformed") from None
    finally:
        inputs = ()  # `visit` is in a cycle, which would keep the arrays until a collection
