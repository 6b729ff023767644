"""NumPy's functions by name, for `tt`. Importing a family adds its functions to the table."""

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from teletensor._array import (  # noqa: F401
    creation,
    data_types,
    distributions,
    elementwise,
    grids,
    joining,
    linear_algebra,
    logic,
    manipulation,
    mathematical,
    methods,
    polynomials,
    selection,
    signal,
    sorting,
    statistical,
    windows,
    writing,
)
from teletensor._array.creation import as_handle
from teletensor._array.table import FUNCTIONS, call_function
from teletensor._array.ufuncs import UFUNCS
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.specs import SCALAR_SPECS

# xarray's `rolling` looks here.
LIB = SimpleNamespace(
    stride_tricks=SimpleNamespace(sliding_window_view=np.lib.stride_tricks.sliding_window_view)
)


@functools.cache
def names() -> frozenset[str]:
    """Those in NumPy's main namespace that run on the server."""
    known = {*map(id, FUNCTIONS), *map(id, UFUNCS)}
    return frozenset(name for name, function in vars(np).items() if id(function) in known)


@functools.cache
def by_name(name: str) -> Callable[..., Any]:
    """NumPy's function, but running on the server even if all its arguments are local."""
    if name not in names():
        raise AttributeError(f"module 'teletensor' has no attribute {name!r}")
    function = getattr(np, name)

    @functools.wraps(function, assigned=("__name__", "__doc__"), updated=())
    def remote(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(function, np.ufunc):
            return call_function(None, function, (), args, kwargs)
        return function(*_with_a_handle(args, function.nin), **kwargs)

    return remote


def _with_a_handle(args: Sequence[Any], input_count: int) -> Sequence[Any]:
    """Uploads one of a ufunc's inputs: if possible no Python number, whose dtype is weak."""
    if not args or any(isinstance(x, TensorHandle) for x in args):
        return args
    arrays = (i for i, x in enumerate(args[:input_count]) if type(x) not in SCALAR_SPECS)
    chosen = next(arrays, 0)
    return [as_handle(x) if i == chosen else x for i, x in enumerate(args)]
