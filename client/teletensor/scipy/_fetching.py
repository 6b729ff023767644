"""Runs here those of SciPy's functions that the server lacks, such as filter designs."""

import functools
import inspect
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor._handles import conversions, reading, views
from teletensor._handles.handle import TensorHandle
from teletensor.scipy._serving import Function, is_remote


def _mapped(change: Callable[[Any], Any], x: Any) -> Any:
    if not is_remote(x):
        return x
    if isinstance(x, dict):
        return {key: _mapped(change, y) for key, y in x.items()}
    if isinstance(x, list | tuple):
        return (tuple if isinstance(x, tuple) else list)(_mapped(change, y) for y in x)
    return change(x)


def _sum(array: Any) -> int:
    return zlib.crc32(array.ravel("K").view(np.uint8))


def call(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Handles are fetched first, up to the download limit, and what it writes is copied back.

    SciPy takes none for a number, and much of its compiled code refuses a read-only copy.
    """
    found: dict[int, Any] = {}
    for x in (*args, *kwargs.values()):
        _mapped(lambda y: found.setdefault(id(y), y), x)
    if not found:
        return function(*args, **kwargs)
    handles = [x for x in found.values() if isinstance(x, TensorHandle)]
    conversions.check(*handles)
    # A conversion remembers a small array, so a loop waits for it only once.
    arrays = [np.array(handles[0])] if len(handles) == 1 else reading.resolve(*handles)
    copies = list(zip(handles, arrays, strict=True))
    sums = [_sum(array) for _, array in copies]
    local = {key: x._lent() for key, x in found.items() if hasattr(type(x), "_lent")}
    for x, array in copies:
        array.flags.writeable = not x._read_only
        kind = np.matrix if hasattr(type(x), "A1") else np.ndarray
        local[id(x)] = array[()] if views.is_scalar(x) else array.view(kind)

    def here(x: Any) -> Any:
        return _mapped(lambda y: local.get(id(y), y), x)

    result = function(*map(here, args), **{name: here(x) for name, x in kwargs.items()})
    changed = [x for x, before in zip(copies, sums, strict=True) if _sum(x[1]) != before]
    for x, array in changed:
        x[...] = array
    return next((found[key] for key, x in local.items() if x is result and np.ndim(x)), result)


def wrap(original: Function, run: Callable[..., Any] = call) -> Function:
    @functools.wraps(original, ("__name__", "__qualname__", "__doc__"), ())
    def function(*args: Any, **kwargs: Any) -> Any:
        return run(original, args, kwargs)

    return function


def wrap_methods(kind: type, names: str) -> None:
    """In SciPy's own class, whose operators take no handle for a number and have no hook."""
    for name in names.split():
        setattr(kind, name, wrap(getattr(kind, name)))


def add_the_rest(namespace: dict[str, Any], module: Any, run: Callable[..., Any] = call) -> None:
    """Every function of SciPy's module that the namespace does not have yet."""
    for name in module.__all__:
        if name not in namespace and inspect.isroutine(original := vars(module).get(name)):
            namespace[name] = function = wrap(original, run)
            function.__module__ = namespace["__name__"]
