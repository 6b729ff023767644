"""Runs here what the server cannot, so long as nothing large has to move."""

import collections
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from teletensor import _modes
from teletensor._handles import conversions, reading, views
from teletensor._handles.apply import has_data, is_watched
from teletensor._handles.handle import TensorHandle
from teletensor._transport import sites
from teletensor_protocol import dtypes
from teletensor_protocol.errors import NoGradientError, UnsupportedError

_MAX_LOCAL_BYTES = 1 << 20


class Declined(Exception):
    """A function runs on the server, but not with these arguments."""


def run_locally(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    handles = _find_handles([args, kwargs])
    if not all(map(has_data, handles)):
        raise UnsupportedError(f"{name} does not run on the server, so a function cannot use it")
    if not handles:
        raise UnsupportedError(f"{name} does not run on the server")
    if is_expected := _is_expected(args):
        conversions.check_size(*handles)
    elif (size := sum(x.nbytes for x in handles)) >= _MAX_LOCAL_BYTES:
        raise UnsupportedError(
            f"{name} does not run on the server, and its inputs take {size:,} bytes: "
            "call resolve() on them to run it here"
        )
    if _find_handles(kwargs.get("out")):
        refuse_output(name)
    try:
        result = _call(function, args, kwargs, handles)
    except ValueError as error:
        if "read-only" in str(error):
            refuse_output(name)
        raise
    if any(map(is_watched, handles)) and _needs_gradient(result):
        raise NoGradientError(
            f"{name} does not run on the server, so no gradient passes through it: give it one "
            "with tt.custom_gradient, or pass it resolve() of its inputs for a constant"
        )
    if not is_expected:
        message = f"{name} does not run on the server, so its inputs were fetched"
        warnings.warn(message, stacklevel=sites.level())
    return result


def _is_expected(args: Sequence[Any]) -> bool:
    """`teletensor.numpy` promises every function and every dtype of NumPy's."""
    local = (x for x in args if issubclass(type(x), np.ndarray | np.generic))
    if _modes.is_numpy and any(
        not dtypes.is_supported(x.dtype) or hasattr(x, "mask") for x in local
    ):
        return True
    frame: Any = sys._getframe(1)
    while frame and sites.is_own(frame):
        if sites.module_of(frame).startswith("teletensor._numpy."):
            return True
        frame = frame.f_back
    return _modes.is_script


def _needs_gradient(result: Any) -> bool:
    """Text, counts and bools have none to lose."""
    if isinstance(result, list | tuple):
        return any(map(_needs_gradient, result))
    return not isinstance(result, str | int | None) and np.asarray(result).dtype.kind in "fcO"


def run_on_copies(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """For a function that writes into a local array."""
    handles = _find_handles([args, kwargs])
    conversions.check(*handles)
    return _call(function, args, kwargs, handles)


def run_on_fetched(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """For a function whose purpose is to have the values here."""
    return _call(function, args, kwargs, _find_handles([args, kwargs]))


def _call(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    handles: list[TensorHandle],
) -> Any:
    arrays = dict(zip(map(id, handles), reading.resolve(*handles), strict=True))
    for array in arrays.values():
        array.flags.writeable = False  # a write into the copy would be lost without a word
    arrays |= {id(x): arrays[id(x)][()] for x in handles if views.is_scalar(x)}
    args, kwargs = _map_handles([args, kwargs], lambda x: arrays[id(x)])
    return function(*args, **kwargs)


def refuse_output(name: str) -> NoReturn:
    raise UnsupportedError(
        f"{name} does not run on the server, so cannot write into a handle"
    ) from None


def _find_handles(item: Any) -> list[TensorHandle]:
    handles: dict[int, TensorHandle] = {}
    _map_handles(item, lambda x: handles.setdefault(id(x), x))
    return list(handles.values())


def _map_handles(item: Any, replace: Callable[[TensorHandle], Any]) -> Any:
    if isinstance(item, TensorHandle):
        return replace(item)
    if isinstance(item, dict):
        return {key: _map_handles(value, replace) for key, value in item.items()}
    if isinstance(item, list | tuple | collections.deque):
        mapped = [_map_handles(value, replace) for value in item]
        return tuple(mapped) if isinstance(item, tuple) else mapped
    return item
