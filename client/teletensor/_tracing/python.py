"""What the tracers need to know of a Python function and of the things that it returns."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor._handles.handle import TensorHandle
from teletensor._transport.sites import Site

ARRAYS = (TensorHandle, np.ndarray, np.generic)
MAX_STEM_LENGTH = 200  # of a function's name, so that there is room for a digest after it
_NUMERIC = (*ARRAYS, int, float, complex)
# The gradient rules that users have registered. A trace that takes a gradient depends on them.
user_rules: dict[str, Callable[..., Any]] = {}


def is_numeric(x: Any) -> bool:
    return isinstance(x, _NUMERIC)


def run_body(body: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Its frame divides a traced function's handlers from its caller's."""
    return body(*args, **kwargs)


def name_of(function: Callable[..., Any]) -> str:
    name = getattr(function, "__name__", None)
    is_usable = isinstance(name, str) and name and name.isprintable()
    return str(name)[:MAX_STEM_LENGTH] if is_usable else type(function).__name__


def site_of(function: Callable[..., Any]) -> Site | None:
    """Its first line, which is where its parameters come from."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return None if code is None else (code, -1)
